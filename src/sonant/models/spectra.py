"""What the networks of voices share: their mel frames, and the way back to linear magnitudes."""

from typing import Annotated

import equinox as eqx
import jax
import jax.numpy as jnp
import msgspec
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from sonant.audio.griffin_lim import OVERLAP, hann
from sonant.core import Noise, Seq
from sonant.nn import Linear, Window
from sonant.nn.linear import gelu
from sonant.nn.log_mel import mel_filters

VoiceRate = Annotated[int, msgspec.Meta(ge=8_000, le=48_000)]
NumMels = Annotated[int, msgspec.Meta(ge=8, le=128)]

_FRAMES_A_SECOND = 80
# Speech is levelled first, so fixed numbers bring its log magnitudes near mean 0 and deviation 1.
_FLOOR, _MEAN, _DEVIATION = 3e-3, -2.5, 1.6
_REFERENCE_SIZE = 800  # Magnitudes are scaled to those of a window of this many samples.


class Spectra(eqx.Module):
    """Waveforms to steps of a few frames. A frame is a Hann window of 50 ms, every 12.5 ms.

    A step holds the mels of each of its frames, and then the magnitudes of its first: those are
    enough to train the vocoder on. Both are scaled logarithms. The layer has no weights.
    """

    sample_rate: int = eqx.field(static=True)
    num_mels: int = eqx.field(static=True)
    frames_per_step: int = eqx.field(static=True)

    @property
    def hop(self) -> int:
        return self.sample_rate // _FRAMES_A_SECOND

    @property
    def num_bins(self) -> int:
        return OVERLAP * self.hop // 2 + 1

    @property
    def step_size(self) -> int:
        """The number of mel values in a step."""
        return self.frames_per_step * self.num_mels

    @property
    def window(self) -> Window:
        hop, frames = self.hop, self.frames_per_step
        return Window.causal((OVERLAP + frames - 1) * hop, frames * hop)

    def __call__(self, x: Seq, noise: Noise | None = None) -> Seq:
        spans, size = self.window.unfold(x), OVERLAP * self.hop
        starts = range(0, self.window.stride, self.hop)
        frames = jnp.stack([spans[..., start : start + size] for start in starts], axis=2)
        weights = hann(size)[None, None, None] * (_REFERENCE_SIZE / size)
        magnitudes = jnp.abs(jnp.fft.rfft(frames * weights))
        mels = jax.lax.collapse(magnitudes @ self.filters(), 2)
        both = jnp.concatenate([mels, magnitudes[:, :, 0]], axis=2)
        return self.window.output(x, (jnp.log(both + _FLOOR) - _MEAN) / _DEVIATION)

    def split(self, steps: Seq) -> tuple[Seq, Seq]:
        """The mels of some steps, and the magnitudes of their first frames."""
        mels, magnitudes = jnp.split(steps.values, [self.step_size], axis=2)
        return steps.with_values(mels), steps.with_values(magnitudes)

    def unscaled(
        self, values: Float[np.ndarray, "frames bins"]
    ) -> Float[np.ndarray, "frames bins"]:
        """Scaled log magnitudes as those of a plain Fourier transform."""
        gain = OVERLAP * self.hop / _REFERENCE_SIZE
        return gain * np.maximum(np.exp(values * _DEVIATION + _MEAN) - _FLOOR, 0)

    def filters(self) -> Float[np.ndarray, "bins mels"]:
        """Each mel is a weighted mean of its bins."""
        filters = mel_filters(self.sample_rate, OVERLAP * self.hop, self.num_mels)
        return (filters / filters.sum(axis=0).clip(1e-9)).astype(np.float32)


class MelToLinear(eqx.Module):
    """A frame's magnitudes: its mels, interpolated, plus the detail that a network adds."""

    hidden: tuple[Linear, Linear]
    detail: Linear
    spectra: Spectra = eqx.field(static=True)

    def __init__(self, spectra: Spectra, size: int, *, key: PRNGKeyArray) -> None:
        keys = jax.random.split(key, 3)
        self.hidden = Linear(spectra.num_mels, size, key=keys[0]), Linear(size, size, key=keys[1])
        self.detail = Linear(size, spectra.num_bins, key=keys[2])
        self.spectra = spectra

    def __call__(self, mels: Seq, noise: Noise | None = None) -> Seq:
        hidden, filters = mels, self.spectra.filters()
        for layer in self.hidden:
            hidden = layer.activated(hidden, gelu)
        spread: Array = jnp.asarray(filters.T / filters.sum(axis=1).clip(1e-9))
        return self.detail(hidden) + mels.map(lambda values: values @ spread)
