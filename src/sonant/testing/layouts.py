"""Ways to lay the same utterances out in a batch."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sonant.core import Seq
from sonant.nn import Window


class Place(NamedTuple):
    """Where an utterance lies in a batch."""

    row: int
    segment: int
    start: int


class Layout(NamedTuple):
    """A batch, the utterance id of each of its segments, and the place of each utterance."""

    name: str
    x: Seq
    ids: np.ndarray
    places: dict[int, Place]


def alone(utterances: Sequence[np.ndarray], index: int) -> Layout:
    """One utterance with no padding: the reference."""
    return _lay_out("alone", utterances, {index: Place(0, 1, 0)}, (1, len(utterances[index])), 0)


def layouts(utterances: Sequence[np.ndarray], window: Window) -> Iterator[Layout]:
    """Each layout adds one hazard to those before it, so the first failure names its cause.

    The padded ones share a shape, and so a compilation.
    """
    count = len(utterances)
    shape = (count + 2, max(map(len, utterances)) + 2 * window.stride + 1)
    in_order = {index: Place(index, 1, 0) for index in range(count)}
    # Spare rows hold copies until the layout that tests empty ones.
    filled = in_order | {count + spare: Place(count + spare, 1, 0) for spare in range(2)}
    for name, fill in (("zeros", 0), ("junk", -1234.5), ("NaN", np.nan), ("inf", np.inf)):
        yield _lay_out(f"padding with {name}", utterances, filled, shape, fill)
    backwards = {index: Place(shape[0] - 1 - place.row, 1, 0) for index, place in filled.items()}
    yield _lay_out("order", utterances, backwards, shape, np.nan)
    shifted = {index: Place(index + 1, 1, 0) for index in range(count)}
    yield _lay_out("empty rows", utterances, shifted, shape, np.nan)
    yield _lay_out("a batch of empty rows", utterances, {}, shape, np.nan)
    yield _packed(utterances, window)


def _packed(utterances: Sequence[np.ndarray], window: Window) -> Layout:
    """All utterances in one row, as close as the layer allows, and one more after padding."""
    places, start = {}, 0
    for index, utterance in enumerate(utterances):
        places[index] = Place(0, index + 1, start)
        start += -(-(len(utterance) + window.gap) // window.stride) * window.stride
    places[len(utterances)] = Place(1, 1, window.stride)
    shape = (2, start + window.stride)
    return _lay_out("packing", utterances, places, shape, np.nan, packed=True)


def _lay_out(
    name: str,
    utterances: Sequence[np.ndarray],
    places: dict[int, Place],
    shape: tuple[int, int],
    fill: float,
    *,
    packed: bool = False,
) -> Layout:
    """A place numbered beyond the utterances holds another copy of one of them."""
    dtype = utterances[0].dtype
    if dtype.kind in "iub":  # Token ids cannot be NaN, but they can be out of range.
        fill = fill and np.iinfo(np.int32).max
    values = np.full((*shape, *utterances[0].shape[1:]), fill).astype(dtype)
    segments = np.zeros(shape, np.int32)
    ids = np.zeros((shape[0], len(utterances) if packed else 1), np.uint32)
    for number, (row, segment, start) in places.items():
        index = number % len(utterances)
        frames = slice(start, start + len(utterances[index]))
        values[row, frames], segments[row, frames] = utterances[index], segment
        ids[row, segment - 1] = index + 1
    return Layout(name, Seq(values, segments, packed), ids, places)  # type: ignore[arg-type]
