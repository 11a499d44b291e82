"""Ways to lay the same utterances out in a batch.

Each adds one difficulty to those before it, so the first failure names its cause.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sonant.core import Seq
from sonant.nn import Window

Utterances = Sequence[np.ndarray]

# In multiples of the layer's own chunk or stride. Each row starts one further along this list, so
# the first rows meet an empty chunk early.
_CHUNK_SIZES = (1, 0, 1, 0, 3, 2)


class Place(NamedTuple):
    """Where an utterance lies in a batch."""

    row: int
    segment: int
    frames: np.ndarray


class Layout(NamedTuple):
    """A batch, the utterance id of each of its segments, and the place of each utterance.

    Attributes:
        devices: The number that share its rows, if it is sharded.
        chunk_size: If it is streamed, the width of each chunk. Its padding lies between its frames.
        others: The layer's further inputs, with each utterance in the same row and segment.
    """

    name: str
    x: Seq
    ids: np.ndarray
    places: dict[int, Place]
    devices: int | None = None
    chunk_size: int | None = None
    others: tuple[Seq, ...] = ()


def together(*by_input: Sequence[Layout]) -> list[Layout]:
    """The layouts of a layer's several inputs, from the same layouts of each."""
    return [
        first._replace(others=tuple(each.x for each in rest))
        for first, *rest in zip(*by_input, strict=True)
    ]


def alone(utterances: Utterances) -> list[Layout]:
    """Each utterance with no padding: the reference."""
    return [
        _make_layout("alone", utterances, {index: _at_row_start(each, 0)}, (1, len(each)), 0)
        for index, each in enumerate(utterances)
    ]


def tight(utterances: Utterances) -> Layout:
    """The reference for a layer that pools its batch."""
    shape = (len(utterances), max(map(len, utterances)))
    return _make_layout("tight", utterances, _in_rows(utterances, range(len(utterances))), shape, 0)


def padded(utterances: Utterances, window: Window) -> Iterator[Layout]:
    """These share a shape, and so a compilation."""
    rows, shape = range(len(utterances)), (len(utterances), _padded_length(utterances, window))
    places = _in_rows(utterances, rows)
    for name, fill in (("zeros", 0), ("junk", -1234.5), ("NaN", np.nan), ("inf", np.inf)):
        yield _make_layout(f"padding with {name}", utterances, places, shape, fill)
    yield _make_layout("order", utterances, _in_rows(utterances, rows[::-1]), shape)
    yield _make_layout("a batch of empty rows", utterances, {}, shape)


def with_holes(utterances: Utterances) -> Layout:
    """Padding before each utterance, and after every second frame."""
    places = {
        row: Place(row, 1, 1 + np.arange(len(utterance)) * 3 // 2)
        for row, utterance in enumerate(utterances)
    }
    shape = (len(utterances), 2 * max(map(len, utterances)))
    return _make_layout("holes in the mask", utterances, places, shape)


def sharded(utterances: Utterances, window: Window, counts: Sequence[int]) -> Iterator[Layout]:
    """Utterances spread among empty rows, so that shards are uneven and some are all padding."""
    multiple = math.lcm(*counts)
    shape = (multiple * (len(utterances) // multiple + 1), _padded_length(utterances, window))
    rows = np.linspace(1, shape[0] - 1, len(utterances)).round().astype(int).tolist()
    layout = _make_layout("empty rows", utterances, _in_rows(utterances, rows), shape)
    yield layout._replace(devices=1 if 1 in counts else None)
    for count in sorted(set(counts) - {1}):
        yield layout._replace(name=f"sharding over {count} devices", devices=count)


def packed(utterances: Utterances, window: Window) -> Layout:
    """All utterances in one row, after some padding, and as close as the layer allows."""
    places, start = {}, window.stride
    for index, utterance in enumerate(utterances):
        places[index] = Place(1, index + 1, start + np.arange(len(utterance)))
        start += -(-(len(utterance) + window.gap) // window.stride) * window.stride
    return _make_layout("packing", utterances, places, (2, start + 1), packed=True)


def streamed(utterances: Utterances, unit: int) -> Layout:
    """Chunks of one width, each holding another number of frames in each row, or none."""
    chunk_size, places = max(_CHUNK_SIZES) * unit, {}
    for row, utterance in enumerate(utterances):
        sizes = itertools.islice(itertools.cycle(_CHUNK_SIZES), row, None)
        frames = (
            number * chunk_size + frame
            for number, size in enumerate(sizes)
            for frame in range(size * unit)
        )
        places[row] = Place(row, 1, np.fromiter(frames, int, len(utterance)))
    num_chunks = max(place.frames[-1] for place in places.values()) // chunk_size + 1
    shape = (len(utterances), num_chunks * chunk_size)
    return _make_layout("streaming", utterances, places, shape)._replace(chunk_size=chunk_size)


def _padded_length(utterances: Utterances, window: Window) -> int:
    return max(map(len, utterances)) + 2 * window.stride + 1


def _at_row_start(utterance: np.ndarray, row: int) -> Place:
    return Place(row, 1, np.arange(len(utterance)))


def _in_rows(utterances: Utterances, rows: Sequence[int]) -> dict[int, Place]:
    return dict(enumerate(map(_at_row_start, utterances, rows)))


def _make_layout(
    name: str,
    utterances: Utterances,
    places: dict[int, Place],
    shape: tuple[int, int],
    fill: float = np.nan,
    *,
    packed: bool = False,
) -> Layout:
    dtype = utterances[0].dtype
    if dtype.kind in "iub":  # Token ids cannot be NaN, but they can be out of range.
        fill = fill and np.iinfo(np.int32).max
    values = np.full((*shape, *utterances[0].shape[1:]), fill).astype(dtype)
    segments = np.zeros(shape, np.int32)
    ids = np.zeros((shape[0], len(utterances) if packed else 1), np.uint32)
    for index, (row, segment, frames) in places.items():
        values[row, frames], segments[row, frames] = utterances[index], segment
        ids[row, segment - 1] = index + 1
    return Layout(name, Seq(values, segments, packed), ids, places)  # type: ignore[arg-type]
