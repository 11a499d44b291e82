"""Several utterances in each row."""

from collections.abc import Sequence

import numpy as np

from sonant.core import Seq


def plan_rows(rooms: Sequence[int], row_room: int, most: int) -> list[list[int]]:
    """Share items out between few rows, by first fit with the largest first.

    Args:
        rooms: What each item takes up.
        row_room: What a row holds, which is at least the largest item.
        most: The number of items that a row may have.
    """
    rows: list[list[int]] = []
    free: list[int] = []
    for item in np.argsort(-np.asarray(rooms), kind="stable").tolist():
        fits = (n for n, room in enumerate(free) if room >= rooms[item] and len(rows[n]) < most)
        row = next(fits, len(rows))
        if row == len(rows):
            rows.append([])
            free.append(row_room)
        rows[row].append(item)
        free[row] -= rooms[item]
    return rows


def room_for(length: int, gap: int, stride: int) -> int:
    """An utterance, the gap after it, and the way to the next multiple of `stride`."""
    return -(-(length + gap) // stride) * stride


def pack_rows(
    rows: Sequence[Sequence[np.ndarray]], length: int, gap: int, stride: int, like: np.ndarray
) -> Seq:
    """Lay arrays whose frames are as those of `like` along rows. It stays in host memory."""
    values = np.zeros((len(rows), length, *like.shape[1:]), like.dtype)
    segments = np.zeros((len(rows), length), np.int32)
    for row, arrays in enumerate(rows):
        start = 0
        for number, array in enumerate(arrays, 1):
            values[row, start : start + len(array)] = array
            segments[row, start : start + len(array)] = number
            start += room_for(len(array), gap, stride)
    return Seq(values, segments, packed=True)  # type: ignore[arg-type]
