"""The values that layers and losses pass around: sequences, their noise, and undivided means."""

from sonant.core.noise import Noise, hash_ids
from sonant.core.ratio import Ratio, WeightedSum
from sonant.core.seq import Seq

__all__ = ["Noise", "Ratio", "Seq", "WeightedSum", "hash_ids"]
