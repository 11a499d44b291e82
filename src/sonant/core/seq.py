"""The one sequence type: values, and the utterance that each frame belongs to."""

from collections.abc import Callable
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Int, Shaped

from sonant import checks
from sonant.core.arrays import Lengths, is_concrete, length_mask


class Seq(eqx.Module):
    """A batch of utterances, padded or packed.

    Attributes:
        values: `[batch, time, ...]`. Padding may hold anything, NaN included.
        segments: `[batch, time]`. 0 marks padding; the utterances of a row are numbered from 1.
        packed: False promises at most one utterance in a row, which makes some layers faster.
    """

    values: Shaped[Array, "batch time ..."]
    segments: Int[Array, "batch time"]
    packed: bool = eqx.field(static=True, default=True)

    def __check_init__(self) -> None:
        for name in ("values", "segments"):
            checks.instance(name, getattr(self, name), (jax.Array, np.ndarray))
        if self.segments.ndim != 2 or self.values.shape[:2] != self.segments.shape:
            raise ValueError(
                f"segments must have the [batch, time] shape of values {self.values.shape}, "
                f"got {self.segments.shape}"
            )
        if not jnp.issubdtype(self.segments.dtype, jnp.integer):
            raise ValueError(f"segments must be integers, not {self.segments.dtype}")
        if is_concrete(self.segments):
            _check_segments(np.asarray(self.segments), self.packed)

    @classmethod
    def from_lengths(cls, values: ArrayLike, lengths: Lengths | None = None) -> Self:
        """One utterance a row, padded on the right. Without `lengths`, every frame is valid.

        A length that is out of range raises. If it is traced, it fills its row with NaN or, for
        integers, with an id that is out of range.
        """
        values = jnp.asarray(values)
        checks.at_least("the rank of values", values.ndim, 2)
        mask, bad = length_mask("lengths", lengths, values.shape[:2])
        if not is_concrete(lengths) and values.dtype != bool:
            is_int = jnp.issubdtype(values.dtype, jnp.integer)
            poison = jnp.asarray(jnp.iinfo(values.dtype).max if is_int else jnp.nan, values.dtype)
            values = jnp.where(jnp.expand_dims(bad, range(1, values.ndim)), poison, values)
        return cls.from_mask(values, mask)

    @classmethod
    def from_mask(cls, values: ArrayLike, mask: ArrayLike) -> Self:
        """One utterance a row, made of the frames where `mask` `[batch, time]` is nonzero."""
        values, mask = jnp.asarray(values), jnp.asarray(mask)
        checks.equal("the shape of mask", mask.shape, values.shape[:2])
        return cls(values, (mask != 0).astype(jnp.int32), packed=False)

    @property
    def mask(self) -> Bool[Array, "batch time"]:
        """True on valid frames."""
        return self.segments != 0

    @property
    def lengths(self) -> Int[Array, " batch"]:
        """The number of valid frames in each row."""
        return self.mask.sum(axis=1)

    @property
    def starts(self) -> Bool[Array, "batch time"]:
        """True on the first frame of each utterance."""
        last_valid = self._last_flagged(self.mask)
        current = jnp.take_along_axis(self.segments, last_valid, axis=1)
        previous = jnp.pad(current, ((0, 0), (1, 0)))[:, :-1]
        return self.mask & (self.segments != previous)

    @property
    def restarts(self) -> Bool[Array, "batch time"]:
        """True on the first frame of each utterance that follows another in its row."""
        if not self.packed:
            return jnp.zeros_like(self.mask)
        starts = self.starts
        return starts & (jnp.cumsum(starts, axis=1) > 1)

    @property
    def positions(self) -> Int[Array, "batch time"]:
        """Each frame's index in its own utterance; 0 on padding."""
        seen = jnp.cumsum(self.mask, axis=1, dtype=jnp.int32)
        first = jax.lax.cummax(jnp.where(self.starts, seen, 0), axis=1) if self.packed else 1
        return jnp.where(self.mask, seen - first, 0)

    def cleaned(self) -> Shaped[Array, "batch time ..."]:
        """The values, with zeros on padding.

        Layers start from this. Multiplying by a mask, or cleaning only the output, would let a NaN
        in the padding reach the gradients.
        """
        return self._zero_padding(self.values)

    def with_values(self, values: Shaped[Array, "batch time ..."]) -> Self:
        """The same utterances with other values, zero on padding."""
        return type(self)(self._zero_padding(values), self.segments, self.packed)

    def map(self, function: Callable[[Array], Array]) -> Self:
        """Apply a function that treats each frame alone, such as an activation."""
        return self.with_values(function(self.cleaned()))

    def __add__(self, other: "Seq") -> Self:
        """The frame-wise sum, as in a residual connection."""
        self.check_aligned(other)
        return self.with_values(self.values + other.cleaned())

    def check_aligned(self, other: "Seq") -> None:
        """Refuse a `Seq` of other utterances. Of traced segments, only the shape is known."""
        checks.instance("the other operand", other, Seq)
        mine, theirs = self.segments, other.segments
        known = mine is not theirs and is_concrete(mine) and is_concrete(theirs)
        if mine.shape != theirs.shape or (known and not np.array_equal(mine, theirs)):
            raise ValueError("the two sequences must have the same segments")

    def utterance_sum(self, values: Shaped[Array, "batch time ..."]) -> Array:
        """Sum `values` over each utterance. The result broadcasts against its frames."""
        values = self._zero_padding(values)
        if not self.packed:
            return values.sum(axis=1, keepdims=True)

        def sum_row(row: Array, first_frames: Array) -> Array:
            return jnp.zeros_like(row).at[first_frames].add(row)[first_frames]

        return jax.vmap(sum_row)(values, self._last_flagged(self.starts))

    def unpacked(self, num_segments: int, max_length: int | None = None) -> Self:
        """One utterance a row: segment s of row b becomes row `b * num_segments + s - 1`.

        `max_length` defaults to the longest utterance or, if the segments are traced, to the whole
        row. A frame past either bound raises, or is left out if they are traced.
        """
        checks.count("num_segments", num_segments)
        (rows, longest), positions = self.segments.shape, self.positions
        if is_concrete(positions):
            longest = int(np.asarray(positions).max(initial=0)) + 1
            checks.at_least("num_segments", num_segments, np.asarray(self.segments).max(initial=0))
            checks.at_least("the bound on an utterance's length", max_length or longest, longest)
        length = longest if max_length is None else max_length
        checks.count("max_length", length, 0)
        column = jnp.where(self.mask, self.segments - 1, num_segments)

        def scatter(array: Array) -> Array:
            empty = jnp.zeros((rows, num_segments, length, *array.shape[2:]), array.dtype)
            filled = empty.at[jnp.arange(rows)[:, None], column, positions].set(array, mode="drop")
            return jax.lax.collapse(filled, 0, 2)

        return type(self)(scatter(self.cleaned()), scatter(self.mask.astype(jnp.int32)), False)

    def _last_flagged(self, flags: Bool[Array, "batch time"]) -> Int[Array, "batch time"]:
        """The index of the last flagged frame up to each frame, or 0 before the first."""
        return jax.lax.cummax(jnp.where(flags, jnp.arange(flags.shape[1]), 0), axis=1)

    def _zero_padding(self, values: Array) -> Array:
        values = jnp.asarray(values)
        mask = jnp.expand_dims(self.mask, range(2, values.ndim))
        return jnp.where(mask, values, jnp.zeros((), values.dtype))


def _check_segments(segments: np.ndarray, packed: bool) -> None:
    checks.at_least("segments", segments, 0)
    for index, row in enumerate(segments if segments.max(initial=0) > 1 else ()):
        numbers = row[row != 0]
        runs = numbers[np.diff(numbers, prepend=0) != 0]
        if len(runs) > len(set(runs.tolist())):
            raise ValueError(f"segments must not interleave, as those of row {index} do")
        if len(runs) > 1 and not packed:
            raise ValueError(f"packed must be true, since row {index} has several segments")
