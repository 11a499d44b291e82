"""Grouping words into subtitle cues, in scripts with and without spaces.

Words are first cut into fragments, between which a line or a cue may break.

The limits on width, duration and pauses are hard. Within them the breaks of least total cost are
found by dynamic programming, since filling each cue in turn strands the last word of a sentence.
Costs are in units of one more cue.
"""

import bisect
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import regex
from rich.cells import cell_len

from sonant.formats.fields import disjoint_intervals, one_line, whole_milliseconds
from sonant.formats.layout import Layout
from sonant.records import JoinedWord, Word
from sonant.text.sentences import (
    ends_clause,
    ends_spoken_sentence,
    is_capitalized,
    looks_abbreviated,
)

LONG_PAUSE_MS = 1_000  # No cue spans a pause of this length.
_SHORTEST_MS = 1_000
_FLICKER_MS = 200  # A shorter gap between cues is closed, to the least that is allowed.
_MAX_FRAGMENTS = 200  # Keeps the search linear when the limits are set very wide.

_SENTENCE_COST, _CLAUSE_COST, _WORD_COST, _INSIDE_WORD_COST = -2.25, 0.5, 2.5, 4.0
_PAUSE_GAIN_PER_MS = 0.005
_ORPHAN_COST = _FLASH_COST = _STRADDLE_COST = 4.0
_LEADING_WORD_COST = 4.5
_HURRY_COST = 2.0  # For a cue that has half the time that it takes to read.

# Chinese and Japanese with their punctuation, but not Korean, which is written with spaces. The
# wide braces are left out because they stand for ordinary ones in SRT.
_UNSPACED = (
    r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Bopomofo}"
    r"\u3001-\u30ff\uff01-\uff5a\uff5c\uff5e-\uff9f]"
)
_STARTS_UNSPACED = regex.compile(_UNSPACED).match
_ENDS_UNSPACED = regex.compile(rf"{_UNSPACED}\p{{M}}*$").search
_RUNS = regex.compile(rf"(?={_UNSPACED})\X|(?:(?!{_UNSPACED})\X)+").findall
_IS_THAI = regex.compile(r"[\p{Thai}\p{Lao}]").match
_CHARACTERS = regex.compile(r"\X").findall
_IS_SHORT_WORD = regex.compile(r"\p{Ll}{1,3}").fullmatch
_HAS_LETTER_OR_DIGIT = regex.compile(r"[\p{L}\p{N}]").search
# Classes of Unicode's line-breaking algorithm: what may not end a line, and may not start one.
_OPENS = regex.compile(r"[\p{lb=OP}\p{Pi}]+").fullmatch
_CLOSES = regex.compile(
    r"[\p{lb=CL}\p{lb=CP}\p{lb=EX}\p{lb=IS}\p{lb=IN}\p{lb=NS}\p{lb=CJ}\p{Pf}]+"
).fullmatch


class Cue(NamedTuple):
    """Some lines, shown from `start` to `end` in milliseconds."""

    start: int
    end: int
    lines: tuple[str, ...]


class _Fragment(NamedTuple):
    """Text that stays on one line, with its times in milliseconds."""

    text: str
    start: int
    end: int
    space: str  # What separates it from the fragment before on the same line: " " or "".
    starts_word: bool  # False for the later fragments of a word that had to be cut.


def make_cues(
    words: Iterable[Word], *, duration: float, is_last: bool, layout: Layout
) -> list[Cue]:
    """Cues that hold all of `words`, in order, and do not overlap.

    Unless they are the last, another cue is due at `duration`.
    """
    fragments = _fragments(words, duration, layout.line_width)
    if not fragments:
        return []
    search = _CueSearch(fragments, duration, is_last, layout)
    return [search.cue(first, stop) for first, stop in itertools.pairwise(search.breaks())]


