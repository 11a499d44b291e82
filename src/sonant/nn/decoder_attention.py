"""The attention of a decoder: to its own past through a key-value cache, and to an encoder."""

import dataclasses
from collections.abc import Sequence
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Int32, PRNGKeyArray

from sonant import checks
from sonant.core import Noise, Seq
from sonant.core.arrays import upcast
from sonant.kernels.decoding import PackedMemory, cached_attention, uninitialized
from sonant.kernels.matmul import PackedWeights
from sonant.nn.attention import SelfAttention, project_heads
from sonant.nn.linear import Linear, check_width

_Heads = Float[Array, "batch time heads head_size"]
_Weights = Float[Array, "batch heads time frames"]


class KeyValueCache(eqx.Module):
    """The keys and values of the frames that each row has had, in one layer or in a stack.

    Attributes:
        entries: Positions come first, so that memory is touched only as far as the rows get.
        origins: The row that holds each position of each row. So `select` moves no entry.
        layer: Which of the layers a step reads and extends.
    """

    entries: Float[Array, "capacity layers batch 2 size"]
    lengths: Int32[Array, "layers batch"]
    origins: Int32[Array, "batch capacity"]
    layer: Int32[ArrayLike, ""]

    def at(self, layer: Int[Array, ""]) -> Self:
        """The same cache, for a step of that layer."""
        return dataclasses.replace(self, layer=layer.astype(jnp.int32))

    def select(self, parents: Int[Array, " batch"]) -> Self:
        """Row n continues from row `parents[n]`, as in a beam search.

        A row must not be shorter than any that continues from it, or it would overwrite them.
        """
        lengths, (batch, capacity) = self.lengths[:, parents], self.origins.shape
        is_past = jnp.arange(capacity)[None] < lengths[0, :, None]
        origins = jnp.where(is_past, self.origins[parents], jnp.arange(batch)[:, None])
        return dataclasses.replace(self, lengths=lengths, origins=origins.astype(jnp.int32))


class CausalSelfAttention(SelfAttention):
    """Each frame attends to itself and those before it. It streams through a `KeyValueCache`.

    An utterance has at most `capacity` frames. In a stream, any more give NaN.
    """

    def __init__(
        self, size: int, num_heads: int, *, capacity: int, use_bias: bool = True, key: PRNGKeyArray
    ) -> None:
        checks.count("capacity", capacity)
        super().__init__(
            size, num_heads, use_bias=use_bias, chunk=1, left_chunks=capacity - 1, key=key
        )

    def init_state(self, batch_size: int, num_layers: int = 1) -> KeyValueCache:  # type: ignore[override]
        """An empty cache. The layers of a `Stack` share one."""
        capacity, weight = self.left_chunks + 1, self.query.weight
        shape = capacity, num_layers, batch_size, 2, weight.shape[-1]
        return KeyValueCache(
            entries=uninitialized(shape) if isinstance(weight, PackedWeights) else jnp.zeros(shape),
            lengths=jnp.zeros((num_layers, batch_size), jnp.int32),
            origins=jnp.tile(jnp.arange(batch_size, dtype=jnp.int32)[:, None], (1, capacity)),
            layer=np.int32(0),
        )

    def step(  # type: ignore[override]
        self, x: Seq, state: KeyValueCache, noise: Noise | None = None
    ) -> tuple[Seq, KeyValueCache]:
        """Continue each row's stream with the valid frames of `x`."""
        check_width(x, self.query.weight.shape[0], rank=3)
        if x.packed:
            raise ValueError("a chunk must have one stream in each row, and cannot be packed")
        checks.equal("the rows of state", len(state.origins), len(x.segments))
        query = project_heads(self.query, x, self.num_heads)
        key = project_heads(self.key, x, self.num_heads, use_bias=False)
        frames = query, key, project_heads(self.value, x, self.num_heads)
        if isinstance(self.query.weight, PackedWeights):
            context, entries = cached_attention(frames, x.segments, **vars(state))
        else:
            context, entries = _attend_to_cache(frames, x.mask, state)
        added = (jnp.arange(len(state.lengths)) == state.layer)[:, None] * x.lengths[None]
        lengths = state.lengths + added.astype(jnp.int32)
        y = self.output(Seq(context.reshape(x.values.shape), x.segments, x.packed))
        return y, dataclasses.replace(state, entries=entries, lengths=lengths)


