"""Randomness that belongs to the utterance.

Every draw is a hash of (seed, step, utterance id, site, position), so it depends on no array's
shape, and an utterance gets the same dropout and masks wherever it lies in whichever batch. The
hash is a 32-bit integer mixer: two multiplications a draw, where Threefry takes twenty rounds.
"""

import math
import zlib
from collections.abc import Iterable
from typing import Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, UInt32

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

    @classmethod
    def create(cls, seed: ArrayLike, step: ArrayLike, ids: ArrayLike) -> Self:
        """The noise of one step.

        Args:
            seed: The run's seed.
            step: The optimiser step.
            ids: One integer for each utterance, as from `hash_ids`: `[batch]`, or, for packed
                rows, `[batch, segments]` with segment 1 in column 0.
        """
        keys = jnp.asarray(ids).astype(jnp.uint32)
        if keys.ndim not in (1, 2):
            raise ValueError(f"ids must be [batch] or [batch, segments], got shape {keys.shape}")
        base = _fold(_fold(jnp.uint32(0), seed), step)
        return cls(_fold(base, keys[:, None] if keys.ndim == 1 else keys))

    @staticmethod
    def at(noise: "Noise | None", site: str | ArrayLike) -> "Noise | None":
        """Independent noise for a named or numbered part of a layer. None stays None."""
        if noise is None:
            return None
        number = np.uint32(zlib.crc32(site.encode())) if isinstance(site, str) else site
        return Noise(_fold(noise.keys, number))

    def per_utterance(self, x: Seq, *shape: int) -> Float[Array, "batch #time *shape"]:
        """Uniform draws in (0, 1) that all frames of an utterance share."""
        return _uniform(_spread(self._keys_of(x), shape))

    def per_frame(self, x: Seq, *shape: int) -> Float[Array, "batch time *shape"]:
        """Uniform draws in (0, 1) for each frame."""
        return _uniform(_spread(_fold(self._keys_of(x), x.positions), shape))

    def per_pair(self, x: Seq, heads: int) -> Float[Array, "batch heads time time"]:
        """Uniform draws in (0, 1) for each pair of frames, as attention needs."""
        queries = _spread(_fold(self._keys_of(x), x.positions), (heads,)).swapaxes(1, 2)
        return _uniform(_fold(queries[..., None], x.positions[:, None, None, :]))

    def _keys_of(self, x: Seq) -> UInt32[Array, "batch #time"]:
        if self.keys.shape[0] != x.segments.shape[0]:
            raise ValueError(
                f"noise has ids for {self.keys.shape[0]} rows, but x has {x.segments.shape[0]}"
            )
        if not x.packed:
            return self.keys[:, :1]
        return jnp.take_along_axis(self.keys, jnp.maximum(x.segments - 1, 0), axis=1, mode="clip")


def _fold(key: Array, number: ArrayLike) -> Array:
    """Mix a number into a key: a Weyl step, then MurmurHash3's finaliser."""
    bits = key + (jnp.asarray(number).astype(jnp.uint32) + 1) * np.uint32(0x9E3779B9)
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)


def _spread(keys: Array, shape: tuple[int, ...]) -> Array:
    """An array of `shape` independent keys for each key."""
    # Inverted, so that draw number n is not the key of site number n.
    bits = _fold(~keys[..., None], jnp.arange(math.prod(shape)).reshape((1,) * keys.ndim + (-1,)))
    return bits.reshape(*keys.shape, *shape)


def _uniform(bits: Array) -> Array:
    """The centres of 2**23 equal cells, which float32 holds exactly: never 0 and never 1."""
    return ((bits >> 9).astype(jnp.int32).astype(jnp.float32) + 0.5) * 2.0**-23
