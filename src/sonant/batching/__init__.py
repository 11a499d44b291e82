"""Utterances of any length to batches of few shapes."""

from sonant.batching.buckets import bucket_for
from sonant.batching.padding import map_padded, pad_rows

__all__ = ["bucket_for", "map_padded", "pad_rows"]
