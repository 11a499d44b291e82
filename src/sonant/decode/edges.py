"""Moving word edges to where the level of the audio fits the letters on either side.

A model with a frame each 80 ms and tokens of several letters tells an edge only roughly. But vowels
and sibilants are loud, and stops are quiet, so the levels tell more. A log-linear model scores each
place near the rough edge, and the edge moves to the median of that distribution.
"""

import functools
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

SHIFTS = np.arange(-25, 26) / 100
"""The seconds by which an edge may move."""

# Vowels, sibilants and sonorants, in the Latin, Cyrillic and Greek scripts. Other letters are a
# fourth class, and a pause is the fifth.
_CLASSES = ("aeiouyæøаеиоуыэюяієъαεηιουω", "szxßжзсцчшщζξσςψ", "lmnrwłлмнрλμνρ")
_OTHER, _PAUSE = 3, 4
# The level is averaged between these distances from a place, on each side of it.
_SPANS = np.array([0, 0.03, 0.08, 0.14])
_RANGE_DECIBELS = 45
_MOST_LETTERS, _AT_ONCE = 8, 512


class EdgeWeights(NamedTuple):
    """The weights of `edge_features`, as `benchmarks/voice_activity.py fit` prints them.

    Attributes:
        prior: Of the squared shift at a join and at a pause. Then of the shift: at a join, an end
            and a start; times the seconds and the letters of the last token before the edge, if
            any; and at a join, times the gap and the next word's letters.
        levels: For each measure of level: of the three averages before the edge, nearest first,
            for each class of letter there, and then of those after it.
    """

    prior: tuple[float, ...]
    levels: tuple[tuple[float, ...], ...]


class RoughWord(NamedTuple):
    """A word's rough edges, its last token's length, and the gap after that token, in seconds."""

    word: str
    start: float
    end: float
    last_seconds: float
    last_letters: int
    gap: float


def refine_edges(
    words: Sequence[RoughWord], levels: Sequence[np.ndarray], step: float, weights: EdgeWeights
) -> Float[np.ndarray, "words 2"]:
    """Each word's start and end, given the decibels every `step`. Words that met still do."""
    times = np.array([(word.start, word.end) for word in words]).reshape(-1, 2)
    levels, vector = levels[: len(weights.levels)], np.concatenate([weights.prior, *weights.levels])
    for first in range(0, len(words), _AT_ONCE):
        which = range(first, min(first + _AT_ONCE, len(words)))
        scores = edge_features(words, which, levels, step) @ vector
        mass = np.exp(scores - scores.max(axis=1, keepdims=True)).cumsum(axis=1)
        times[which] += SHIFTS[(mass > mass[:, -1:] / 2).argmax(axis=1)].reshape(-1, 2)
    return times


def edge_features(
    words: Sequence[RoughWord], which: range, levels: Sequence[np.ndarray], step: float
) -> Float[np.ndarray, "edges shifts features"]:
    """For the start and the end of some of the words, what speaks for each of the `SHIFTS`."""
    edges = []
    for n in which:
        word = words[n]
        joins_previous = n > 0 and words[n - 1].end == word.start
        joins_next = n + 1 < len(words) and word.end == words[n + 1].start
        edges.append((word.start, *_context(words[n - 1] if joins_previous else None, word)))
        edges.append((word.end, *_context(word, words[n + 1] if joins_next else None)))
    times, priors, left, right = map(np.array, zip(*edges, strict=True))
    tenths = 10 * SHIFTS[:, None]
    prior = priors[:, None] * np.where(np.arange(priors.shape[1]) < 2, -(tenths**2), tenths)
    contours = [_contour(each, times, (left, right), step) for each in levels]
    return np.concatenate([prior, *contours], axis=2)


def _contour(
    levels: np.ndarray, times: np.ndarray, classes: tuple[np.ndarray, np.ndarray], step: float
) -> Float[np.ndarray, "edges shifts features"]:
    """The average levels on each side of each place, in the columns of that side's class."""
    reach = round((SHIFTS[-1] + _SPANS[-1]) / step) + 1
    nearby = np.round(times / step).astype(int)[:, None] + np.arange(-reach, reach)
    nearby = levels[nearby.clip(0, len(levels) - 1)].astype(np.float64)
    nearby = (nearby - nearby.max(axis=1, keepdims=True)).clip(-_RANGE_DECIBELS) / 20
    totals, sides = np.pad(nearby.cumsum(axis=1), ((0, 0), (1, 0))), []
    for side, direction in zip(classes, (-1, 1), strict=True):
        bounds = reach + np.round((SHIFTS[:, None] + direction * _SPANS) / step).astype(int)
        means = np.diff(totals[:, bounds]) / np.diff(bounds)
        by_class = np.eye(_PAUSE + 1)[side][:, None, :, None] * means[:, :, None]
        sides.append(by_class.reshape(*means.shape[:2], -1))
    return np.concatenate(sides, axis=2)


def _context(left: RoughWord | None, right: RoughWord | None) -> tuple[list[float], int, int]:
    """The factors of `EdgeWeights.prior`, and the class on each side. None is a pause."""
    is_join = left is not None and right is not None
    prior: list[float] = [is_join, not is_join, is_join, right is None, left is None]
    prior += [10 * left.last_seconds, left.last_letters] if left else [0, 0]
    prior += (
        [10 * left.gap, min(len(_letters(right.word)), _MOST_LETTERS)] if left and right else [0, 0]
    )
    return prior, _class_of(left, -1), _class_of(right, 0)


def _class_of(word: RoughWord | None, index: int) -> int:
    if word is None:
        return _PAUSE
    letters = _letters(word.word) or "?"
    return next((n for n, each in enumerate(_CLASSES) if letters[index] in each), _OTHER)


@functools.lru_cache(1_024)
def _letters(word: str) -> str:
    """In lower case, without accents, and without the silent "e" that ends a longer word."""
    word = "".join(filter(str.isalnum, word.lower()))
    word = word.removesuffix("e") if len(word) > 3 else word
    return "".join(filter(str.isalnum, unicodedata.normalize("NFD", word)))
