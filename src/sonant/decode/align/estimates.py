"""Times for what a model cannot spell, from the words that it heard in that place.

The search lets an `ANY` token take all the speech and silence beside it that the text lacks. Here
it keeps what it can have said, and hands back the rest.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sonant.decode.align.forcing import Forced
from sonant.decode.align.transcript import ANY, Script
from sonant.decode.greedy import true_runs
from sonant.decode.words import Span, spans_of
from sonant.text import Vocabulary

_LONGEST_PAUSE_SECONDS = 1.0  # Within one token.
# How closely a token is bound to the one before, as the letters of misfit that a pause there costs.
_AT_BREAK, _IN_SENTENCE, _IN_WORD = 0, 12, 100


class _Run(NamedTuple):
    """`ANY` tokens in a row, their frames, and the words heard on those."""

    tokens: slice
    start: int
    end: int
    pieces: list[Span]


def estimate_unspelled(
    script: Script, forced: Forced, vocabulary: Vocabulary, frame_seconds: float
) -> None:
    """Correct `forced` in place."""
    ties = np.full(len(script.tokens) + 1, _IN_WORD, np.int8)
    ties[script.bounds] = _IN_SENTENCE
    ties[script.bounds[script.breaks]] = _AT_BREAK
    for first, stop in true_runs((script.tokens == ANY) & (forced.ends > 0)):
        start, end = forced.starts[first], forced.ends[stop - 1]
        forced.is_unwritten[start:end] = True
        beside = [n for n, tie in ((first - 1, ties[first]), (stop, ties[stop])) if tie]
        pieces = list(spans_of(forced.heard.between(start, end), vocabulary))
        # It is part of an unspoken sentence, or of a label such as "Speaker 2:".
        is_spoken = forced.ends[beside] > 0
        if beside and not (is_spoken.any() if pieces else is_spoken.all()):
            forced.ends[first:stop] = 0
            continue
        whole = _Run(slice(first, stop), start, end, pieces)
        for run in _cut_at_pauses(whole, script, ties, _LONGEST_PAUSE_SECONDS / frame_seconds):
            _share_out(run, script, ties, forced)


def _cut_at_pauses(whole: _Run, script: Script, ties: np.ndarray, longest: float) -> Iterator[_Run]:
    """The longest pause first, each between the two tokens where letters and sentences fit best."""
    # Pause n lies before piece n, and the last one after them all.
    lefts = np.array([whole.start, *(piece.end for piece in whole.pieces)])
    rights = np.array([*(piece.start for piece in whole.pieces), whole.end])
    said = np.cumsum([0, *(len(piece.word) for piece in whole.pieces)])
    pauses = rights - lefts
    # Tokens, their frames, and the pauses before their first piece and after their last.
    waiting = [(whole.tokens.start, whole.tokens.stop, whole.start, whole.end, 0, len(pauses) - 1)]
    while waiting:
        first, stop, start, end, low, high = waiting.pop()
        if first == stop:
            continue
        at = low + int(pauses[low : high + 1].argmax())
        if pauses[at] <= longest:
            yield _Run(slice(first, stop), start, end, whole.pieces[low:high])
            continue
        pauses[at] = 0
        written = np.r_[0, script.letters[first:stop].cumsum()]
        before, after = said[at] - said[low], said[high] - said[at]
        misfit = np.abs(written - before) + np.abs(written[-1] - written - after)
        # Where both sides have letters to spare, the sum is flat, and their proportion decides.
        misfit += np.abs(written - written[-1] * (before + 1) / (before + after + 2)) / 4
        counts = np.arange(len(written))  # Each token needs a frame.
        ends = np.maximum(lefts[at], start + counts)
        starts = np.minimum(rights[at], end - counts[::-1])
        cut = int(np.where(ends <= starts, misfit + ties[first : stop + 1], np.inf).argmin())
        waiting.append((first, first + cut, start, ends[cut], low, at))
        waiting.append((first + cut, stop, starts[cut], end, at, high))


def _share_out(run: _Run, script: Script, ties: np.ndarray, forced: Forced) -> None:
    tokens, start, end, pieces = run
    letters = script.letters[tokens]
    if sum(len(piece.word) for piece in pieces) > 2 * letters.sum() + 8:
        order = -1 if ties[tokens.stop] > ties[tokens.start] else 1
        said = np.cumsum([len(piece.word) for piece in pieces[::order]])
        pieces = pieces[::order][: np.abs(said - letters.sum()).argmin() + 1][::order]
    shares = np.r_[0, letters.cumsum()] / letters.sum()
    if len(pieces) >= len(letters):
        said = np.cumsum([0, *(len(piece.word) for piece in pieces)])
        # Each token gets at least one piece, and otherwise its share of the letters.
        spare = np.interp(shares * said[-1], said, range(len(said))).round() - range(len(shares))
        spare = np.maximum.accumulate(spare.clip(0, len(pieces) - len(letters)))
        cuts = spare.astype(int) + range(len(shares))
        forced.starts[tokens] = [pieces[n].start for n in cuts[:-1]]
        forced.ends[tokens] = [pieces[n - 1].end for n in cuts[1:]]
    else:
        if pieces and pieces[-1].end - pieces[0].start >= len(letters):
            start, end = pieces[0].start, pieces[-1].end
        cuts = start + (shares * (end - start - len(letters))).round() + range(len(shares))
        forced.starts[tokens], forced.ends[tokens] = cuts[:-1], cuts[1:]
    forced.is_unwritten[forced.starts[tokens.start] : forced.ends[tokens.stop - 1]] = False
