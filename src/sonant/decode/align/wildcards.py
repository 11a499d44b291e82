"""Times for wildcards, estimated from the words of the greedy hypothesis in their place.

The Viterbi search lets a wildcard take all the garbage and silence beside it. Here it keeps as much
speech as its characters could account for, and the rest becomes garbage again.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from sonant.decode.align.transcript import WILDCARD, TokenizedText
from sonant.decode.align.trellis import TokenAlignment
from sonant.decode.greedy import true_runs
from sonant.decode.words import Span

_LONGEST_PAUSE_SECONDS = 1.0  # Within one wildcard.
# The penalty for a pause before a token, in letters by which text and hypothesis differ in length.
_AT_BREAK, _IN_SENTENCE, _IN_WORD = 0, 12, 100


class _Run(NamedTuple):
    """The wildcards from `first` up to `stop`, their frames, and the words recognised on those."""

    first: int
    stop: int
    start: int
    end: int
    words: list[Span]


def place_wildcards(
    tokens: TokenAlignment,
    transcript: TokenizedText,
    *,
    words_between: Callable[[int, int], list[Span]],
    frame_seconds: float,
) -> TokenAlignment:
    """`tokens` with better times for the wildcards. `words_between` decodes a range of frames."""
    starts, ends, peaks, is_garbage = map(np.copy, tokens)
    penalties = np.full(len(transcript.tokens) + 1, _IN_WORD, np.int8)
    penalties[transcript.bounds] = _IN_SENTENCE
    penalties[transcript.bounds[transcript.breaks]] = _AT_BREAK
    max_pause = _LONGEST_PAUSE_SECONDS / frame_seconds
    for first, stop in true_runs((transcript.tokens == WILDCARD) & (ends > 0)):
        start, end = starts[first], ends[stop - 1]
        is_garbage[start:end] = True
        whole = _Run(first, stop, start, end, words_between(start, end))
        # Its neighbours in the sentence tell if it is in an unspoken one, or in "Speaker 2:".
        neighbours = [n for n, edge in ((first - 1, first), (stop, stop)) if penalties[edge]]
        is_spoken = ends[neighbours] > 0
        if neighbours and not (is_spoken.any() if whole.words else is_spoken.all()):
            ends[first:stop] = 0
            continue
        for run in _split_at_pauses(whole, transcript.letters, penalties, max_pause=max_pause):
            own = slice(run.first, run.stop)
            leans_right = penalties[run.stop] > penalties[run.first]
            starts[own], ends[own] = _divide(run, transcript.letters[own], leans_right=leans_right)
            is_garbage[starts[run.first] : ends[run.stop - 1]] = False
    return TokenAlignment(starts, ends, peaks, is_garbage)


def _split_at_pauses(
    whole: _Run, letters: Float[np.ndarray, " tokens"], penalties: np.ndarray, max_pause: float
) -> Iterator[_Run]:
    """Split at the longest pause first, between the tokens where lengths and sentences fit best."""
    # Pause n lies before word n, and the last one after them all.
    lefts = np.array([whole.start, *(word.end for word in whole.words)])
    rights = np.array([*(word.start for word in whole.words), whole.end])
    pauses, recognized = rights - lefts, _letters_before(whole.words)
    # Tokens, their frames, and the pauses before their first word and after their last.
    waiting = [(whole.first, whole.stop, whole.start, whole.end, 0, len(pauses) - 1)]
    while waiting:
        first, stop, start, end, low, high = waiting.pop()
        if first == stop:
            continue
        at = low + int(pauses[low : high + 1].argmax())
        if pauses[at] <= max_pause:
            yield _Run(first, stop, start, end, whole.words[low:high])
            continue
        pauses[at] = 0
        written = np.r_[0, letters[first:stop].cumsum()]
        before, after = recognized[at] - recognized[low], recognized[high] - recognized[at]
        costs = np.abs(written - before) + np.abs(written[-1] - written - after)
        # Where both sides have letters to spare, the sum is flat, and their proportion decides.
        costs += np.abs(written - written[-1] * (before + 1) / (before + after + 2)) / 4
        counts = np.arange(len(written))  # Each token needs a frame.
        ends = np.maximum(lefts[at], start + counts)
        starts = np.minimum(rights[at], end - counts[::-1])
        cut = int(np.where(ends <= starts, costs + penalties[first : stop + 1], np.inf).argmin())
        waiting.append((first, first + cut, start, ends[cut], low, at))
        waiting.append((first + cut, stop, starts[cut], end, at, high))


def _divide(
    run: _Run, letters: Float[np.ndarray, " tokens"], leans_right: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The start and the end of each of a run's tokens, in proportion to their letters.

    Of far too many words, it keeps the first, or the last if it is bound to the text on its right.
    """
    start, end, words = run.start, run.end, run.words
    if _letters_before(words)[-1] > 2 * letters.sum() + 8:
        order = -1 if leans_right else 1
        count = np.abs(_letters_before(words[::order])[1:] - letters.sum()).argmin() + 1
        words = words[::order][:count][::order]
    shares, counts = np.r_[0, letters.cumsum()] / letters.sum(), np.arange(len(letters) + 1)
    if len(words) >= len(letters):
        # Each token gets at least one word, and otherwise its share of the letters.
        recognized = _letters_before(words)
        spare = np.interp(shares * recognized[-1], recognized, range(len(words) + 1)).round()
        spare = np.maximum.accumulate((spare - counts).clip(0, len(words) - len(letters)))
        cuts = spare.astype(int) + counts
        starts, ends = np.array([(word.start, word.end) for word in words]).T
        return starts[cuts[:-1]], ends[cuts[1:] - 1]
    if words and words[-1].end - words[0].start >= len(letters):
        start, end = words[0].start, words[-1].end
    cuts = start + (shares * (end - start - len(letters))).round() + counts
    return cuts[:-1], cuts[1:]


def _letters_before(words: list[Span]) -> Int[np.ndarray, " words+1"]:
    return np.cumsum([0, *(len(each.word) for each in words)])
