"""wav2vec 2.0 (Baevski et al., 2020) with a CTC head."""

from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from sonant import nn
from sonant.core import Noise, Seq
from sonant.core.noise import is_training
from sonant.kernels.panels import Precision
from sonant.models.wav2vec2_config import Wav2Vec2Config
from sonant.models.wav2vec2_conformer import ConvolvingLayer
from sonant.models.wav2vec2_front_end import FrontEnd
from sonant.nn.linear import Activation, gelu
from sonant.nn.window import Window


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

    def prepared(self, precision: Precision = "float32") -> nn.Conv:
        """The plain convolution that this amounts to, for inference on a CPU."""
        read = jax.tree.map(np.asarray, self)
        return jax.jit(PositionalConv._normalized)(read).prepared(precision)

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

    def __call__(self, x: Seq, noise: Noise | None = None) -> Seq:
        for site, branch, norm in (
            ("attention", self.attention, self.attention_norm),
            ("feed_forward", self.feed_forward, self.feed_forward_norm),
        ):
            update = branch(norm(x) if self.pre_norm else x, Noise.at(noise, site))
            if is_training(noise):
                update = self.dropout(update, noise.site(f"after {site}"))
            x = x + update if self.pre_norm else norm.of_sum(x, update)
        return x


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

    def __init__(self, config: Wav2Vec2Config, num_tokens: int, *, key: PRNGKeyArray) -> None:
        keys = iter(jax.random.split(key, 5))
        self.config = config
        self.front_end = FrontEnd(config, key=next(keys))
        self.projection_norm = nn.LayerNorm(config.conv_sizes[-1], eps=config.eps)
        self.projection = nn.Linear(config.conv_sizes[-1], config.size, key=next(keys))
        convolves, positions_key = config.depthwise_kernel > 0, next(keys)
        self.positions = None if convolves else PositionalConv(config, key=positions_key)
        self.norm = nn.LayerNorm(config.size, eps=config.eps)
        layer = ConvolvingLayer if convolves else TransformerLayer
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

    def encode(self, x: Seq, noise: Noise | None = None) -> Seq:
        """The Transformer layers."""
        x = self.encoder(x, Noise.at(noise, "encoder"))
        return self.norm(x) if self.config.pre_norm else x

    def logits(self, x: Seq, noise: Noise | None = None) -> Seq:
        """The Transformer layers and the head."""
        x = nn.Dropout(self.config.head_dropout)(self.encode(x, noise), Noise.at(noise, "head"))
        return self.head(x)

    def embed(self, features: Seq, layer: int) -> Seq:
        """The output of a Transformer layer, counted from 1; for 0, the input of the first."""
        x = self.add_positions(self.project(features))
        return self.encode(x) if layer == self.encoder.count else self.encoder.first(x, layer)

    def classify(self, features: Seq, noise: Noise | None = None) -> Seq:
        return self.logits(self.add_positions(self.project(features, noise), noise), noise)

    def __call__(self, x: Seq, noise: Noise | None = None) -> Seq:
        return self.classify(self.features(x), noise)


def with_front_end(network: Wav2Vec2, front_end: FrontEnd | None) -> Wav2Vec2:
    """Training takes out a front end whose output is cached, and puts it back."""
    return eqx.tree_at(lambda each: each.front_end, network, front_end, is_leaf=lambda n: n is None)
