"""Waveforms to log-mel spectrograms."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from sonant import checks
from sonant.core import Noise, Seq
from sonant.core.arrays import upcast
from sonant.nn.streaming import LeftContext, WindowedLayer
from sonant.nn.window import Window


class LogMel(WindowedLayer):
    """`[batch, samples]` to `[batch, frames, num_mels]`: log(mel power + `floor`).

    Frames are Hann windows of 25 ms, every 10 ms: centred or, if `causal`, ending with their 10 ms.
    The layer has no weights.
    """

    sample_rate: int = eqx.field(static=True, default=16_000)
    num_mels: int = eqx.field(static=True, default=80)
    floor: float = eqx.field(static=True, default=1e-6)
    causal: bool = eqx.field(static=True, default=False)

    def __check_init__(self) -> None:
        checks.count("sample_rate", self.sample_rate, 100)
        checks.count("num_mels", self.num_mels)
        checks.greater("floor", self.floor, 0)

    @property
    def window(self) -> Window:
        placed = Window.causal if self.causal else Window.centred
        return placed(self.sample_rate // 40, self.sample_rate // 100)

    def taper(self) -> Float[np.ndarray, " samples"]:
        """What each frame is multiplied by: a periodic Hann window."""
        return np.hanning(self.window.size + 1)[:-1]

    def filters(self, fft_size: int) -> Float[np.ndarray, "bins mels"]:
        """What each power spectrum is multiplied by."""
        return mel_filters(self.sample_rate, fft_size, self.num_mels)

    def __call__(self, x: Seq, noise: Noise | None = None) -> Seq:
        checks.instance("x", x, Seq)
        if x.values.ndim != 2 or not jnp.issubdtype(x.values.dtype, jnp.floating):
            raise ValueError(f"x must be [batch, samples] floats, got {jax.typeof(x.values)}")
        fft_size = 1 << (self.window.size - 1).bit_length()
        power = self.power(upcast(self.window.unfold(x)), fft_size)
        return self.window.output(x, jnp.log(power + self.floor).astype(x.values.dtype))

    def power(
        self, frames: Float[Array, "batch frames samples"], fft_size: int
    ) -> Float[Array, "batch frames mels"]:
        """The power in each band."""
        taper = jnp.asarray(self.taper()[None, None], frames.dtype)
        spectrum = jnp.fft.rfft(frames * taper, fft_size)
        filters = jnp.asarray(self.filters(fft_size), frames.dtype)
        return (spectrum.real**2 + spectrum.imag**2) @ filters

    def init_state(self, batch_size: int) -> LeftContext:
        """The state at the start of each stream."""
        return LeftContext.empty(batch_size, self.window)


def mel_filters(sample_rate: int, fft_size: int, num_mels: int) -> Float[np.ndarray, "bins mels"]:
    """Triangles of height 1, evenly spaced on the HTK mel scale up to half the sample rate."""
    edges = 700 * np.expm1(np.linspace(0, np.log1p(sample_rate / 2 / 700), num_mels + 2))
    return _triangles(edges, np.fft.rfftfreq(fft_size, 1 / sample_rate))


def slaney_mel_filters(
    sample_rate: int, fft_size: int, num_mels: int
) -> Float[np.ndarray, "bins mels"]:
    """Triangles of area 1 on Slaney's mel scale: linear up to 1 kHz, and logarithmic above."""
    knee, step = 15, np.log(6.4) / 27
    mels = np.linspace(0, knee + np.log(sample_rate / 2 / 1000) / step, num_mels + 2)
    edges = 1000 * np.where(mels < knee, mels / knee, np.exp((mels - knee) * step))
    triangles = _triangles(edges, np.fft.rfftfreq(fft_size, 1 / sample_rate))
    return triangles * 2 / (edges[2:] - edges[:-2])


def _triangles(edges: np.ndarray, hertz: np.ndarray) -> Float[np.ndarray, "bins mels"]:
    corners = np.lib.stride_tricks.sliding_window_view(edges, 3)
    return np.stack([np.interp(hertz, each, [0, 1, 0]) for each in corners], axis=1)
