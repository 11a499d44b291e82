"""The sentence-sized parts of an alignment that are fit to train on."""

import unicodedata
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from sonant.decode.align.transcript import is_read_as_a_word, sentence_breaks
from sonant.records import AlignedWord, Alignment

LONGEST_SECONDS, SHORTEST_SECONDS = 15.0, 1.0
# A full stop with no pause is an abbreviation's, and a line end with none is a wrapped line's.
_PAUSE_AT_BREAK, _PAUSE_ANYWHERE = 0.1, 1.0
_PADDING_SECONDS = 0.2
# A hard name that is read correctly stays above this. A wrong or foreign word does not.
_LEAST_CONFIDENCE = 0.01


class Sentence(NamedTuple):
    start: float
    end: float
    words: tuple[AlignedWord, ...]


def clean_sentences(alignment: Alignment) -> Iterator[Sentence]:
    """Those with no unspoken, unlikely or guessed word, and no untranscribed speech."""
    words = alignment.words
    starts, ends = np.array([(word.start, word.end) for word in words]).T
    pauses = np.r_[np.inf, starts[1:] - ends[:-1], np.inf]
    unspoken = np.array([word.status == "unspoken" for word in words])
    breaks = sentence_breaks(alignment.text)
    # Before word n: untranscribed speech, and any kind of trouble.
    speech = np.isin(
        range(len(pauses)), ends.searchsorted([s.start for s in alignment.untranscribed], "right")
    )
    trouble = speech | np.r_[unspoken, False] | np.r_[False, unspoken]
    cuts = np.flatnonzero(breaks & (trouble | (pauses >= _PAUSE_AT_BREAK)))
    clauses = np.array([False, *(unicodedata.category(word.word[-1])[0] == "P" for word in words)])
    merits = np.minimum(pauses, _PAUSE_ANYWHERE) + 0.2 * clauses + 0.2 * breaks + speech
    sounds = [(word.start, word.end) for word in words if word.start < word.end]
    sounds += [(each.start, each.end) for each in alignment.untranscribed]
    onsets, offsets = np.sort([(np.inf, -np.inf), *sounds], axis=0).T

    for sentence in pairwise(cuts.tolist()):
        for first, stop in _split(*sentence, starts, ends, merits):
            part, start, end = words[first:stop], starts[first], ends[stop - 1]
            if speech[first + 1 : stop].any() or not all(map(_is_sure, part)):
                continue
            # A cut within a sentence, beside trouble, is likely to be a word or two out.
            if (trouble & ~breaks)[[first, stop]].any():
                continue
            room_before = start - offsets[offsets.searchsorted(start, "right") - 1]
            room_after = onsets[onsets.searchsorted(end)] - end
            start = max(0, start - min(_PADDING_SECONDS, room_before / 2))
            end = min(alignment.duration, end + min(_PADDING_SECONDS, room_after / 2))
            if SHORTEST_SECONDS / 2 <= end - start < LONGEST_SECONDS + 1:
                yield Sentence(round(float(start), 3), round(float(end), 3), part)


def _is_sure(word: AlignedWord) -> bool:
    if word.status == "estimated" and any(map(is_read_as_a_word, word.word)):
        return False
    is_dash = word.status == "estimated" and word.start == word.end
    return is_dash or word.confidence >= _LEAST_CONFIDENCE


def _split(
    first: int, stop: int, starts: np.ndarray, ends: np.ndarray, merits: np.ndarray
) -> Iterator[tuple[int, int]]:
    """Words `first` to `stop`, cut at the best pauses until no part is too long."""
    while stop - first > 1 and ends[stop - 1] - starts[first] > LONGEST_SECONDS:
        last = ends.searchsorted(starts[first] + LONGEST_SECONDS, "right").clip(first + 1, stop - 1)
        places = np.arange(first + 1, last + 1)
        shorter = np.minimum(ends[places - 1] - starts[first], ends[stop - 1] - starts[places])
        cut = int(places[(merits[places] + 0.01 * shorter - (shorter < SHORTEST_SECONDS)).argmax()])
        yield first, cut
        first = cut
    yield first, stop
