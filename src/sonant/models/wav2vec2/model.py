"""wav2vec 2.0 (Baevski et al., 2020) with a CTC head. The parts come in the order of the signal."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from sonant import nn
from sonant.core import Noise, Seq
from sonant.core.arrays import upcast
from sonant.core.noise import is_training
from sonant.kernels.ffi import trains_natively
from sonant.kernels.matmul import Precision
from sonant.models.wav2vec2.config import Wav2Vec2Config
from sonant.models.wav2vec2.filterbank import RECTIFIER_GAIN, filterbank_layers
from sonant.nn.inference import for_inference
from sonant.nn.linear import Activation, activate_natively, add_bias, gelu
from sonant.nn.statistics import standardize, utterance_mean
from sonant.nn.window import Window

_TILE_FRAMES = 50
# Above this window, computing a convolution costs less than the covariance of its windows.
_MAX_COVARIANCE_WINDOW = 32
# Gives the depthwise convolution's first outputs about the size that a norm would.
_DEPTHWISE_GAIN = 4.0


class FrontEnd(eqx.Module):
    """Strided convolutions with GELU. The first has a norm over time, or each a layer norm.

    In BASE, the first gives 6.5 MB for each second of audio. On a whole recording that would
    dominate memory and fall out of every cache, so the convolutions run on short tiles.
    """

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

    def for_inference(self, precision: Precision = "float32") -> Self:
        """For inference on a CPU. A filterbank spans more decibels than a lower precision has."""
        precision = "float32" if self.filterbank else precision
        parts = for_inference((self.convs, self.layer_norms), precision)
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

        is_trained = trains_natively(samples) and isinstance(self.convs[-1].weight, jax.Array)
        is_trained &= not self.filterbank

        def convolve(x: Seq) -> Seq:
            for index, conv in enumerate(self.convs):
                if self.layer_norms:
                    x = self.layer_norms[index](conv(x))
                    x = activate_natively([x], gelu) if is_trained else x.map(gelu)
                elif is_trained:
                    x = activate_natively(
                        [conv.activated(x, None, None if index else affine)], gelu
                    )
                else:
                    x = conv.activated(x, gelu, None if index else affine)
            return x

        x = Seq(samples, x.segments, x.packed)
        # The moments of a packed row change along it, so it stays whole. The training kernels skip
        # padding themselves, and a loop over tiles would copy all that the backward pass needs.
        return convolve(x) if x.packed or is_trained else _map_tiles(convolve, x, self.window)


def _output_moments(conv: nn.Conv, x: Seq) -> tuple[Array, Array]:
    """Each utterance's mean and variance of `conv(x)`.

    A convolution is linear, so they follow from the mean and covariance of its windows. For a short
    window, that costs much less than computing it.
    """
    if conv.window.size > _MAX_COVARIANCE_WINDOW:
        y = conv(x).map(upcast)
        mean = utterance_mean(y, y.values)
        return mean, utterance_mean(y, (y.values - mean) ** 2)
    windows = conv.window.output(x, upcast(conv.window.unfold(x)[..., 0]))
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


class PositionalConv(eqx.Module):
    """A wide grouped convolution, weight-normalised so that each tap has length `magnitude`."""

    direction: nn.Conv
    magnitude: Float[Array, " window"]

    def __init__(self, config: Wav2Vec2Config, *, key: PRNGKeyArray) -> None:
        window = Window.centred(config.position_kernel)
        self.direction = nn.Conv(
            config.size, config.size, window, groups=config.position_groups, key=key
        )
        self.magnitude = _tap_lengths(jnp.asarray(self.direction.weight))

    @property
    def window(self) -> Window:
        return self.direction.window

    def __call__(self, x: Seq, noise: Noise | None = None) -> Seq:
        return self._normalized()(x)

    def activated(self, x: Seq, activation: Activation) -> Seq:
        return self._normalized().activated(x, activation)

    def for_inference(self, precision: Precision = "float32") -> nn.Conv:
        """The plain convolution that this amounts to, for inference on a CPU."""
        read = jax.tree.map(np.asarray, self)
        return jax.jit(PositionalConv._normalized)(read).for_inference(precision)

    def _normalized(self) -> nn.Conv:
        weight = jnp.asarray(self.direction.weight)
        weight = weight * (self.magnitude / _tap_lengths(weight))[:, None, None]
        return eqx.tree_at(lambda conv: conv.weight, self.direction, weight)


def _tap_lengths(weight: Float[Array, "window in_size out_size"]) -> Float[Array, " window"]:
    return jnp.sqrt(jnp.einsum("wio,wio->w", weight, weight, precision="highest"))


class TransformerLayer(eqx.Module):
    """Attention and a feed-forward block, each with a norm before it or after its sum."""

    attention: nn.SelfAttention
    attention_norm: nn.LayerNorm
    feed_forward: nn.FeedForward
    feed_forward_norm: nn.LayerNorm
    dropout: nn.Dropout
    pre_norm: bool = eqx.field(static=True)

    def __init__(self, config: Wav2Vec2Config, *, key: PRNGKeyArray) -> None:
        attention_key, feed_forward_key = jax.random.split(key)
        self.attention = nn.SelfAttention(
            config.size, config.num_heads, dropout=config.attention_dropout, key=attention_key
        )
        self.attention_norm = nn.LayerNorm(config.size, eps=config.eps)
        self.feed_forward = nn.FeedForward(
            config.size, config.hidden_size, dropout=config.activation_dropout, key=feed_forward_key
        )
        self.feed_forward_norm = nn.LayerNorm(config.size, eps=config.eps)
        self.dropout = nn.Dropout(config.dropout)
        self.pre_norm = config.pre_norm

    def __call__(self, x: Seq, noise: Noise | None = None, **context: Any) -> Seq:
        attention: Callable[..., Seq] = partial(self.attention, **context)
        for site, branch, norm in (
            ("attention", attention, self.attention_norm),
            ("feed_forward", self.feed_forward, self.feed_forward_norm),
        ):
            update = branch(norm(x) if self.pre_norm else x, Noise.at(noise, site))
            if is_training(noise):
                update = self.dropout(update, noise.site(f"after {site}"))
            x = x + update if self.pre_norm else norm.of_sum(x, update)
        return x


class Wav2Vec2ConvolutionBlock(eqx.Module):
    """A gate, a depthwise convolution and a projection.

    The paper's batch norm would tie an utterance to its batch. A bias stands in its place.
    """

    gate: nn.Linear
    depthwise: nn.Conv
    output: nn.Linear

    def __init__(self, config: Wav2Vec2Config, *, key: PRNGKeyArray) -> None:
        size, keys = config.size, jax.random.split(key, 3)
        window = Window.centred(config.depthwise_kernel)
        self.gate = nn.Linear(size, 2 * size, use_bias=False, key=keys[0])
        depthwise = nn.Conv(size, size, window, groups=size, key=keys[1])
        self.depthwise = eqx.tree_at(
            lambda c: c.weight, depthwise, replace_fn=lambda w: _DEPTHWISE_GAIN * w
        )
        self.output = nn.Linear(size, size, use_bias=False, key=keys[2])

    def __call__(self, x: Seq, noise: Noise | None = None) -> Seq:
        return self.output(self.depthwise.activated(self.gate(x).map(jax.nn.glu), gelu))


class Wav2Vec2ConformerLayer(eqx.Module):
    """A Conformer layer (Gulati et al., 2020), in the form that Transformers runs.

    A small Transformer takes long to learn which frames are neighbours. Convolutions know it from
    the start, so an encoder of these needs no other sense of position.
    """

    branches: tuple[nn.FeedForward, nn.SelfAttention, Wav2Vec2ConvolutionBlock, nn.FeedForward]
    branch_norms: tuple[nn.LayerNorm, ...]
    dropout: nn.Dropout
    norm: nn.LayerNorm

    def __init__(self, config: Wav2Vec2Config, *, key: PRNGKeyArray) -> None:
        size, keys = config.size, jax.random.split(key, 4)
        first, last = (
            nn.FeedForward(size, config.hidden_size, dropout=config.activation_dropout, key=part)
            for part in keys[:2]
        )
        attention = nn.SelfAttention(
            size, config.num_heads, dropout=config.attention_dropout, key=keys[2]
        )
        self.branches = first, attention, Wav2Vec2ConvolutionBlock(config, key=keys[3]), last
        self.branch_norms = tuple(nn.LayerNorm(size) for _ in self.branches)
        self.dropout = nn.Dropout(config.dropout)
        self.norm = nn.LayerNorm(size)

    def __call__(self, x: Seq, noise: Noise | None = None) -> Seq:
        for site, weight in enumerate((0.5, 1.0, 1.0, 0.5)):
            update = self.branches[site](self.branch_norms[site](x), Noise.at(noise, f"in {site}"))
            x = x.with_values(
                x.values + weight * self.dropout(update, Noise.at(noise, site)).values
            )
        return self.norm(x)


class Wav2Vec2(eqx.Module):
    """Waveforms `[batch, samples]` to logits `[batch, frames, num_tokens]`."""

    config: Wav2Vec2Config = eqx.field(static=True)
    front_end: FrontEnd
    projection_norm: nn.LayerNorm
    projection: nn.Linear
    positions: PositionalConv | None
    norm: nn.LayerNorm
    encoder: nn.Stack
    head: nn.Linear

    transformer_layer: ClassVar[type[TransformerLayer]] = TransformerLayer

    def __init__(self, config: Wav2Vec2Config, num_tokens: int, *, key: PRNGKeyArray) -> None:
        keys = iter(jax.random.split(key, 5))
        self.config = config
        self.front_end = FrontEnd(config, key=next(keys))
        self.projection_norm = nn.LayerNorm(config.conv_sizes[-1], eps=config.eps)
        self.projection = nn.Linear(config.conv_sizes[-1], config.size, key=next(keys))
        is_conformer, positions_key = config.depthwise_kernel > 0, next(keys)
        self.positions = None if is_conformer else PositionalConv(config, key=positions_key)
        self.norm = nn.LayerNorm(config.size, eps=config.eps)
        layer = Wav2Vec2ConformerLayer if is_conformer else self.transformer_layer
        self.encoder = nn.Stack(partial(layer, config), config.num_layers, key=next(keys))
        self.head = nn.Linear(config.size, num_tokens, key=next(keys))

    @property
    def window(self) -> Window:
        return self.front_end.window.then(self.classify_window)

    @property
    def classify_window(self) -> Window:
        return Window.centred(self.config.depthwise_kernel or self.config.position_kernel)

    def features(self, waveform: Seq) -> Seq:
        """The output of the convolutional front end."""
        return self.front_end(waveform)

    def project(self, features: Seq, noise: Noise | None = None) -> Seq:
        """Features at the encoder's width. This is what training masks."""
        x = self.projection(self.projection_norm(features))
        return nn.Dropout(self.config.projection_dropout)(x, Noise.at(noise, "projection"))

    def add_positions(self, x: Seq, noise: Noise | None = None) -> Seq:
        """The input of the first Transformer layer."""
        if self.positions is not None:
            positions = self.positions.activated(x, gelu)
            x = x + positions if self.config.pre_norm else self.norm.of_sum(x, positions)
        return nn.Dropout(self.config.dropout)(x, Noise.at(noise, "positions"))

    def layer_context(self, x: Seq) -> dict[str, Any]:
        """What a relative gives the attention of every layer, beside its input."""
        return {}

    def encode(self, x: Seq, noise: Noise | None = None) -> Seq:
        """The Transformer layers."""
        x = self.encoder(x, Noise.at(noise, "encoder"), **self.layer_context(x))
        return self.norm(x) if self.config.pre_norm else x

    def classify_embedded(self, x: Seq, noise: Noise | None = None) -> Seq:
        """The Transformer layers and the head."""
        x = nn.Dropout(self.config.head_dropout)(self.encode(x, noise), Noise.at(noise, "head"))
        return self.head(x)

    def embed(self, features: Seq, layers: Sequence[int]) -> list[Seq]:
        x = self.add_positions(self.project(features))
        outputs = zip(layers, self.encoder.outputs(x, layers, **self.layer_context(x)), strict=True)
        normed = self.encoder.count if self.config.pre_norm else None
        return [self.norm(y) if n == normed else y for n, y in outputs]

    def classify(self, features: Seq, noise: Noise | None = None) -> Seq:
        return self.classify_embedded(
            self.add_positions(self.project(features, noise), noise), noise
        )

    def __call__(self, x: Seq, noise: Noise | None = None) -> Seq:
        return self.classify(self.features(x), noise)
