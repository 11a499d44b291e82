"""Which utterances make up each training batch."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Int


class PlannedBatch(NamedTuple):
    """Utterances, and the shape that they are padded to."""

    indices: Int[np.ndarray, " utterances"]
    rows: int
    length: int


def plan_epoch(
    lengths: Int[np.ndarray, " utterances"],
    rungs: list[int],
    batch_length: int,
    rng: np.random.Generator,
) -> list[PlannedBatch]:
    """Every utterance once, in shuffled batches of about `batch_length` frames, padding included.

    The plan depends on its arguments alone, never on the devices.
    """
    order = rng.permutation(len(lengths))
    buckets = np.searchsorted(rungs, lengths[order])
    batches, waiting = [], order[:0]
    for bucket, length in enumerate(rungs):
        rows = _rows_for(min(batch_length / length, len(lengths) + 0.5))
        waiting = np.concatenate([waiting, order[buckets == bucket]])
        # What does not fill a batch moves up a bucket, so that an epoch has one partial batch.
        end = len(waiting) if length == rungs[-1] else len(waiting) // rows * rows
        batches += [
            PlannedBatch(waiting[at : at + rows], rows, length) for at in range(0, end, rows)
        ]
        waiting = waiting[end:]
    return [batches[index] for index in rng.permutation(len(batches))]


def _rows_for(wanted: float) -> int:
    """An even number where possible, since the rows are shared out between devices."""
    return 1 if wanted < 1.75 else 2 * round(wanted / 2)
