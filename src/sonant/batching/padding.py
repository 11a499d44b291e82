"""NumPy arrays into padded batches, and back."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from sonant.batching.buckets import bucket_for
from sonant.core import Seq


def pad_rows(arrays: Sequence[np.ndarray], rows: int, length: int) -> Seq:
    """One array a row, in a batch of the given shape. It stays in host memory."""
    values = np.zeros((rows, length, *arrays[0].shape[1:]), arrays[0].dtype)
    segments = np.zeros((rows, length), np.int32)
    for row, array in enumerate(arrays):
        values[row, : len(array)] = array
        segments[row, : len(array)] = 1
    return Seq(values, segments, packed=False)  # type: ignore[arg-type]


def map_padded(
    layer: Callable[[Seq], Seq],
    arrays: Sequence[np.ndarray],
    *,
    batch_length: int,
    shortest: int,
    per_octave: int,
    fill_batches: bool = False,
) -> list[np.ndarray]:
    """Run a compiled layer on each array, in batches of about `batch_length` frames.

    Args:
        layer: Sees a full batch or a single row for each rung of the ladder, and no other shape.
        arrays: Time is their first axis.
        batch_length: The size of a full batch, padding included.
        shortest: The first rung of the ladder.
        per_octave: The number of rungs for each doubling of length.
        fill_batches: Fill a partial batch with empty rows, even where that wastes more than a
            quarter of it. For layers that cost less to run than to compile.
    """
    buckets = defaultdict(list)
    for index, array in enumerate(arrays):
        buckets[bucket_for(len(array), shortest, per_octave)].append(index)
    outputs: dict[int, np.ndarray] = {}
    for length, waiting in sorted(buckets.items(), reverse=True):
        rows = max(1, batch_length // length)
        while waiting:
            if len(waiting) < 0.75 * rows and not fill_batches:
                rows = 1
            batch, waiting = waiting[:rows], waiting[rows:]
            result = layer(pad_rows([arrays[index] for index in batch], rows, length))
            values, valid = np.asarray(result.values), np.asarray(result.segments) != 0
            outputs |= {index: values[row, valid[row]] for row, index in enumerate(batch)}
    return [outputs[index] for index in range(len(arrays))]
