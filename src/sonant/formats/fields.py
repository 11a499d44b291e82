"""The text and times that every format can hold."""

import itertools
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from sonant.records import AlignedWord, Word

# U+2060 draws nothing and allows no line break, but it stops a reader from seeing markup.
WORD_JOINER = "\u2060"

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


class Span(NamedTuple):
    """A time in whole milliseconds."""

    start: int
    end: int


def one_line(text: str) -> str:
    """`text` with single spaces, and U+FFFD for each control character or undecoded byte."""
    return _UNPRINTABLE.sub("\ufffd", " ".join(text.split()))


def is_unspoken(word: Word) -> bool:
    return isinstance(word, AlignedWord) and word.status == "unspoken"


def spoken_words(words: Iterable[Word]) -> list[Word]:
    return [word for word in words if word.word.strip() and not is_unspoken(word)]


def unspoken_runs(words: Iterable[Word]) -> Iterator[tuple[int, int]]:
    """The first index and the stop of each run of unspoken words."""
    first = 0
    for is_run, group in itertools.groupby(words, is_unspoken):
        stop = first + sum(1 for _ in group)
        if is_run:
            yield first, stop
        first = stop


def whole_milliseconds(seconds: float) -> int:
    """Rounded down, as a limit must be, but not by the error of a float."""
    return math.floor(round(seconds * 1000, 4))


def disjoint_spans(times: Sequence[tuple[float, float]], duration: float) -> list[Span]:
    """Each (start, end) in seconds as a span of at least 1 ms, in order, inside the recording.

    Players skip a cue of no length, and Praat cannot hold such an interval. The spans pass
    `duration` only if it has fewer milliseconds than there are spans.
    """
    starts = [-1]
    for start, _ in times:
        starts.append(max(round(start * 1000), starts[-1] + 1))
    spans = []
    limit = max(whole_milliseconds(duration), len(times))
    for earliest, (_, end) in zip(starts[:0:-1], reversed(times), strict=True):
        first = min(earliest, limit - 1)
        spans.append(Span(first, min(max(round(end * 1000), first + 1), limit)))
        limit = first
    return spans[::-1]
