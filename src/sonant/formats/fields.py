"""What the formats share: safe text, disjoint times, and which words have a time."""

import itertools
import math
import re
from collections.abc import Iterable, Iterator, Sequence

import regex

from sonant.records import AlignedWord, JoinedWord, Word

# U+2060 draws nothing and allows no line break, but it stops a reader from seeing markup.
WORD_JOINER = "\u2060"

RIGHT_TO_LEFT = regex.compile(r"[\p{bc=R}\p{bc=AL}]\p{M}*")
_LEFT_TO_RIGHT = regex.compile(r"\p{bc=L}")
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")

# What starts and ends italics, bold and underlining. `one_line` keeps them out of users' text.
STYLES = {"i": "\x01\x02", "b": "\x03\x04", "u": "\x05\x06"}
_NO_STYLES = str.maketrans("", "", "".join(STYLES.values()))

Interval = tuple[int, int]  # A start and an end in whole milliseconds.


def one_line(text: str) -> str:
    """`text` with single spaces, and U+FFFD for each control character or undecoded byte."""
    return _UNPRINTABLE.sub("\ufffd", " ".join(text.split()))


def is_right_to_left(text: str) -> bool:
    """By most of its words. Its first letter, which a browser goes by, may be a Latin name's."""
    words = [] if text.isascii() else text.split()
    counts = [sum(bool(each.search(w)) for w in words) for each in (RIGHT_TO_LEFT, _LEFT_TO_RIGHT)]
    return counts[0] >= max(counts[1], 1)


def without_styles(text: str) -> str:
    return text.translate(_NO_STYLES)


def is_annotation(word: Word) -> bool:
    return isinstance(word, AlignedWord) and word.status == "annotation"


def is_unspoken(word: Word) -> bool:
    return isinstance(word, AlignedWord) and word.status == "unspoken"


def spoken_words(words: Iterable[Word]) -> list[Word]:
    return [word for word in shown_words(words) if not is_annotation(word)]


def shown_words(words: Iterable[Word]) -> list[Word]:
    """The spoken ones and the annotations."""
    return [word for word in words if word.word.strip() and not is_unspoken(word)]


def split_at_pauses(words: Iterable[Word]) -> Iterator[Word]:
    """Each word or, if a pause lies inside it, its parts."""
    for word in words:
        first, *rest = getattr(word, "parts", ()) or [word]
        yield first
        yield from (JoinedWord(x.word, x.start, x.end, x.confidence) for x in rest)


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
