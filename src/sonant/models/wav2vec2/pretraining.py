"""wav2vec 2.0 with what only pretraining needs: a mask embedding, a quantiser, two projections."""

from typing import Annotated

import equinox as eqx
import jax
import jax.numpy as jnp
import msgspec
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray
from msgspec import Meta

from sonant import nn
from sonant.core import Noise, Seq
from sonant.models.sizes import Count, Width
from sonant.models.wav2vec2.config import Wav2Vec2Config
from sonant.models.wav2vec2.model import Wav2Vec2
from sonant.nn.linear import along_channels


class QuantizerConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The defaults are the paper's BASE. The recipe `pretrain-small` explains each field."""

    groups: Count = 2
    entries: Annotated[int, Meta(ge=2, le=32_768)] = 320
    code_size: Width = 256
    target_size: Width = 256


class PretrainingHead(eqx.Module):
    """The weights that set a network its task, and that fine-tuning leaves behind."""

    config: QuantizerConfig = eqx.field(static=True)
    mask_embedding: Float[Array, " size"]
    quantizer: nn.GumbelQuantizer
    target_projection: nn.Linear
    context_projection: nn.Linear

    def __init__(
        self, network: Wav2Vec2Config, config: QuantizerConfig, *, key: PRNGKeyArray
    ) -> None:
        keys = iter(jax.random.split(key, 4))
        self.config = config
        self.mask_embedding = jax.random.uniform(next(keys), (network.size,), jnp.float32)
        self.quantizer = nn.GumbelQuantizer(
            network.conv_sizes[-1],
            config.code_size,
            groups=config.groups,
            entries=config.entries,
            key=next(keys),
        )
        self.target_projection = nn.Linear(config.code_size, config.target_size, key=next(keys))
        self.context_projection = nn.Linear(network.size, config.target_size, key=next(keys))


class Pretraining(eqx.Module):
    """A network without its CTC head, and its pretext."""

    network: Wav2Vec2
    pretext: PretrainingHead

    def context(self, features: Seq, masked: Bool[Array, "batch time"], noise: Noise | None) -> Seq:
        """What the Transformer makes of each frame, with the `masked` ones hidden from it."""
        x = self.network.project(features, noise)
        embedding = along_channels(self.pretext.mask_embedding, x.values)
        x = x.with_values(jnp.where(masked[..., None], embedding, x.values))
        x = self.network.encode(self.network.add_positions(x, noise), noise)
        return self.pretext.context_projection(x)


def with_empty_head(network: Wav2Vec2) -> Wav2Vec2:
    """A placeholder of one token, for fine-tuning to replace."""
    head = jax.eval_shape(lambda: nn.Linear(network.config.size, 1, key=jax.random.key(0)))
    head = jax.tree.map(lambda leaf: jax.device_put(np.zeros(leaf.shape, leaf.dtype)), head)
    return eqx.tree_at(lambda each: each.head, network, head, is_leaf=lambda node: node is None)


def build_pretraining(
    network: Wav2Vec2Config, quantizer: QuantizerConfig, *, key: PRNGKeyArray
) -> Pretraining:
    """With new weights."""
    keys = jax.random.split(key)
    body = without_head(Wav2Vec2(network, 1, key=keys[0]))
    return Pretraining(body, PretrainingHead(network, quantizer, key=keys[1]))


def without_head(network: Wav2Vec2) -> Wav2Vec2:
    return eqx.tree_at(lambda each: each.head, network, None, is_leaf=lambda node: node is None)
