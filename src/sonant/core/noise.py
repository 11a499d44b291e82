"""Randomness that belongs to the utterance.

Every draw is a hash of (seed, step, utterance id, site, position), so it depends on no array's
shape, and an utterance gets the same dropout and masks wherever it lies in whichever batch. The
hash is a 32-bit integer mixer: two multiplications a draw, where Threefry takes twenty rounds.
"""

import dataclasses
import math
import zlib
from collections.abc import Iterable
from typing import Self, TypeGuard

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, UInt32

from sonant import checks
from sonant.core.arrays import AxisName, as_array, is_concrete
from sonant.core.seq import Seq


def hash_ids(ids: Iterable[str]) -> UInt32[np.ndarray, " utterances"]:
    """Turn utterance ids into the integers that `Noise.create` takes."""
    return np.array([zlib.crc32(name.encode()) for name in ids], np.uint32)


class Noise(eqx.Module):
    """The random state of a batch: one key for each utterance.

    A layer that is given a `Noise` is training, and one that is given None is not. It hands each
    of its parts another site, with `Noise.at`.
    """

    keys: UInt32[Array, "batch segments"]
    step: Int[Array, ""]
    frames_before: Int[Array, " batch"] | None = None
    axis_name: AxisName | None = eqx.field(static=True, default=None)

    @classmethod
    def create(
        cls, seed: ArrayLike, step: ArrayLike, ids: ArrayLike, *, axis_name: AxisName | None = None
    ) -> Self:
        """The noise of one step.

        Args:
            seed: The run's seed.
            step: The optimiser step.
            ids: One integer for each utterance, as from `hash_ids`: `[batch]`, or, for packed
                rows, `[batch, segments]` with segment 1 in column 0.
            axis_name: The `shard_map` axis that splits the rows of the batch, if one does. Layers
                whose training pools the batch, such as batch norm, then pool across it.
        """
        keys, seed, step = _uint32("ids", ids), _uint32("seed", seed), _uint32("step", step)
        checks.member("the rank of ids", keys.ndim, (1, 2))
        checks.equal("the shapes of seed and step", (seed.shape, step.shape), ((), ()))
        base = _fold_in(_fold_in(jnp.uint32(0), seed), step)
        return cls(_fold_in(base, keys[:, None] if keys.ndim == 1 else keys), step, None, axis_name)

    @staticmethod
    def at(noise: "Noise | None", site: str | ArrayLike) -> "Noise | None":
        """`noise.site(site)`, where None stays None."""
        return noise.site(site) if is_training(noise) else None

    def site(self, site: str | ArrayLike) -> Self:
        """Independent noise for a named or numbered part of a layer."""
        number = np.uint32(zlib.crc32(site.encode())) if isinstance(site, str) else site
        return dataclasses.replace(self, keys=_fold_in(self.keys, number))

    def after(self, frames: Int[ArrayLike, " batch"]) -> Self:
        """The noise for the next chunk of a stream, whose rows have each had `frames` frames."""
        frames = jnp.asarray(frames)
        checks.equal("the shape of frames", frames.shape, self.keys.shape[:1])
        return dataclasses.replace(self, frames_before=frames)

    def by_utterance(self, num_segments: int) -> Self:
        """The noise for the rows that `Seq.unpacked` gives."""
        keys = jnp.pad(self.keys, [(0, 0), (0, max(0, num_segments - self.keys.shape[1]))])
        return dataclasses.replace(self, keys=keys[:, :num_segments].reshape(-1, 1))

    def per_segment(self, count: int) -> Float[Array, "batch segments count"]:
        """Uniform draws in (0, 1) for each id. A larger `count` adds draws, and changes none."""
        return _uniform(_split(self.keys, (count,)))

    def per_utterance(self, x: Seq, *shape: int) -> Float[Array, "batch #time *shape"]:
        """Uniform draws in (0, 1) that all frames of an utterance share."""
        return _uniform(_split(self._keys_of(x), shape))

    def per_frame(self, x: Seq, *shape: int) -> Float[Array, "batch time *shape"]:
        """Uniform draws in (0, 1) for each frame."""
        return _uniform(_split(_fold_in(self._keys_of(x), self._positions(x)), shape))

    def per_pair(self, x: Seq, heads: int) -> Float[Array, "batch heads time time"]:
        """Uniform draws in (0, 1) for each pair of frames, as attention needs."""
        positions = self._positions(x)
        queries = _split(_fold_in(self._keys_of(x), positions), (heads,)).swapaxes(1, 2)
        return _uniform(_fold_in(queries[..., None], positions[:, None, None, :]))

    def columns(self, x: Seq) -> Int[Array, "batch time"]:
        """For each frame of `x`, the column of `keys` that belongs to its utterance."""
        rows, columns = self.keys.shape
        checks.equal("the rows of noise", rows, len(x.segments), other_name="the rows of x")
        if not x.packed:
            return jnp.zeros_like(x.segments)
        if is_concrete(x.segments):
            highest = np.asarray(x.segments).max(initial=0)
            checks.at_least("the ids in a row of noise", columns, highest, other_name="segments")
        return jnp.clip(x.segments - 1, 0, columns - 1)

    def flag_missing_ids(self, x: Seq) -> Seq:
        """`x`, with NaN in each utterance that has no id and so would share another's draws."""
        if not x.packed:
            return x
        has_no_id = jnp.expand_dims(self.columns(x) < x.segments - 1, range(2, x.values.ndim))
        return x.with_values(jnp.where(has_no_id, jnp.nan, x.values))

    def _keys_of(self, x: Seq) -> UInt32[Array, "batch #time"]:
        columns = self.columns(x)
        return jnp.take_along_axis(self.keys, columns, axis=1) if x.packed else self.keys[:, :1]

    def _positions(self, x: Seq) -> Int[Array, "batch time"]:
        if self.frames_before is None:
            return x.positions
        continues = jnp.cumsum(x.restarts, axis=1) == 0
        return x.positions + jnp.where(continues, self.frames_before[:, None], 0)


def is_training(noise: Noise | None) -> TypeGuard[Noise]:
    """Whether a layer was given a `Noise`. Anything else but None is refused."""
    if noise is not None:
        checks.instance("noise", noise, Noise)
    return noise is not None


def _uint32(name: str, numbers: ArrayLike) -> UInt32[Array, "..."]:
    """Integers as 32 bits. NumPy converts those that it can, since JAX refuses 2**31 and above."""
    array = as_array(numbers)
    if array.size and not jnp.issubdtype(array.dtype, jnp.integer):
        raise ValueError(f"{name} must be integers, not {array.dtype}; hash_ids turns names to ids")
    return jnp.asarray(array.astype(np.uint32))


def _fold_in(key: Array, number: ArrayLike) -> Array:
    """Mix a number into a key: a Weyl step, then MurmurHash3's finaliser."""
    bits = key + (jnp.asarray(number).astype(jnp.uint32) + 1) * np.uint32(0x9E3779B9)
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)


def _split(keys: Array, shape: tuple[int, ...]) -> Array:
    """An array of `shape` independent keys for each key."""
    # Inverted, so that draw number n is not the key of site number n.
    numbers = jnp.arange(math.prod(shape)).reshape((1,) * keys.ndim + (-1,))
    return _fold_in(~keys[..., None], numbers).reshape(*keys.shape, *shape)


def _uniform(bits: Array) -> Array:
    """The centres of 2**23 equal cells, which float32 holds exactly: never 0 and never 1."""
    return ((bits >> 9).astype(jnp.int32).astype(jnp.float32) + 0.5) * 2.0**-23
