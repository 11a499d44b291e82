"""wav2vec 2.0's convolutions, from the waveform to frames.

In BASE, the first gives 6.5 MB for each second of audio. Run on a whole clip, the front end
would dominate memory and fall out of every cache, so it runs on short tiles.
"""

from collections.abc import Callable
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from sonant import nn
from sonant.core import Noise, Seq
from sonant.core.arrays import widened
from sonant.kernels.panels import Precision
from sonant.models.filterbank import RECTIFIER_GAIN, filterbank_layers
from sonant.models.wav2vec2_config import Wav2Vec2Config
from sonant.nn.linear import add_bias, gelu
from sonant.nn.prepared import prepared
from sonant.nn.statistics import standardize, utterance_mean
from sonant.nn.window import Window

_TILE_FRAMES = 50
_LONGEST_COVARIANCE = 32


class FrontEnd(eqx.Module):
    """Strided convolutions with GELU. The first has a norm over time, or each a layer norm."""

    convs: tuple[nn.Conv, ...]
    group_norm: nn.GroupNorm | None
    layer_norms: tuple[nn.LayerNorm, ...]
    normalize_waveform: bool = eqx.field(static=True)
    filterbank: bool = eqx.field(static=True)

    def __init__(self, config: Wav2Vec2Config, *, key: PRNGKeyArray) -> None:
        sizes = config.conv_sizes
        self.convs = tuple(
            nn.Conv(in_size, size, Window(kernel, stride), use_bias=config.conv_bias, key=part)
            for in_size, size, kernel, stride, part in zip(
                (1, *sizes[:-1]),
                sizes,
                config.conv_kernels,
                config.conv_strides,
                jax.random.split(key, len(sizes)),
                strict=True,
            )
        )
        grouped = config.conv_norm == "group"
        self.group_norm = nn.GroupNorm(sizes[0], num_groups=sizes[0], eps=1e-5) if grouped else None
        self.layer_norms = () if grouped else tuple(nn.LayerNorm(size) for size in sizes)
        self.normalize_waveform, self.filterbank = config.normalize_waveform, config.filterbank
        if config.filterbank:
            self.convs = tuple(
                eqx.tree_at(lambda c: (c.weight, c.bias), conv, tuple(map(jnp.asarray, layer)))
                for conv, layer in zip(self.convs, filterbank_layers(config), strict=True)
            )
            gamma = jnp.full(sizes[0], RECTIFIER_GAIN - 1, jnp.float32)
            self.group_norm = eqx.tree_at(lambda norm: norm.gamma, self.group_norm, gamma)

    @property
    def window(self) -> Window:
        return Window.then(*(conv.window for conv in self.convs))

    def prepared(self, precision: Precision = "float32") -> Self:
        """For inference on a CPU. A filterbank spans more decibels than a lower precision has."""
        precision = "float32" if self.filterbank else precision
        parts = prepared((self.convs, self.layer_norms), precision)
        return eqx.tree_at(lambda each: (each.convs, each.layer_norms), self, parts)

    def __call__(self, x: Seq, noise: Noise | None = None) -> Seq:
        def measure(row: tuple[Array, Array]) -> tuple[Array, tuple[Array, Array] | None]:
            one, norm = Seq(*row, x.packed), self.group_norm
            one = standardize(one, eps=1e-7) if self.normalize_waveform else one
            one = one.with_values(one.values[..., None])
            return one.values, norm.affine(*_output_moments(self.convs[0], one)) if norm else None

        # Row by row, or the last bit of a statistic would depend on the number of rows, and a lower
        # precision would magnify it.
        measured = jax.lax.map(measure, (x.values[:, None], x.segments[:, None]))
        samples, affine = jax.tree.map(lambda each: each[:, 0], measured)

        def convolve(x: Seq) -> Seq:
            for index, conv in enumerate(self.convs):
                if self.layer_norms:
                    x = self.layer_norms[index](conv(x)).map(gelu)
                else:
                    x = conv.activated(x, gelu, None if index else affine)
            return x

        x = Seq(samples, x.segments, x.packed)
        # The moments of a packed row change along it, so it stays whole.
        return convolve(x) if x.packed else _map_tiles(convolve, x, self.window)


def _output_moments(conv: nn.Conv, x: Seq) -> tuple[Array, Array]:
    """Each utterance's mean and variance of `conv(x)`.

    A convolution is linear, so they follow from the mean and covariance of its windows. For a short
    window, that costs much less than computing it.
    """
    if conv.window.size > _LONGEST_COVARIANCE:
        y = conv(x).map(widened)
        mean = utterance_mean(y, y.values)
        return mean, utterance_mean(y, (y.values - mean) ** 2)
    windows = conv.window.output(x, widened(conv.window.unfold(x)[..., 0]))
    mean = utterance_mean(windows, windows.values)
    centred = windows.values - mean
    covariance = utterance_mean(windows, centred[..., :, None] * centred[..., None, :])
    weight = conv.matrix()
    variance = jnp.einsum("btij,ic,jc->btc", covariance, weight, weight, precision="highest")
    return add_bias(mean @ weight, conv.bias), jnp.maximum(variance, 0)


def _map_tiles(function: Callable[[Seq], Seq], x: Seq, window: Window) -> Seq:
    """`function(x)`, for a function that sees only `window`, skipping tiles of padding."""
    rows, length = x.segments.shape
    frames = window.output_length(length)
    if frames <= _TILE_FRAMES:
        return function(x)
    tile = window.then(Window(_TILE_FRAMES, _TILE_FRAMES))
    count = -(-frames // _TILE_FRAMES)
    extra = [(0, 0), (0, max(0, (count - 1) * tile.stride + tile.size - length))]
    whole = Seq(jnp.pad(x.values, [*extra, (0, 0)]), jnp.pad(x.segments, extra), packed=False)

    function = jax.jit(function)  # So that it is traced once for both uses.

    def run_tile(start: Array) -> Array:
        part = jax.tree.map(lambda a: jax.lax.dynamic_slice_in_dim(a, start, tile.size, 1), whole)
        empty = jnp.zeros_like(jax.eval_shape(function, part).values)
        return jax.lax.cond(part.mask.any(), lambda: function(part).values, lambda: empty)

    tiles = jax.lax.map(run_tile, jnp.arange(count) * tile.stride)
    return window.output(
        x, tiles.swapaxes(0, 1).reshape(rows, count * _TILE_FRAMES, -1)[:, :frames]
    )
