"""What the formats share: safe text, disjoint times, and which words have a time."""

import itertools
import math
import re
from collections.abc import Iterable, Iterator, Sequence

from sonant.records import AlignedWord, Word

# U+2060 draws nothing and allows no line break, but it stops a reader from seeing markup.
WORD_JOINER = "\u2060"

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")

Interval = tuple[int, int]  # A start and an end in whole milliseconds.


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
    """Rounded down, as a limit must be, except where only a float's rounding error is missing."""
    return math.floor(round(seconds * 1000, 4))


def disjoint_intervals(times: Sequence[tuple[float, float]], duration: float) -> list[Interval]:
    """Each (start, end) in seconds as an interval of at least 1 ms, in order and in `duration`.

    Players skip a cue of no length, and Praat cannot hold such an interval. The intervals pass
    `duration` only if it has fewer milliseconds than there are intervals.
    """
    starts = [-1]
    for start, _ in times:
        starts.append(max(round(start * 1000), starts[-1] + 1))
    intervals = []
    limit = max(whole_milliseconds(duration), len(times))
    for earliest, (_, end) in zip(starts[:0:-1], reversed(times), strict=True):
        first = min(earliest, limit - 1)
        intervals.append((first, min(max(round(end * 1000), first + 1), limit)))
        limit = first
    return intervals[::-1]