def _attend_to_cache(
    frames: tuple[_Heads, _Heads, _Heads], mask: Bool[Array, "batch time"], cache: KeyValueCache
) -> tuple[_Heads, Array]:
    (query, key, value), (batch, capacity) = frames, cache.origins.shape
    positions = cache.lengths[cache.layer][:, None] + jnp.cumsum(mask, axis=1) - 1
    new = jax.lax.collapse(jnp.stack([key, value], axis=2), 3, 5).astype(cache.entries.dtype)
    places = jnp.where(mask, positions, capacity), cache.layer, jnp.arange(batch)[:, None]
    entries = cache.entries.at[places].set(new, mode="drop")
    past = entries[jnp.arange(capacity)[None], cache.layer, cache.origins].astype(query.dtype)
    past = past.reshape(batch, capacity, 2, *query.shape[2:])
    visible = mask[..., None] & (jnp.arange(capacity)[None, None] <= positions[..., None])
    context, _ = _attend(query, past[:, :, 0], past[:, :, 1], visible)
    return jnp.where((positions < capacity)[..., None, None], context, jnp.nan), entries


class ProjectedMemory(eqx.Module):
    """The keys and values of cross attention. Layers may be stacked."""

    key: Float[Array, "*layers batch frames heads head_size"]
    value: Float[Array, "*layers batch frames heads head_size"]
    segments: Int[Array, "*layers batch frames"]

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """The rows of them all."""
        axis = parts[0].segments.ndim - 2
        return jax.tree.map(lambda *arrays: jnp.concatenate(arrays, axis), *parts)

    def at(self, layer: Int[Array, ""]) -> Self:
        """One layer of a stack."""
        return jax.tree.map(lambda each: each[layer], self)

    def attend(self, query: _Heads, segments: Int[Array, "batch time"]) -> tuple[_Heads, _Weights]:
        visible = (segments[..., None] == self.segments[:, None]) & (segments[..., None] != 0)
        return _attend(query, self.key, self.value, visible)


Memory = ProjectedMemory | PackedMemory


class CrossAttention(eqx.Module):
    """Each utterance of `x` attends to the one with the same row and segment in `memory`.

    A token loop calls `project` once, and then `attend` at each step.
    """

    query: Linear
    key: Linear
    value: Linear
    output: Linear
    num_heads: int = eqx.field(static=True)

    def __init__(
        self, size: int, num_heads: int, *, memory_size: int | None = None, key: PRNGKeyArray
    ) -> None:
        checks.count("size", size)
        checks.divides("num_heads", num_heads, size, other_name="size")
        keys, memory_size = jax.random.split(key, 4), size if memory_size is None else memory_size
        self.query = Linear(size, size, key=keys[0])
        # A key's bias would add a constant to each query's scores, which the softmax removes.
        self.key = Linear(memory_size, size, use_bias=False, key=keys[1])
        self.value = Linear(memory_size, size, key=keys[2])
        self.output = Linear(size, size, key=keys[3])
        self.num_heads = num_heads

    def __call__(self, x: Seq, noise: Noise | None = None, *, memory: Seq) -> Seq:
        checks.instance("memory", memory, Seq)
        checks.equal("the rows of memory", len(memory.segments), len(x.segments))
        return self.attend(x, self.project(memory))[0]

    def project(self, memory: Seq) -> Memory:
        """Its keys and values. With int8 weights they are int8, since each step reads them all."""
        check_width(memory, self.key.weight.shape[0], rank=3)
        key, value = (
            project_heads(each, memory, self.num_heads) for each in (self.key, self.value)
        )
        if isinstance(weight := self.key.weight, PackedWeights) and not memory.packed:
            int8 = weight.matrices.dtype == jnp.int8
            return PackedMemory.pack(key, value, memory.segments, int8=int8)
        return ProjectedMemory(key, value, memory.segments)

    def attend(self, x: Seq, memory: Memory) -> tuple[Seq, _Weights]:
        """The output, and the attention weights.

        `x` may have several consecutive rows for each of `memory`, as a beam has.
        """
        check_width(x, self.query.weight.shape[0], rank=3)
        (rows, time), batch = x.segments.shape, memory.segments.shape[-2]
        checks.divides("the rows of memory", batch, rows, other_name="the rows of x")
        query, group = project_heads(self.query, x, self.num_heads), rows // batch
        context, weights = memory.attend(
            query.reshape(batch, group * time, *query.shape[2:]),
            x.segments.reshape(batch, group * time),
        )
        weights = weights.reshape(batch, self.num_heads, group, time, weights.shape[-1])
        y = self.output(Seq(context.reshape(x.values.shape), x.segments, x.packed))
        return y, jax.lax.collapse(weights.swapaxes(1, 2), 0, 2)


def _attend(
    query: _Heads, key: _Heads, value: _Heads, visible: Bool[Array, "batch time frames"]
) -> tuple[_Heads, _Weights]:
    """A query that sees no frame gets zeros."""
    scores = upcast(jnp.einsum("bqhd,bkhd->bhqk", query * query.shape[-1] ** -0.5, key))
    # Finite scores, so that an empty softmax has no NaN in its gradient.
    scores = jnp.where(visible[:, None], scores, jnp.finfo(scores.dtype).min)
    weights = jnp.where(visible[:, None], jax.nn.softmax(scores), 0)
    return jnp.einsum("bhqk,bkhd->bqhd", weights.astype(value.dtype), value), weights
