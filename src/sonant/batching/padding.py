"""NumPy arrays into batches: padded, with one utterance a row, or packed, with several."""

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
        layer: Sees a full batch or a single row for each length bucket, and no other shape.
        arrays: Time is their first axis.
        batch_length: The size of a full batch, padding included.
        shortest: The length of the first bucket.
        per_octave: The number of buckets for each doubling of length.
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


def plan_rows(sizes: Sequence[int], *, capacity: int, most: int) -> list[list[int]]:
    """Share items out between few rows, by first fit with the largest first.

    Args:
        sizes: What each item takes up.
        capacity: What a row holds, which is at least the largest item.
        most: The number of items that a row may have.
    """
    rows: list[list[int]] = []
    free: list[int] = []
    for item in np.argsort(-np.asarray(sizes), kind="stable").tolist():
        fits = (n for n, room in enumerate(free) if room >= sizes[item] and len(rows[n]) < most)
        row = next(fits, len(rows))
        if row == len(rows):
            rows.append([])
            free.append(capacity)
        rows[row].append(item)
        free[row] -= sizes[item]
    return rows


def packed_length(length: int, *, gap: int, stride: int) -> int:
    """An utterance and the gap after it, rounded up to a multiple of `stride`."""
    return -(-(length + gap) // stride) * stride


def pack_rows(
    rows: Sequence[Sequence[np.ndarray]], length: int, *, gap: int, stride: int, like: np.ndarray
) -> Seq:
    """Several arrays a row, with frames shaped like those of `like`. It stays in host memory."""
    values = np.zeros((len(rows), length, *like.shape[1:]), like.dtype)
    segments = np.zeros((len(rows), length), np.int32)
    for row, arrays in enumerate(rows):
        start = 0
        for number, array in enumerate(arrays, 1):
            values[row, start : start + len(array)] = array
            segments[row, start : start + len(array)] = number
            start += packed_length(len(array), gap=gap, stride=stride)
    return Seq(values, segments, packed=True)  # type: ignore[arg-type]
