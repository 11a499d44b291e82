"""Utterances of any length to batches of few shapes."""

from sonant.batching.buckets import bucket_for, choose_buckets
from sonant.batching.padding import map_padded, pad_rows
from sonant.batching.plan import PlannedBatch, plan_epoch
from sonant.batching.prefetch import group_by_size, prefetch

__all__ = [
    "PlannedBatch",
    "bucket_for",
    "choose_buckets",
    "group_by_size",
    "map_padded",
    "pad_rows",
    "plan_epoch",
    "prefetch",
]
