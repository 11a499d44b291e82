"""The two values that every layer takes: a sequence, and the noise of its utterances."""

from sonant.core.noise import Noise, hash_ids
from sonant.core.seq import Seq

__all__ = ["Noise", "Seq", "hash_ids"]
