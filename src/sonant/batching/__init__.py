"""Utterances of any length to batches of few shapes."""

from sonant.batching.buckets import bucket_for
from sonant.batching.padding import map_padded, pad_rows
from sonant.batching.prefetch import group_by_size, prefetch

__all__ = ["bucket_for", "group_by_size", "map_padded", "pad_rows", "prefetch"]
