"""Relative positions for attention, as in Transformer-XL (Dai et al., 2019)."""

import functools
from dataclasses import dataclass
from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from sonant.core import Seq
from sonant.kernels import attention
from sonant.kernels.matmul import PackedWeights, Precision
from sonant.nn.linear import Linear
from sonant.nn.lora import merge_adapters

_Heads = Float[Array, "batch time heads head_size"]


class RelativePositions(eqx.Module):
    """The weights with which a `SelfAttention` sees distances. Before it is scaled,

    score(i, j) = (q_i + content_bias) . k_j + (q_i + position_bias) . key(sinusoids(i - j))

    For inference, `packed_keys` holds the key of every distance that the kernel takes.
    """

    key: Linear
    content_bias: Float[Array, "heads head_size"]
    position_bias: Float[Array, "heads head_size"]
    packed_keys: PackedWeights | None

    def __init__(self, size: int, num_heads: int, *, key: PRNGKeyArray) -> None:
        self.key = Linear(size, size, use_bias=False, key=key)
        self.content_bias = jnp.zeros((num_heads, size // num_heads), jnp.float32)
        self.position_bias = jnp.zeros((num_heads, size // num_heads), jnp.float32)
        self.packed_keys = None

    def scores(
        self, x: Seq, query: Float[Array, "batch heads time head_size"]
    ) -> Float[Array, "batch heads time time"]:
        """The second term, for every pair of frames."""
        _, time, size = x.values.shape
        sinusoids = jnp.asarray(_sinusoids(range(time - 1, -time, -1), size)[None], query.dtype)
        keys = self.key(Seq.from_lengths(sinusoids)).values.reshape(-1, *self.position_bias.shape)
        query = query + self.position_bias[None, :, None].astype(query.dtype)
        by_distance = jnp.einsum("bhqd,nhd->bhqn", query, keys)
        places = time - 1 - (x.positions[:, :, None] - x.positions[:, None, :])
        return jnp.take_along_axis(by_distance, places[:, None], axis=-1)

    def suits_kernel(self, x: Seq) -> bool:
        return self.packed_keys is not None and x.values.shape[1] <= attention.MAX_RELATIVE_FRAMES

    def attend_natively(
        self, query: _Heads, key: _Heads, value: _Heads, segments: Int[Array, "batch time"]
    ) -> _Heads:
        assert self.packed_keys is not None
        return attention.relative_attention(
            query,
            key,
            value,
            segments,
            relative_keys=self.packed_keys,
            content_bias=self.content_bias,
            position_bias=self.position_bias,
        )

    def for_inference(self, precision: Precision = "float32") -> Self:
        """With the keys computed once. For a short clip they would be a tenth of the work."""
        if self.packed_keys is not None:
            return self
        num_heads = self.content_bias.shape[-2]
        is_rounded = precision != "float32" and attention.has_bfloat16_attention()
        packed = PackedWeights.pack(
            _Keys(merge_adapters(self.key).weight, num_heads),
            rank=2,
            groups=num_heads,
            precision="bfloat16" if is_rounded else "float32",
        )
        return eqx.tree_at(
            lambda each: (each.key, each.packed_keys),
            self,
            (self.key.for_inference(precision), packed),
            is_leaf=lambda node: node is None,
        )


@dataclass(frozen=True)
class _Keys:
    """The keys of a layer or a stack, `[head_size, heads * distances]`, made as they are read."""

    weight: Any
    num_heads: int

    @property
    def shape(self) -> tuple[int, ...]:
        *layers, _, size = self.weight.shape
        return *layers, size // self.num_heads, self.num_heads * len(attention.DISTANCES)

    def __getitem__(self, layer: int) -> "_Keys":
        return _Keys(self.weight[layer], self.num_heads)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        weight = np.asarray(self.weight, np.float32)
        keys = weight.T @ _sinusoids(attention.DISTANCES, len(weight)).T
        return keys.reshape(self.num_heads, self.shape[0], -1).swapaxes(0, 1).reshape(self.shape)


@functools.lru_cache(1)
def _sinusoids(distances: range, size: int) -> Float[np.ndarray, "distances size"]:
    angles = np.outer(distances, 10_000.0 ** (-np.arange(0, size, 2) / size))
    return np.stack([np.sin(angles), np.cos(angles)], -1).reshape(-1, size).astype(np.float32)
