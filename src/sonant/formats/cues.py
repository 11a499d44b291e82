"""Grouping words into subtitles.

The limits on width, duration and pauses are hard. Within them the breaks of least total cost are
found by dynamic programming, since filling each cue in turn strands the last word of a sentence.
Costs are in units of one more cue.
"""

import bisect
import itertools
from collections.abc import Iterable
from typing import NamedTuple

from rich.cells import cell_len

from sonant.formats.fields import whole_milliseconds
from sonant.formats.pieces import Piece, cut_pieces
from sonant.formats.punctuation import ends_clause, ends_sentence, is_abbreviated
from sonant.records import Word

LONG_PAUSE_MS = 1_000  # No cue spans a pause of this length.
_SHORTEST_MS = 1_000
_READING_MS_PER_COLUMN = 60
_FLICKER_MS = 200  # A shorter gap between cues is closed.
_MAX_PIECES = 200  # Keeps the search linear when the limits are set very wide.

_SENTENCE_COST, _CLAUSE_COST, _WORD_COST, _INSIDE_WORD_COST = -2.25, 0.5, 2.5, 4.0
_PAUSE_GAIN_PER_MS = 0.005
_ORPHAN_COST = _FLASH_COST = 4.0


class Cue(NamedTuple):
    """One or two lines, shown from `start` to `end` in milliseconds."""

    start: int
    end: int
    lines: tuple[str, ...]


def make_cues(
    words: Iterable[Word], duration: float, line_width: int, cue_seconds: float
) -> list[Cue]:
    """Cues that hold all of `words`, in order, and do not overlap."""
    pieces = cut_pieces(words, duration, line_width)
    if not pieces:
        return []
    layout = _Layout(pieces, duration, line_width, whole_milliseconds(cue_seconds))
    return [layout.cue(first, stop) for first, stop in itertools.pairwise(layout.breaks())]


def _break_cost(before: Piece, after: Piece) -> float:
    if is_abbreviated(before.text):
        cost = _WORD_COST + 0.5
    elif ends_sentence(before.text, after.text):
        cost = _SENTENCE_COST
    elif ends_clause(before.text):
        cost = _CLAUSE_COST
    else:
        cost = _WORD_COST if after.starts_word else _INSIDE_WORD_COST
    return cost - _PAUSE_GAIN_PER_MS * min(after.start - before.end, LONG_PAUSE_MS)


class _Layout:
    """Measures of the runs `pieces[first:stop]`. Each list has an entry for every `stop`."""

    def __init__(self, pieces: list[Piece], duration: float, line_width: int, cue_ms: int) -> None:
        self.pieces, self.line_width, self.cue_ms = pieces, line_width, cue_ms
        widths = (len(piece.space) + cell_len(piece.text) for piece in pieces)
        self.columns = [0, *itertools.accumulate(widths)]
        self.costs = [0.0, *itertools.starmap(_break_cost, itertools.pairwise(pieces)), 0.0]
        self.starts = [piece.start for piece in pieces]
        self.starts.append(max(whole_milliseconds(duration), pieces[-1].end))

    def breaks(self) -> list[int]:
        """Where each cue starts, and the last one stops."""
        num_pieces = len(self.pieces)
        totals, stops = [0.0] * (num_pieces + 1), [num_pieces] * num_pieces
        for first in reversed(range(num_pieces)):
            totals[first], stops[first] = min(
                (self._cue_cost(first, stop) + self.costs[stop] + totals[stop], stop)
                for stop in range(first + 1, self._cue_reach(first) + 1)
            )
        breaks = [0]
        while breaks[-1] < num_pieces:
            breaks.append(stops[breaks[-1]])
        return breaks

    def cue(self, first: int, stop: int) -> Cue:
        """It starts with its speech, and stays on for the reader if nothing else is due."""
        start, due = self.starts[first], self.starts[stop]
        reading_ms = max(_SHORTEST_MS, _READING_MS_PER_COLUMN * self._width(first, stop))
        end = max(self.pieces[stop - 1].end, start + reading_ms)
        end = min(due if due - end < _FLICKER_MS else end, start + self.cue_ms)
        if stop <= self._line_reach(first):
            return Cue(start, end, (self._text(first, stop),))
        middle = self._line_break(first, stop)
        return Cue(start, end, (self._text(first, middle), self._text(middle, stop)))

    def _cue_reach(self, first: int) -> int:
        """The furthest `stop` within the limits. One piece alone is always allowed."""
        furthest = min(self._line_reach(self._line_reach(first)), first + _MAX_PIECES)
        latest = self.starts[first] + self.cue_ms
        for stop in range(first + 1, furthest):
            before, after = self.pieces[stop - 1], self.pieces[stop]
            if after.end > latest or after.start - before.end >= LONG_PAUSE_MS:
                return stop
        return furthest

    def _cue_cost(self, first: int, stop: int) -> float:
        lines = self._width(first, stop) / self.line_width
        spoken_ms = self.pieces[stop - 1].end - self.starts[first]
        fullness = max(lines / 2, spoken_ms / self.cue_ms)
        room_ms = self.starts[stop] - self.starts[first]
        return (
            1
            + fullness**2  # Convex, so that neighbours come out alike.
            + _ORPHAN_COST * max(0, 1 - 4 * fullness) ** 2
            + _FLASH_COST * max(0, 1 - room_ms / _SHORTEST_MS)
        )

    def _line_break(self, first: int, stop: int) -> int:
        """The break that balances two lines best, moved a little for punctuation or a pause."""

        def cost(middle: int) -> float:
            upper, lower = self._width(first, middle), self._width(middle, stop)
            return 12 * ((upper - lower) / (upper + lower)) ** 2 + self.costs[middle] / 2

        middles = range(first + 1, self._line_reach(first) + 1)
        return min((each for each in middles if self._line_reach(each) >= stop), key=cost)

    def _line_reach(self, first: int) -> int:
        """The furthest `stop` of one line."""
        if first == len(self.pieces):
            return first
        edge = self.columns[first] + len(self.pieces[first].space) + self.line_width
        return max(bisect.bisect_right(self.columns, edge) - 1, first + 1)

    def _width(self, first: int, stop: int) -> int:
        return self.columns[stop] - self.columns[first] - len(self.pieces[first].space)

    def _text(self, first: int, stop: int) -> str:
        return "".join(piece.space + piece.text for piece in self.pieces[first:stop]).lstrip(" ")
