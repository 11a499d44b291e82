"""Spikes to words."""

import math
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np

from sonant.decode.edges import Timeline, word_times
from sonant.decode.spikes import Spikes
from sonant.records import Word
from sonant.text import Vocabulary


class Span(NamedTuple):
    """A word, from the first frame of its first token to the end of its last."""

    word: str
    start: int
    end: int
    confidence: float


def confidence_of(peaks: list[float]) -> float:
    """The geometric mean of the tokens' peak probabilities, or 0 if there are none."""
    return round(math.exp(min(sum(peaks) / len(peaks), 0)), 4) if peaks else 0.0


def spans_of(spikes: Spikes, vocabulary: Vocabulary) -> Iterator[Span]:
    """The words that the spikes spell."""
    characters = (
        (character, start, end, peak)
        for token, start, end, peak in _rows(spikes)
        for character in vocabulary.spell(token)
    )
    for is_space, group in groupby(characters, lambda item: item[0].isspace()):
        if not is_space:
            letters, starts, ends, peaks = zip(*group, strict=True)
            yield Span("".join(letters), starts[0], ends[-1], confidence_of(list(peaks)))


def timed_words(spikes: Spikes, vocabulary: Vocabulary, timeline: Timeline) -> tuple[Word, ...]:
    """The words that the spikes spell, with their edges corrected."""
    spans = list(spans_of(spikes, vocabulary))
    times = word_times(np.array([(span.start, span.end) for span in spans]), timeline)
    return tuple(
        Word(span.word, start, end, span.confidence)
        for span, (start, end) in zip(spans, times, strict=True)
    )


def _rows(spikes: Spikes) -> Iterator[tuple[int, int, int, float]]:
    return zip(*(each.tolist() for each in spikes), strict=True)
