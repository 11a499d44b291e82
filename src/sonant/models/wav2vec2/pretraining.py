"""wav2vec 2.0 with what only pretraining needs: a mask embedding, a quantiser, two projections."""

from typing import Annotated

import equinox as eqx
import jax
import jax.numpy as jnp
import msgspec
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
    """The weights that only the pretraining objective uses. Fine-tuning drops them."""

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
    """A network without its CTC head, and its pretraining head. Stored runs call that `pretext`."""

    network: Wav2Vec2
    pretext: PretrainingHead

    def context(self, features: Seq, masked: Bool[Array, "batch time"], noise: Noise | None) -> Seq:
        """The paper's context vectors: the encoder's output, with the `masked` frames hidden."""
        x = self.network.project(features, noise)
        embedding = along_channels(self.pretext.mask_embedding, x.values)
        x = x.with_values(jnp.where(masked[..., None], embedding, x.values))
        x = self.network.encode(self.network.add_positions(x, noise), noise)
        return self.pretext.context_projection(x)
