"""Utterances of any length to batches of few shapes."""

from sonant.batching.ladder import choose_rungs, rung_for
from sonant.batching.padding import map_padded, pad_rows
from sonant.batching.plan import PlannedBatch, plan_epoch
from sonant.batching.prefetch import chunks, prefetch

__all__ = [
    "PlannedBatch",
    "choose_rungs",
    "chunks",
    "map_padded",
    "pad_rows",
    "plan_epoch",
    "prefetch",
    "rung_for",
]
