"""The convolutions that shorten a spectrogram before an encoder."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from sonant import checks
from sonant.core import Noise, Seq
from sonant.nn.linear import Linear, check_width
from sonant.nn.streaming import LeftContext, WindowedLayer
from sonant.nn.window import Window

_HALVE = Window.centred(3, stride=2)


class Subsampling(WindowedLayer):
    """`[batch, time, num_mels]` to `[batch, time / 4, size]`.

    Two 3 x 3 convolutions of stride 2 over time and frequency, then a projection. Sharing weights
    along frequency is what lets a small corpus teach a model about voices that it lacks. If it
    is `causal`, no output sees past its own four frames, so the layer streams.
    """

    first: Linear
    second: Linear
    projection: Linear
    num_mels: int = eqx.field(static=True)
    halve: Window = eqx.field(static=True)

    def __init__(
        self, num_mels: int, channels: int, size: int, *, causal: bool = False, key: PRNGKeyArray
    ) -> None:
        for name, value in (("num_mels", num_mels), ("channels", channels), ("size", size)):
            checks.count(name, value)
        first_key, second_key, projection_key = jax.random.split(key, 3)
        self.first = Linear(9, channels, key=first_key)
        self.second = Linear(9 * channels, channels, key=second_key)
        bands = _HALVE.then(_HALVE).output_length(num_mels)
        self.projection = Linear(bands * channels, size, key=projection_key)
        self.num_mels, self.halve = num_mels, Window.causal(3, 2) if causal else _HALVE

    @property
    def window(self) -> Window:
        return self.halve.then(self.halve)

    def __call__(self, x: Seq, noise: Noise | None = None) -> Seq:
        check_width(x, self.num_mels, rank=3)
        x = x.with_values(x.values[..., None])
        for kernel in (self.first, self.second):
            x = kernel(_patches(x, self.halve)).map(jax.nn.relu)
        rows, time, bands, channels = x.values.shape
        return self.projection(x.with_values(x.values.reshape(rows, time, bands * channels)))

    def init_state(self, batch_size: int) -> LeftContext:
        """The state at the start of each stream."""
        return LeftContext.empty(batch_size, self.window, self.num_mels)


def _patches(x: Seq, in_time: Window) -> Seq:
    """Each 3 x 3 patch as a vector, which makes the convolution a matrix product."""
    bands = _HALVE.output_length(x.values.shape[2])
    rows = [jnp.pad(tap, ((0, 0), (0, 0), _HALVE.padding, (0, 0))) for tap in in_time.taps(x)]
    cells = [row[:, :, shift::2][:, :, :bands] for row in rows for shift in range(3)]
    return in_time.output(x, jnp.concatenate(cells, axis=-1))
