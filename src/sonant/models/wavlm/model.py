"""What WavLM adds to wav2vec 2.0: a table of biases by distance, which each layer gates."""

import math
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray
from msgspec import Meta

from sonant import nn
from sonant.core import Noise, Seq
from sonant.core.arrays import upcast
from sonant.models.wav2vec2.config import Wav2Vec2Config
from sonant.models.wav2vec2.model import TransformerLayer, Wav2Vec2

# Each of the two gates is the sum of this many outputs.
_GATE_TERMS = 4


class WavLMConfig(Wav2Vec2Config, frozen=True, tag="wavlm"):
    """Half of the `num_buckets` are for each direction. Past `max_distance`, frames share one."""

    num_buckets: Annotated[int, Meta(ge=4, le=32_768)] = 320
    max_distance: Annotated[int, Meta(ge=2, le=1_000_000)] = 800

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.depthwise_kernel:
            raise ValueError("a WavLM has no Conformer layers, so depthwise_kernel must be 0")
        if self.max_distance <= self.num_buckets // 4:
            raise ValueError("max_distance must be above a quarter of num_buckets")


class GatedAttention(nn.SelfAttention):
    """Each head scales the bias by a gate, which it computes from its part of the query's frame."""

    gate: nn.Linear
    gate_gain: Float[Array, "1 1 heads 1"]

    def __init__(self, config: WavLMConfig, *, key: PRNGKeyArray) -> None:
        size, heads = config.size, config.num_heads
        super().__init__(size, heads, dropout=config.attention_dropout, key=key)
        self.gate = nn.Linear(size // heads, 2 * _GATE_TERMS, key=jax.random.fold_in(key, 5))
        self.gate_gain = jnp.ones((1, 1, heads, 1), jnp.float32)

    def __call__(self, x: Seq, noise: Noise | None = None, *, bias: Array | None = None) -> Seq:
        assert bias is not None
        by_head = (*x.segments.shape, self.num_heads)
        heads = x.with_values(x.values.reshape(*by_head, self.gate.weight.shape[0]))
        terms = upcast(self.gate(heads).values).reshape(*by_head, 2, _GATE_TERMS)
        update, reset = jnp.split(jax.nn.sigmoid(terms.sum(axis=-1)), 2, axis=-1)
        gate = update * (reset * self.gate_gain - 1) + 2
        return super().__call__(x, noise, bias=gate.swapaxes(1, 2) * bias)


class WavLMLayer(TransformerLayer):
    def __init__(self, config: WavLMConfig, *, key: PRNGKeyArray) -> None:
        super().__init__(config, key=key)
        self.attention = GatedAttention(config, key=jax.random.fold_in(key, 2))


class WavLM(Wav2Vec2):
    """All layers read `distance_bias`, frozen ones too, so it is never trained."""

    distance_bias: Float[Array, "heads buckets"]

    transformer_layer = WavLMLayer

    def __init__(self, config: WavLMConfig, num_tokens: int, *, key: PRNGKeyArray) -> None:
        super().__init__(config, num_tokens, key=key)
        self.distance_bias = jnp.zeros((config.num_heads, config.num_buckets), jnp.float32)

    def layer_context(self, x: Seq) -> dict[str, Any]:
        assert isinstance(self.config, WavLMConfig)
        time = x.segments.shape[1]
        buckets = _buckets(np.arange(1 - time, time), self.config)
        by_distance = jax.lax.stop_gradient(jnp.asarray(self.distance_bias))[:, buckets]
        frames = jnp.arange(time)
        return {"bias": by_distance[None, :, time - 1 + frames[None] - frames[:, None]]}


def _buckets(distances: Int[np.ndarray, " count"], config: WavLMConfig) -> np.ndarray:
    """A near distance has a bucket of its own, and far ones share buckets that grow (as in T5)."""
    half, far = config.num_buckets // 2, np.abs(distances)
    exact = half // 2
    # In float32, as the checkpoints were trained: rounding decides the edges of the buckets.
    logarithm = np.log(np.maximum(far, 1).astype(np.float32) / np.float32(exact))
    share = logarithm / np.float32(math.log(config.max_distance / exact))
    shared = np.minimum((exact + share * np.float32(half - exact)).astype(int), half - 1)
    return half * (distances > 0) + np.where(far < exact, far, shared)
