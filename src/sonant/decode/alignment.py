"""From the frames of a text's tokens to its words' times, and the speech that it lacks."""

import bisect
from collections.abc import Iterator
from itertools import groupby, pairwise

import numpy as np

from sonant.decode.edges import Timeline, word_times
from sonant.decode.forcing import Emissions, Forced, force
from sonant.decode.script import ANY, Script
from sonant.decode.spikes import Spikes
from sonant.decode.words import Span, confidence_of, spans_of
from sonant.records import AlignedWord, Stretch
from sonant.text import Vocabulary

# Untranscribed speech on both sides of a longer pause is listed as two stretches.
_STRETCH_PAUSE_SECONDS = 3.0


def align_words(
    script: Script, emissions: Emissions, vocabulary: Vocabulary, timeline: Timeline
) -> tuple[tuple[AlignedWord, ...], tuple[Stretch, ...]]:
    """A word for each of the script's, and the speech that is none of them."""
    forced, heard = force(script, emissions), emissions.greedy()
    for run in _wild_runs(script, forced):
        _share_out(run, script, forced, heard, vocabulary)
    spans = {n: span for n in range(len(script.words)) if (span := _span(n, script, forced))}
    edges = np.flatnonzero(np.diff(forced.is_unwritten, prepend=False, append=False))
    others = [
        span
        for start, end in edges.reshape(-1, 2).tolist()
        for span in spans_of(_between(heard, start, end), vocabulary)
    ]
    # The edges of a word depend on its neighbours, whether the text has them or not.
    every: list[tuple[int | None, Span]] = [*spans.items(), *((None, each) for each in others)]
    every.sort(key=lambda item: item[1].start)
    times = word_times(np.array([(span.start, span.end) for _, span in every]), timeline)
    timed = [(n, span, start, end) for (n, span), (start, end) in zip(every, times, strict=True)]
    found = {n: (start, end, span.confidence) for n, span, start, end in timed if n is not None}
    stretches = (
        stretch
        for is_other, group in groupby(timed, lambda item: item[0] is None)
        if is_other
        for stretch in _stretches([(span.word, start, end) for _, span, start, end in group])
    )
    return tuple(_words(script, found)), tuple(stretches)


def _span(index: int, script: Script, forced: Forced) -> Span | None:
    first, stop = script.bounds[index : index + 2]
    if first == stop or not forced.ends[first]:
        return None
    peaks = forced.peaks[first:stop][script.tokens[first:stop] != ANY].tolist()
    return Span("", forced.starts[first], forced.ends[stop - 1], confidence_of(peaks))


def _words(script: Script, found: dict[int, tuple[float, float, float]]) -> Iterator[AlignedWord]:
    is_wild = np.diff(np.r_[0, np.cumsum(script.tokens == ANY)][script.bounds]) > 0
    sayable = np.flatnonzero(np.diff(script.bounds)).tolist()
    now = next(iter(found.values()))[0] if found else 0.0
    for index, word in enumerate(script.words):
        if index in found:
            now = found[index][1]
            yield AlignedWord(word, *found[index], "estimated" if is_wild[index] else "aligned")
            continue
        owner = index
        if sayable and script.bounds[index] == script.bounds[index + 1]:
            # A dash has nothing to say. It goes with the word before, unless it opens a sentence.
            place = bisect.bisect(sayable, index) - (not script.breaks[index])
            owner = sayable[min(max(place, 0), len(sayable) - 1)]
        if owner > index and owner in found:
            now = found[owner][0]
        yield AlignedWord(word, now, now, 0.0, "estimated" if owner in found else "unspoken")


def _stretches(words: list[tuple[str, float, float]]) -> Iterator[Stretch]:
    cuts = [
        n for n in range(1, len(words)) if words[n][1] - words[n - 1][2] > _STRETCH_PAUSE_SECONDS
    ]
    for first, stop in pairwise([0, *cuts, len(words)]):
        text = " ".join(word for word, _, _ in words[first:stop])
        yield Stretch(words[first][1], words[stop - 1][2], text)


def _between(spikes: Spikes, start: int, end: int) -> Spikes:
    first, stop = np.searchsorted(spikes.starts, np.array([start, end], np.int32))
    tokens, starts, ends, peaks = (each[first:stop] for each in spikes)
    return Spikes(tokens, starts, ends.clip(max=end), peaks)


def _wild_runs(script: Script, forced: Forced) -> list[slice]:
    is_wild = (script.tokens == ANY) & (forced.ends > 0)
    edges = np.flatnonzero(np.diff(is_wild, prepend=False, append=False))
    return [slice(*pair) for pair in edges.reshape(-1, 2).tolist()]


def _share_out(
    run: slice, script: Script, forced: Forced, heard: Spikes, vocabulary: Vocabulary
) -> None:
    """Give a run of `ANY` tokens the words heard on its frames, as far as it can have said them.

    Such a token takes all the speech beside it that the text lacks, so the rest is handed back.
    """
    start, end, letters = forced.starts[run.start], forced.ends[run.stop - 1], script.letters[run]
    pieces = list(spans_of(_between(heard, start, end), vocabulary))
    before, after = _tie(script, run.start), _tie(script, run.stop)
    beside = [n for n, tie in ((run.start - 1, before), (run.stop, after)) if tie]
    forced.is_unwritten[start:end] = True
    if beside and not forced.ends[beside].any():  # It is part of an unspoken sentence.
        forced.ends[run] = 0
        return
    if sum(len(piece.word) for piece in pieces) > 2 * letters.sum() + 8:
        order = -1 if after > before else 1
        said = np.cumsum([len(piece.word) for piece in pieces[::order]])
        pieces = pieces[::order][: np.abs(said - letters.sum()).argmin() + 1][::order]
    shares = np.r_[0, letters.cumsum()] / letters.sum()
    if len(pieces) >= len(letters):
        said = np.cumsum([0, *(len(piece.word) for piece in pieces)])
        # Each token gets at least one piece, and otherwise its share of the letters.
        spare = np.interp(shares * said[-1], said, range(len(said))).round() - range(len(shares))
        spare = np.maximum.accumulate(spare.clip(0, len(pieces) - len(letters)))
        cuts = spare.astype(int) + range(len(shares))
        forced.starts[run] = [pieces[n].start for n in cuts[:-1]]
        forced.ends[run] = [pieces[n - 1].end for n in cuts[1:]]
    else:
        if pieces and pieces[-1].end - pieces[0].start >= len(letters):
            start, end = pieces[0].start, pieces[-1].end
        cuts = start + (shares * (end - start - len(letters))).round() + range(len(shares))
        forced.starts[run], forced.ends[run] = cuts[:-1], cuts[1:]
    forced.is_unwritten[forced.starts[run.start] : forced.ends[run.stop - 1]] = False


def _tie(script: Script, token: int) -> int:
    """How closely a token is bound to the one before: 2 in a word, 1 in a sentence, else 0."""
    words = slice(*(np.searchsorted(script.bounds, token, side) for side in ("left", "right")))
    return 2 if words.start == words.stop else int(not script.breaks[words].any())
