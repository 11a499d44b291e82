"""The convolutions that shorten a spectrogram before an encoder."""

import functools

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from sonant import checks
from sonant.core import Noise, Seq
from sonant.kernels.depthwise import strided_conv
from sonant.kernels.matmul import PANEL_WIDTH, PackedWeights
from sonant.nn.linear import Linear, add_bias, along_channels, check_width, fan_in_uniform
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


class DepthwiseConv2D(eqx.Module):
    """A 3 x 3 convolution of stride 2, on each channel of `[batch, time, bands, channels]` alone.

    An input of one channel is read by all of them.
    """

    weight: Float[Array, "9 channels"]
    bias: Float[Array, " channels"]

    def __init__(self, channels: int, *, key: PRNGKeyArray) -> None:
        self.weight = fan_in_uniform(key, (9, channels), 9)
        self.bias = jnp.zeros(channels, jnp.float32)

    def __call__(self, x: Seq) -> Seq:
        cells = _cells(x, _HALVE)
        terms = (cell * along_channels(self.weight[n], cell) for n, cell in enumerate(cells))
        return _HALVE.output(x, add_bias(functools.reduce(jnp.add, terms), self.bias))


class SeparableSubsampling(eqx.Module):
    """`[batch, time, num_mels]` to `[batch, time / 8, size]`, as in a FastConformer.

    Three 3 x 3 convolutions of stride 2 over time and frequency, then a projection. The second and
    the third are depthwise separable.
    """

    convs: tuple[DepthwiseConv2D, ...]
    pointwise: tuple[Linear, ...]
    projection: Linear
    num_mels: int = eqx.field(static=True)

    def __init__(self, num_mels: int, channels: int, size: int, *, key: PRNGKeyArray) -> None:
        for name, value in (("num_mels", num_mels), ("channels", channels), ("size", size)):
            checks.count(name, value)
        keys = jax.random.split(key, 6)
        self.convs = tuple(DepthwiseConv2D(channels, key=each) for each in keys[:3])
        self.pointwise = tuple(Linear(channels, channels, key=each) for each in keys[3:5])
        self.projection = Linear(self.window.output_length(num_mels) * channels, size, key=keys[5])
        self.num_mels = num_mels

    @property
    def window(self) -> Window:
        return _HALVE.then(_HALVE, _HALVE)

    def __call__(self, x: Seq, noise: Noise | None = None) -> Seq:
        check_width(x, self.num_mels, rank=3)
        x = Seq(x.values[..., None], x.segments, x.packed)
        for convs, pointwise in zip((self.convs[:2], self.convs[2:]), self.pointwise, strict=True):
            x = pointwise.activated(self._convolved(x, convs), jax.nn.relu)
        return self.projection(Seq(jax.lax.collapse(x.values, 2, 4), x.segments, x.packed))

    def _convolved(self, x: Seq, convs: tuple[DepthwiseConv2D, ...]) -> Seq:
        """One convolution, or two around a ReLU. The kernel never stores the first's output."""
        is_packed = isinstance(self.projection.weight, PackedWeights)
        if is_packed and convs[0].bias.size % PANEL_WIDTH == 0:
            filters = (jnp.vstack([conv.weight, conv.bias]) for conv in convs)
            values = strided_conv(x.values, x.segments, *filters)
            return Seq(values, x.segments[:, :: 2 ** len(convs)], x.packed)
        for conv in convs[:-1]:
            x = conv(x).map(jax.nn.relu)
        return convs[-1](x)


def _patches(x: Seq, in_time: Window) -> Seq:
    """Each 3 x 3 patch as a vector, which makes the convolution a matrix product."""
    return in_time.output(x, jnp.concatenate(_cells(x, in_time), axis=-1))


def _cells(x: Seq, in_time: Window) -> list[Float[Array, "batch time bands channels"]]:
    """The first cell of every 3 x 3 patch, the second cell of every patch, and so on."""
    bands = _HALVE.output_length(x.values.shape[2])
    rows = [jnp.pad(tap, ((0, 0), (0, 0), _HALVE.padding, (0, 0))) for tap in in_time.taps(x)]
    return [row[:, :, shift::2][:, :, :bands] for row in rows for shift in range(3)]
