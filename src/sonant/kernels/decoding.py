"""Calls the C++ attention of a decoder's step from JAX: on a CPU, with no derivative."""

import dataclasses
from collections.abc import Sequence
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Float32, Int, Int32, Shaped

from sonant.kernels.ffi import call, registered

_STRIP_COLUMNS = 64  # native/kernels.h describes the layout.

_Heads = Float[Array, "batch time heads size"]


class PackedMemory(eqx.Module):
    """The keys and values of cross attention, packed for the kernel. Layers may be stacked.

    Attributes:
        rows: The entries of each row. They are arrays of their own, so that a batch is put
            together without a copy.
        affine: In int8, each channel of each row has levels of its own.
        layer: Which of several stacked layers this is.
    """

    rows: tuple[Shaped[Array, "*layers heads entries"], ...]
    affine: Float32[Array, "*layers batch heads 3 size"]
    segments: Int32[Array, "*layers batch frames"]
    layer: Int32[Array, ""] | None = None

    @classmethod
    def pack(
        cls,
        key: _Heads,
        value: _Heads,
        segments: Int[Array, "batch frames"],
        *,
        int8: bool,
        instruction_set: str = "",
    ) -> Self:
        batch, frames, heads, size = key.shape
        count = 2 * (frames + -frames % _STRIP_COLUMNS) * (size + -size % _STRIP_COLUMNS)
        results = (
            jax.ShapeDtypeStruct((heads, count), jnp.int8 if int8 else jnp.float32),
            jax.ShapeDtypeStruct((1, heads, 3, size), jnp.float32),
        )
        arrays = key.astype(jnp.float32), value.astype(jnp.float32), segments.astype(jnp.int32)
        pack_row = jax.ffi.ffi_call(registered("sonant_pack_memory"), results)
        packed = [
            pack_row(*(each[row : row + 1] for each in arrays), instruction_set=instruction_set)
            for row in range(batch)
        ]
        rows, affine = zip(*packed, strict=True)
        return cls(rows, jnp.concatenate(affine), arrays[2])

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """The rows of them all."""
        return cls(
            tuple(row for part in parts for row in part.rows),
            jnp.concatenate([part.affine for part in parts], axis=-4),
            jnp.concatenate([part.segments for part in parts], axis=-2),
        )

    def at(self, layer: Int[Array, ""]) -> Self:
        """One layer of a stack. Choosing by index copies nothing."""
        return dataclasses.replace(self, layer=layer.astype(jnp.int32))

    def attend(
        self, query: _Heads, segments: Int[Array, "batch time"], *, instruction_set: str = ""
    ) -> tuple[_Heads, Float32[Array, "batch heads time frames"]]:
        """Each query's context and weights. Padding costs nothing, and gives zeros."""
        (batch, time, heads, size), frames = query.shape, self.segments.shape[-1]
        context, weights = call(
            "sonant_cross_attention",
            [query.shape, (batch, heads, time, frames)],
            query.astype(jnp.float32),
            segments.astype(jnp.int32),
            self.segments.reshape(-1, batch, frames),
            self.affine.reshape(-1, batch, heads, 3, size),
            jnp.int32(0) if self.layer is None else self.layer,
            *self.rows,
            instruction_set=instruction_set,
        )
        return context, weights


def cached_attention(
    frames: tuple[_Heads, _Heads, _Heads],
    segments: Int[Array, "batch time"],
    *,
    entries: Float32[Array, "capacity layers batch 2 width"],
    lengths: Int32[Array, "layers batch"],
    origins: Int32[Array, "batch capacity"],
    layer: Int32[ArrayLike, ""],
    instruction_set: str = "",
) -> Sequence[Array]:
    """The context of new queries, keys and values, and a `KeyValueCache`'s `entries` with them.

    Inside a compiled loop the entries are updated in place.
    """
    results = [jax.ShapeDtypeStruct(each.shape, jnp.float32) for each in (frames[0], entries)]
    name = registered("sonant_cached_attention")
    return jax.ffi.ffi_call(name, results, input_output_aliases={4: 1})(
        *(each.astype(jnp.float32) for each in frames),
        *(segments.astype(jnp.int32), entries, lengths, origins, jnp.asarray(layer, jnp.int32)),
        instruction_set=instruction_set,
    )


def uninitialized(shape: tuple[int, ...]) -> Float32[Array, "..."]:
    """An array that takes no memory from the system until a kernel writes to it."""
    result = jax.ShapeDtypeStruct(shape, jnp.float32)
    return jax.ffi.ffi_call(registered("sonant_uninitialized"), result, has_side_effect=True)()
