"""A Conformer layer (Gulati et al., 2020) for wav2vec 2.0, in the form that Transformers runs.

A small Transformer takes long to learn which frames are neighbours. Convolutions know it from the
start, so this encoder needs no other sense of position.
"""

import equinox as eqx
import jax
from jaxtyping import PRNGKeyArray

from sonant import nn
from sonant.core import Noise, Seq
from sonant.models.wav2vec2_config import Wav2Vec2Config
from sonant.nn.linear import gelu
from sonant.nn.window import Window

# Gives the depthwise convolution's first outputs about the size that a norm would.
_GAIN = 4.0


class Convolution(eqx.Module):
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
        self.depthwise = eqx.tree_at(lambda c: c.weight, depthwise, replace_fn=lambda w: _GAIN * w)
        self.output = nn.Linear(size, size, use_bias=False, key=keys[2])

    def __call__(self, x: Seq, noise: Noise | None = None) -> Seq:
        return self.output(self.depthwise.activated(self.gate(x).map(jax.nn.glu), gelu))


class ConvolvingLayer(eqx.Module):
    """Half a feed-forward step, attention, convolution and the other half, each pre-normed."""

    branches: tuple[nn.FeedForward, nn.SelfAttention, Convolution, nn.FeedForward]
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
        self.branches = first, attention, Convolution(config, key=keys[3]), last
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