def display_end(
    start: int, spoken_end: int, width: int, *, due: int | None, last: int, layout: Layout
) -> int:
    """A cue stays up long enough to be read, unless another is `due`, or the audio ends."""
    end = max(spoken_end, start + max(_SHORTEST_MS, _reading_ms(width, layout)))
    if due is None:
        return last if last - end < _FLICKER_MS else end
    gap = whole_milliseconds(layout.cue_gap)
    return end if due - end >= max(_FLICKER_MS, gap) else max(due - gap, (start + due + 1) // 2)


def _reading_ms(width: int, layout: Layout) -> int:
    return math.ceil(1000 * width / layout.reading_speed)


def _fragments(words: Iterable[Word], duration: float, line_width: int) -> list[_Fragment]:
    """Fragments that each fit a line. Those of one word share its time by their widths."""
    parts: list[tuple[str, str, bool]] = []
    times: list[tuple[float, float]] = []
    words = list(words)
    # Where words say that they have no space, the spaces of the others are meant.
    knows_spaces = any(isinstance(word, JoinedWord) for word in words)
    for word in words:
        cut = list(_cut_word(word.word, line_width))
        edges = [0, *itertools.accumulate(max(cell_len(text), 1) for text, _ in cut)]
        pace = (word.end - word.start) / edges[-1]
        times += itertools.pairwise(word.start + pace * edge for edge in edges)
        for index, (text, space) in enumerate(cut):
            unspaced = parts and _STARTS_UNSPACED(text) and _ENDS_UNSPACED(parts[-1][0])
            if knows_spaces:
                unspaced = index == 0 and isinstance(word, JoinedWord)
            parts.append((text, "" if unspaced else space, index == 0))
    fragments: list[_Fragment] = []
    intervals = disjoint_intervals(times, duration)
    for (text, space, starts_word), (start, end) in zip(parts, intervals, strict=True):
        fragment = _Fragment(text, start, end, space, starts_word)
        if fragments and (joined := _joined(fragments[-1], fragment, line_width)):
            fragments[-1] = joined
        else:
            fragments.append(fragment)
    return fragments


def _cut_word(word: str, line_width: int) -> Iterator[tuple[str, str]]:
    """Each fragment of a word, with the space before it."""
    for token in one_line(word).split():
        space = " "
        for run in _RUNS(token):
            for text in [run] if cell_len(run) <= line_width else _CHARACTERS(run):
                yield text, space
                space = ""


def _joined(first: _Fragment, second: _Fragment, line_width: int) -> _Fragment | None:
    """The two as one, if a break between them would strand punctuation and they fit a line."""
    text = first.text + second.space + second.text
    if not (_OPENS(first.text) or _CLOSES(second.text)) or cell_len(text) > line_width:
        return None
    # Punctuation on its own is timed somewhere in a pause, which must not stretch the cue.
    timed = [each for each in (first, second) if _HAS_LETTER_OR_DIGIT(each.text)] or [second]
    return first._replace(text=text, start=timed[0].start, end=timed[-1].end)


def _ends_sentence(before: _Fragment, after: _Fragment) -> bool:
    return ends_spoken_sentence(before.text, after.text, (after.start - before.end) / 1000)


def _leads_into(word: str, next_word: str) -> bool:
    """As a title or part of a name does. In most languages the shortest words do too."""
    is_name = word.isalpha() and is_capitalized(word) and is_capitalized(next_word)
    return is_name or looks_abbreviated(word) or bool(_IS_SHORT_WORD(word))


def _break_cost(before: _Fragment, after: _Fragment) -> float:
    if _ends_sentence(before, after):
        cost = _SENTENCE_COST
    elif after.starts_word and _leads_into(before.text, after.text):
        cost = _LEADING_WORD_COST
    elif ends_clause(before.text):
        cost = _CLAUSE_COST
    elif after.space and _IS_THAI(before.text[-1]) and _IS_THAI(after.text[0]):
        cost = _CLAUSE_COST  # A space is its comma and its full stop.
    else:
        cost = _WORD_COST if after.starts_word else _INSIDE_WORD_COST
    return cost - _PAUSE_GAIN_PER_MS * min(after.start - before.end, LONG_PAUSE_MS)


class _CueSearch:
    """The cue that each run `fragments[first:stop]` makes. Lists have an entry for each `stop`."""

    def __init__(
        self, fragments: list[_Fragment], duration: float, is_last: bool, layout: Layout
    ) -> None:
        self.fragments, self.is_last, self.layout = fragments, is_last, layout
        self.line_width, self.cue_ms = layout.line_width, whole_milliseconds(layout.cue_seconds)
        widths = (len(fragment.space) + cell_len(fragment.text) for fragment in fragments)
        self.columns = [0, *itertools.accumulate(widths)]
        self.costs = [0.0, *itertools.starmap(_break_cost, itertools.pairwise(fragments)), 0.0]
        ends = (
            _ends_sentence(before, after) or after.start - before.end >= LONG_PAUSE_MS
            for before, after in itertools.pairwise(fragments)
        )
        self.is_sentence_edge = [True, *ends, True]
        self.num_edges = list(itertools.accumulate(self.is_sentence_edge))
        self.starts = [fragment.start for fragment in fragments]
        self.starts.append(max(whole_milliseconds(duration), fragments[-1].end))

    def breaks(self) -> list[int]:
        """Where each cue starts, and the last one stops."""
        count = len(self.fragments)
        totals, stops = [0.0] * (count + 1), [count] * count
        for first in reversed(range(count)):
            totals[first], stops[first] = min(
                (self._cue_cost(first, stop) + self.costs[stop] + totals[stop], stop)
                for stop in range(first + 1, self._cue_reach(first) + 1)
            )
        breaks = [0]
        while breaks[-1] < count:
            breaks.append(stops[breaks[-1]])
        return breaks

    def cue(self, first: int, stop: int) -> Cue:
        start, due, width = self.starts[first], self.starts[stop], self._width(first, stop)
        following = None if self.is_last and stop == len(self.fragments) else due
        spoken_end = self.fragments[stop - 1].end
        end = display_end(start, spoken_end, width, due=following, last=due, layout=self.layout)
        edges = [first]
        while stop > self._line_reach(edges[-1]):
            edges.append(self._line_break(edges[-1], stop))
        lines = itertools.starmap(self._text, itertools.pairwise([*edges, stop]))
        return Cue(start, min(end, start + self.cue_ms), tuple(lines))

    def _cue_reach(self, first: int) -> int:
        """The furthest `stop` within the limits. One fragment alone is always allowed."""
        furthest = min(self._line_reach(first, self.layout.max_lines), first + _MAX_FRAGMENTS)
        latest = self.starts[first] + self.cue_ms
        for stop in range(first + 1, furthest):
            before, after = self.fragments[stop - 1], self.fragments[stop]
            if after.end > latest or after.start - before.end >= LONG_PAUSE_MS:
                return stop
        return furthest

    def _cue_cost(self, first: int, stop: int) -> float:
        lines = self._width(first, stop) / self.line_width
        spoken_ms = self.fragments[stop - 1].end - self.starts[first]
        fullness = max(lines / self.layout.max_lines, spoken_ms / self.cue_ms)
        room_ms = self.starts[stop] - self.starts[first]
        hurry = _reading_ms(self._width(first, stop), self.layout) / room_ms - 1
        # A cue with more than one sentence should have each of them whole.
        has_several = self.num_edges[stop - 1] > self.num_edges[first]
        is_whole = self.is_sentence_edge[first] and self.is_sentence_edge[stop]
        return (
            1
            + _STRADDLE_COST * (has_several and not is_whole)
            + fullness**2  # Convex, so that neighbours come out alike.
            + _ORPHAN_COST * max(0, 1 - 4 * fullness) ** 2
            + _FLASH_COST * max(0, 1 - room_ms / _SHORTEST_MS)
            + _HURRY_COST * min(max(0, hurry), 1) * min(lines, 2) / 2
        )

    def _line_break(self, first: int, stop: int) -> int:
        """The break that balances the lines best, moved a little for punctuation or a pause."""
        below = next(n for n in itertools.count(1) if self._line_reach(first, n + 1) >= stop)

        def cost(middle: int) -> float:
            upper, lower = self._width(first, middle), self._width(middle, stop) / below
            return 12 * ((upper - lower) / (upper + lower)) ** 2 + self.costs[middle] / 2

        middles = range(first + 1, self._line_reach(first) + 1)
        return min((each for each in middles if self._line_reach(each, below) >= stop), key=cost)

    def _line_reach(self, first: int, count: int = 1) -> int:
        """The furthest `stop` of so many lines."""
        if first == len(self.fragments) or not count:
            return first
        edge = self.columns[first] + len(self.fragments[first].space) + self.line_width
        stop = max(bisect.bisect_right(self.columns, edge) - 1, first + 1)
        return self._line_reach(stop, count - 1)

    def _width(self, first: int, stop: int) -> int:
        return self.columns[stop] - self.columns[first] - len(self.fragments[first].space)

    def _text(self, first: int, stop: int) -> str:
        return "".join(each.space + each.text for each in self.fragments[first:stop]).lstrip(" ")
