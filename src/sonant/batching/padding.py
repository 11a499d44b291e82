"""NumPy arrays into batches: padded, with one utterance a row, or packed, with several."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from sonant.batching.buckets import bucket_for
from sonant.core import Seq


def fill_rows(
    rows: Sequence[Sequence[np.ndarray]],
    length: int,
    *,
    like: np.ndarray,
    packed: bool = False,
    gap: int = 0,
    stride: int = 1,
) -> Seq:
    """A batch in host memory, with frames like those of `like`. Unpacked rows hold one array."""
    values = np.zeros((len(rows), length, *like.shape[1:]), like.dtype)
    segments = np.zeros((len(rows), length), np.int32)
    for row, arrays in enumerate(rows):
        start = 0
        for number, array in enumerate(arrays, 1):
            values[row, start : start + len(array)] = array
            segments[row, start : start + len(array)] = number
            start += packed_length(len(array), gap=gap, stride=stride)
    return Seq(values, segments, packed=packed)  # type: ignore[arg-type]


def pad_rows(arrays: Sequence[np.ndarray], rows: int, length: int) -> Seq:
    """One array a row, in a batch of the given shape. It stays in host memory."""
    unused: list[list[np.ndarray]] = [[]] * (rows - len(arrays))
    return fill_rows([[array] for array in arrays] + unused, length, like=arrays[0])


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
        batch_length: It includes padding.
        shortest: With `per_octave`, gives the buckets of `bucket_for`.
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


def map_packed(
    layer: Callable[[Seq], Seq],
    arrays: Sequence[np.ndarray],
    *,
    row_length: int,
    gap: int,
    shortest: int,
    per_octave: int,
) -> list[np.ndarray]:
    """Run a compiled layer of stride 1 on each array, packed `gap` apart in one row at a time.

    A row has up to `row_length` frames, unless it is one longer array, and is padded to a bucket.
    """
    sizes = [min(len(array), row_length) + gap for array in arrays]
    outputs: dict[int, np.ndarray] = {}
    for row in plan_rows(sizes, capacity=row_length + gap, most=len(arrays)):
        chosen = [arrays[index] for index in row]
        length = bucket_for(sum(len(each) + gap for each in chosen) - gap, shortest, per_octave)
        result = layer(fill_rows([chosen], length, like=chosen[0], packed=True, gap=gap))
        values, segments = np.asarray(result.values)[0], np.asarray(result.segments)[0]
        outputs |= {index: values[segments == number] for number, index in enumerate(row, 1)}
    return [outputs[index] for index in range(len(arrays))]


def plan_rows(sizes: Sequence[int], *, capacity: int, most: int) -> list[list[int]]:
    """Share items out between few rows by first fit, with the largest first.

    A row takes up to `most` items, and its `capacity` must be at least the largest size.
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
