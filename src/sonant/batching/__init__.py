"""Utterances of any length to batches of few shapes."""

from sonant.batching.buckets import PlannedBatch, bucket_for, choose_buckets, plan_epoch
from sonant.batching.padding import map_padded, pack_rows, packed_length, pad_rows, plan_rows
from sonant.batching.prefetch import group_by_size, prefetch

__all__ = [
    "PlannedBatch",
    "bucket_for",
    "choose_buckets",
    "group_by_size",
    "map_padded",
    "pack_rows",
    "packed_length",
    "pad_rows",
    "plan_epoch",
    "plan_rows",
    "prefetch",
]
