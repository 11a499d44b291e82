"""Interpolating times for the unspoken words of an alignment that subtitles should show.

A model often misses the first or last words of a line, or a speaker skips them. A cue without them
would misquote the text, so a line or a sentence that was partly spoken is shown whole.
"""

import bisect
import dataclasses
import itertools
import re
from collections.abc import Sequence

from msgspec.structs import replace
from rich.cells import cell_len

from sonant.formats.annotations import place_annotations, rewrite_words
from sonant.formats.cues import LONG_PAUSE_MS
from sonant.formats.fields import is_annotation, is_unspoken, unspoken_runs
from sonant.records import AlignedWord, Alignment, Stretch
from sonant.text.sentences import FOR_SEGMENTS, ends_clause

# A longer line is a paragraph, of which each sentence is judged alone. So is a text with no line
# breaks, once it is longer than a cue.
_LINE_COLUMNS, _CUE_COLUMNS = 200, 84
# Lines with no full stop in more words than this are not one wrapped sentence.
_SENTENCE_WORDS = 150
# A line that was wrapped in a proportional font may be a little short of the longest.
_FULL_SHARE = 0.9
# Seconds for each column of text: the target, the least that can be read, and slow speech.
_PACE, _FASTEST, _SLOWEST = 0.03, 0.012, 0.15
# Unspoken words take time from the speech and the silence this near to them.
_REACH_SECONDS = 4.0
_PAUSE_SECONDS = LONG_PAUSE_MS / 1000


def interpolate_times(alignment: Alignment) -> list[AlignedWord]:
    """The words, with those that subtitles should show given a time and marked as estimated."""
    if any(map(is_annotation, alignment.words)):
        is_read = [not is_annotation(word) for word in alignment.words]
        read = tuple(itertools.compress(alignment.words, is_read))
        kept = [
            word.word if flag else "" for word, flag in zip(alignment.words, is_read, strict=True)
        ]
        bare = replace(alignment, text=rewrite_words(alignment.text, kept), words=read)
        return place_annotations(alignment.text, is_read, interpolate_times(bare))
    words = list(alignment.words)
    spoken = [n for n, word in enumerate(words) if not is_unspoken(word)]
    # The start of the speech after each spoken word, and before them all.
    onsets = [*(words[n].start for n in spoken), alignment.duration]
    earliest = 0.0
    for first, stop in itertools.pairwise(_line_boundaries(alignment)):
        if all(map(is_unspoken, words[first:stop])):
            continue
        latest = onsets[bisect.bisect_left(spoken, stop)]
        line = _Line(words[first:stop], earliest, latest, alignment.untranscribed)
        for run in list(unspoken_runs(line.words)):
            line.interpolate(*run)
        words[first:stop] = line.words
        earliest = max(word.end for word in words[first:stop])
    return words


def _line_boundaries(alignment: Alignment) -> list[int]:
    """The words before which a line starts or, in a paragraph, a sentence. The end counts too."""
    words = [word.word for word in alignment.words]
    # A small letter after a full stop means that the sentence goes on, unless all are small.
    cased = [""] * len(words) if alignment.text.islower() else words
    stops = {n for n in range(1, len(words)) if FOR_SEGMENTS.ends_sentence(words[n - 1], cased[n])}
    text = "\n".join(alignment.text.splitlines())
    if len(text.split()) != len(words):
        return sorted({0, *stops, len(words)})
    widest = _LINE_COLUMNS if "\n" in text.strip() else _CUE_COLUMNS
    boundaries, offset = {0, len(words)}, 0
    for paragraph in re.split(r"\n\s*\n", text):
        lines = [line.split() for line in paragraph.split("\n") if line.strip()]
        ends = list(itertools.accumulate(map(len, lines), initial=offset))
        wraps = _find_wraps(lines, ends)
        boundaries |= {*ends} - wraps
        for line, (first, stop) in zip(lines, itertools.pairwise(ends), strict=True):
            if _width(line) > widest or wraps & {first, stop}:
                boundaries |= stops.intersection(range(first, stop))
        offset = ends[-1]
    return sorted(boundaries)


