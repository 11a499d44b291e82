"""wav2vec 2.0 (Baevski et al., 2020) with a CTC head."""

from typing import Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import msgspec
from jaxtyping import Array, Float, PRNGKeyArray

from sonant import nn
from sonant.core import Noise, Seq
from sonant.models.sizes import Count, Rate, SampleRate, Width
from sonant.nn.linear import gelu
from sonant.nn.norms import standardize
from sonant.nn.window import Window, chain


class Wav2Vec2Config(
    msgspec.Struct, frozen=True, forbid_unknown_fields=True, tag="wav2vec2", tag_field="type"
):
    """The shape of a wav2vec 2.0 model. The defaults are the paper's BASE.

    The LARGE models trained on Libri-Light, and XLS-R, have `conv_norm="layer"` and `pre_norm`.
    """

    sample_rate: SampleRate = 16_000
    normalize_waveform: bool = True
    conv_sizes: tuple[Width, ...] = (512,) * 7
    conv_kernels: tuple[Count, ...] = (10, 3, 3, 3, 3, 2, 2)
    conv_strides: tuple[Count, ...] = (5, 2, 2, 2, 2, 2, 2)
    conv_bias: bool = False
    conv_norm: Literal["group", "layer"] = "group"
    position_kernel: Count = 128
    position_groups: Count = 16
    size: Width = 768
    num_layers: Count = 12
    num_heads: Count = 12
    hidden_size: Width = 3072
    pre_norm: bool = False
    eps: Rate = 1e-5
    projection_dropout: Rate = 0.1
    attention_dropout: Rate = 0.1
    activation_dropout: Rate = 0.1
    dropout: Rate = 0.1
    head_dropout: Rate = 0.1

    def __post_init__(self) -> None:
        if not 0 < len(self.conv_sizes) == len(self.conv_kernels) == len(self.conv_strides):
            raise ValueError("the convolutions need as many sizes as kernels and strides")


class FrontEndLayer(eqx.Module):
    """A strided convolution, perhaps a norm, and GELU."""

    conv: nn.Conv
    norm: nn.GroupNorm | nn.LayerNorm | None

    def __init__(self, config: Wav2Vec2Config, index: int, *, key: PRNGKeyArray) -> None:
        in_size, size = (1, *config.conv_sizes)[index : index + 2]
        window = Window(config.conv_kernels[index], config.conv_strides[index])
        self.conv = nn.Conv(in_size, size, window, use_bias=config.conv_bias, key=key)
        if config.conv_norm == "layer":
            self.norm = nn.LayerNorm(size)
        else:
            self.norm = nn.GroupNorm(size, num_groups=size, eps=1e-5) if index == 0 else None

    def __call__(self, x: Seq, noise: Noise | None = None) -> Seq:
        x = self.conv(x)
        return (x if self.norm is None else self.norm(x)).map(gelu)


class PositionalConv(eqx.Module):
    """A wide grouped convolution, weight-normalised so that each tap has length `magnitude`."""

    direction: nn.Conv
    magnitude: Float[Array, " window"]

    def __init__(self, config: Wav2Vec2Config, *, key: PRNGKeyArray) -> None:
        window = Window.centred(config.position_kernel)
        self.direction = nn.Conv(
            config.size, config.size, window, groups=config.position_groups, key=key
        )
        self.magnitude = _tap_lengths(self.direction.weight)

    def __call__(self, x: Seq, noise: Noise | None = None) -> Seq:
        weight = self.direction.weight
        weight = weight * (self.magnitude / _tap_lengths(weight))[:, None, None]
        return eqx.tree_at(lambda conv: conv.weight, self.direction, weight)(x).map(gelu)


def _tap_lengths(weight: Float[Array, "window in_size out_size"]) -> Float[Array, " window"]:
    return jnp.sqrt((weight**2).sum((1, 2)))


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

    def __call__(self, x: Seq, noise: Noise | None = None) -> Seq:
        for site, branch, norm in (
            ("attention", self.attention, self.attention_norm),
            ("feed_forward", self.feed_forward, self.feed_forward_norm),
        ):
            update = branch(norm(x) if self.pre_norm else x, Noise.at(noise, site))
            x = x + self.dropout(update, Noise.at(noise, f"after {site}"))
            x = x if self.pre_norm else norm(x)
        return x


class Wav2Vec2(eqx.Module):
    """Waveforms `[batch, samples]` to logits `[batch, frames, num_tokens]`, one every 20 ms."""

    config: Wav2Vec2Config = eqx.field(static=True)
    front_end: tuple[FrontEndLayer, ...]
    projection_norm: nn.LayerNorm
    projection: nn.Linear
    positions: PositionalConv
    norm: nn.LayerNorm
    layers: tuple[TransformerLayer, ...]
    head: nn.Linear

    def __init__(self, config: Wav2Vec2Config, num_tokens: int, *, key: PRNGKeyArray) -> None:
        keys = iter(jax.random.split(key, len(config.conv_sizes) + config.num_layers + 3))
        self.config = config
        self.front_end = tuple(
            FrontEndLayer(config, index, key=next(keys)) for index in range(len(config.conv_sizes))
        )
        self.projection_norm = nn.LayerNorm(config.conv_sizes[-1], eps=config.eps)
        self.projection = nn.Linear(config.conv_sizes[-1], config.size, key=next(keys))
        self.positions = PositionalConv(config, key=next(keys))
        self.norm = nn.LayerNorm(config.size, eps=config.eps)
        self.layers = tuple(
            TransformerLayer(config, key=next(keys)) for _ in range(config.num_layers)
        )
        self.head = nn.Linear(config.size, num_tokens, key=next(keys))

    @property
    def window(self) -> Window:
        convs = [layer.conv for layer in self.front_end] + [self.positions.direction]
        return chain([conv.window for conv in convs])

    def features(self, waveform: Seq) -> Seq:
        """The output of the convolutional front end."""
        x = standardize(waveform, eps=1e-7) if self.config.normalize_waveform else waveform
        x = x.with_values(x.values[..., None])
        for layer in self.front_end:
            x = layer(x)
        return x

    def classify(self, features: Seq, noise: Noise | None = None) -> Seq:
        config = self.config
        x = self.projection(self.projection_norm(features))
        x = nn.Dropout(config.projection_dropout)(x, Noise.at(noise, "projection"))
        x = x + self.positions(x)
        x = x if config.pre_norm else self.norm(x)
        x = nn.Dropout(config.dropout)(x, Noise.at(noise, "positions"))
        for index, layer in enumerate(self.layers):
            x = layer(x, Noise.at(noise, index))
        x = self.norm(x) if config.pre_norm else x
        return self.head(nn.Dropout(config.head_dropout)(x, Noise.at(noise, "head")))

    def __call__(self, x: Seq, noise: Noise | None = None) -> Seq:
        return self.classify(self.features(x), noise)
