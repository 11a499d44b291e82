"""Moving word edges to where the level of the audio fits the letters on either side.

A model with a frame each 80 ms and tokens of several letters tells an edge only roughly. But vowels
and sibilants are loud, and stops are quiet, so the levels tell more. A log-linear model scores each
place near the rough edge. Neighbouring edges are linked by the lengths that words can have, and
each moves to its median under the forward-backward algorithm.
"""

import functools
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

SHIFTS = np.arange(-35, 36) / 100
"""The seconds by which an edge may move."""
_CHANGES = np.arange(1 - len(SHIFTS), len(SHIFTS)) / 100
# Tokens run early or late for several words in a row, so an edge's shift is near its neighbour's.
_DRIFT_SECONDS = 0.25
_LETTER_SECONDS = 0.06
# Within this time of its edge, a word comes this near its peak. Other edges are this likely.
_FADE_SECONDS, _SILENCE_DECIBELS, _IN_SILENCE = 0.12, 25, 0.02

# Vowels, sibilants and sonorants, in the Latin, Cyrillic and Greek scripts. Other letters are a
# fourth class, and a pause is the fifth.
_CLASSES = ("aeiouyæøаеиоуыэюяієъαεηιουω", "szxßжзсцчшщζξσςψ", "lmnrwłлмнрλμνρ")
_OTHER, _PAUSE = 3, 4
# The level is averaged between these distances from a place, on each side of it.
_SPANS = np.array([0, 0.03, 0.08, 0.14])
_RANGE_DECIBELS = 45
_MOST_LETTERS, _AT_ONCE = 8, 512


class EdgeWeights(NamedTuple):
    """The weights of `edge_features`, as `benchmarks/voice_activity.py --fit` prints them.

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
    times = np.array([(word.start, word.end) for word in words]).ravel()
    levels, vector = (
        levels[: len(weights.levels)],
        np.concatenate([weights.prior, *weights.levels], dtype=np.float32),
    )
    batches = (range(len(words))[n : n + _AT_ONCE] for n in range(0, len(words), _AT_ONCE))
    scores = np.concatenate([edge_features(words, n, levels, step) @ vector for n in batches])
    likelihoods = np.exp(scores - scores.max(axis=1, keepdims=True), dtype=np.float64)
    lengths = np.diff(times)
    joins = 1 + 2 * np.flatnonzero(lengths[1::2] == 0)
    likelihoods[joins + 1] = 1  # A join is two edges, and its evidence counts once.
    beside_pauses = np.setdiff1d(range(len(times)), [joins, joins + 1])
    for n in beside_pauses:
        likelihoods[n, _is_in_silence(times[n], levels[0], step, is_end=bool(n % 2))] *= _IN_SILENCE
    links = _links(words, lengths)
    links[joins] = _CHANGES == 0
    before = _forward(likelihoods, links)
    after = _forward(likelihoods[::-1], links[::-1, ::-1])[::-1]
    mass = (before * likelihoods * after).cumsum(axis=1)
    times += SHIFTS[(mass > mass[:, -1:] / 2).argmax(axis=1)]
    times[joins + 1] = times[joins]
    # A first token may be further ahead of its sound than one shift reaches.
    is_later, loudest = SHIFTS >= 0, np.max(levels, axis=0)
    for n in beside_pauses[beside_pauses % 2 == 0]:
        is_silent = _is_in_silence(times[n], loudest, step, is_end=False)
        times[n] += SHIFTS[is_later][is_silent[is_later].argmin()]
    return times.reshape(-1, 2)


def _is_in_silence(
    time: float, levels: np.ndarray, step: float, *, is_end: bool
) -> Bool[np.ndarray, " shifts"]:
    """The shifts of an edge beside a pause that leave silence just inside its word."""
    inwards = np.arange(round(_FADE_SECONDS / step)) * (-1 if is_end else 1)
    places = np.round((time + SHIFTS[:, None]) / step).astype(int) + inwards
    peaks = levels[places.clip(0, len(levels) - 1)].max(axis=1)
    return peaks < peaks.max() - _SILENCE_DECIBELS


def _links(
    words: Sequence[RoughWord], lengths: Float[np.ndarray, " edges-1"]
) -> Float[np.ndarray, "edges-1 changes"]:
    """How likely each of the `_CHANGES` is in the length of each word, and of each pause."""
    lengths = lengths[:, None] + _CHANGES
    costs = np.tile(np.abs(_CHANGES) / _DRIFT_SECONDS, (len(lengths), 1))
    costs[1::2] /= 2
    for n, word in enumerate(words):
        if (letters := _letters(word.word)).isalpha():  # A number's digits do not tell its length.
            ratios = lengths[2 * n].clip(0.01) / (_LETTER_SECONDS * (len(letters) + 0.5))
            costs[2 * n] += np.log(ratios) ** 2
    return np.exp(-costs) * (lengths > -1e-6) + 1e-12


def _forward(likelihoods: np.ndarray, links: np.ndarray) -> Float[np.ndarray, "edges shifts"]:
    """For each edge, the distribution of its shift given those before it."""
    beliefs = np.ones_like(likelihoods)
    for n, link in enumerate(links):
        belief = np.convolve(beliefs[n] * likelihoods[n], link, "valid")
        beliefs[n + 1] = belief / belief.sum()
    return beliefs


def edge_features(
    words: Sequence[RoughWord], which: Iterable[int], levels: Sequence[np.ndarray], step: float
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
    return np.concatenate([prior, *contours], axis=2, dtype=np.float32)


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
        means = (np.diff(totals[:, bounds]) / np.diff(bounds)).astype(np.float32)
        by_class = np.eye(_PAUSE + 1, dtype=np.float32)[side][:, None, :, None] * means[:, :, None]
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