def _find_wraps(lines: list[list[str]], ends: list[int]) -> set[int]:
    """The `ends` of those lines of a paragraph that were hard-wrapped in mid-sentence."""
    longest, wraps = max(map(_width, lines), default=0), set()
    num_to_stop = float("inf")  # The words from the end of a line to the next full stop.
    for n in reversed(range(1, len(lines))):
        before, after = lines[n - 1], lines[n]
        found = (at for at, word in enumerate(after, 1) if FOR_SEGMENTS.has_stop(word))
        num_to_stop = next(found, len(after) + num_to_stop)
        is_full = _width([*before, after[0]]) > _FULL_SHARE * longest
        goes_on = after[0][0].islower() or is_full
        if goes_on and num_to_stop <= _SENTENCE_WORDS and not FOR_SEGMENTS.has_stop(before[-1]):
            wraps.add(ends[n])
    return wraps


def _width(words: Sequence[str]) -> int:
    return cell_len(" ".join(words))


def _is_spoken_within(word: AlignedWord, start: float, end: float) -> bool:
    return not is_unspoken(word) and word.end > start and word.start < end


@dataclasses.dataclass
class _Line:
    """A line that was partly spoken. Its words must lie between `earliest` and `latest`."""

    words: list[AlignedWord]
    earliest: float
    latest: float
    untranscribed: Sequence[Stretch]

    def __post_init__(self) -> None:
        self._columns = [0, *itertools.accumulate(cell_len(word.word) + 1 for word in self.words)]

    def interpolate(self, first: int, stop: int) -> None:
        """Time a run of unspoken words. It shares its neighbours' time before it takes silence."""
        words, low, high = self.words, first, stop
        start, end = self._initial_interval(first, stop)
        least, most = max(start - _REACH_SECONDS, 0), end + _REACH_SECONDS
        while (shortfall := _PACE * self._width(low, high) - (end - start)) > 0:
            near = max(least, start - _PAUSE_SECONDS), min(most, end + _PAUSE_SECONDS)
            reaches_back = low > 0 and _is_spoken_within(words[low - 1], *near)
            reaches_on = high < len(words) and _is_spoken_within(words[high], *near)
            if reaches_back and not (reaches_on and high - stop < first - low):
                low, start = low - 1, words[low - 1].start
            elif reaches_on:
                high, end = high + 1, words[high].end
            else:
                later = max(0, min(end + shortfall, most, self._next_start(high)) - end)
                start = min(start, max(start - shortfall + later, least, self._last_end(low)))
                end += later
                break
        pace = (end - start) / self._width(low, high)
        if pace < _FASTEST and self._width(first, stop) > _CUE_COLUMNS:
            return
        for n in range(low, high):
            times = [start + pace * self._width(low, edge) for edge in (n, n + 1)]
            status = "estimated" if first <= n < stop else words[n].status
            words[n] = replace(words[n], start=times[0], end=times[1], status=status, parts=())

    def _initial_interval(self, first: int, stop: int) -> tuple[float, float]:
        """The time of untranscribed speech in a run's place, or else an instant beside its line."""
        left, right = self._last_end(first), self._next_start(stop)
        is_last = stop == len(self.words)
        trails = first > 0 and (is_last or not ends_clause(self.words[first - 1].word))
        low = bisect.bisect_right(self.untranscribed, left, key=lambda each: each.end)
        high = bisect.bisect_left(self.untranscribed, right, key=lambda each: each.start)
        found = self.untranscribed[low:high]
        longest = _SLOWEST * self._width(first, stop)
        if found and first > 0 and found[0].start - left < _PAUSE_SECONDS:
            return left, min(found[0].end, max(found[0].start, left) + longest, right)
        if found and not is_last and right - found[-1].end < _PAUSE_SECONDS:
            return max(found[-1].start, min(found[-1].end, right) - longest, left), right
        return (left, left) if trails else (right, right)

    def _last_end(self, stop: int) -> float:
        earlier = (self.words[n] for n in reversed(range(stop)))
        return next((word.end for word in earlier if not is_unspoken(word)), self.earliest)

    def _next_start(self, first: int) -> float:
        later = (self.words[n] for n in range(first, len(self.words)))
        return next((word.start for word in later if not is_unspoken(word)), self.latest)

    def _width(self, first: int, stop: int) -> int:
        return self._columns[stop] - self._columns[first]
