"""From the frames of a text's tokens to its words' times, and the speech that it lacks."""

import bisect
from collections.abc import Iterator
from itertools import groupby, pairwise

import numpy as np

from sonant.decode.align.estimates import estimate_unspelled
from sonant.decode.align.forcing import Emissions, Forced, force
from sonant.decode.align.transcript import ANY, Script
from sonant.decode.greedy import true_runs
from sonant.decode.words import Span, Timeline, confidence_of, spans_of, word_times
from sonant.records import AlignedWord, Stretch
from sonant.text import Vocabulary

# Untranscribed speech on both sides of a longer pause is listed as two stretches.
_STRETCH_PAUSE_SECONDS = 3.0


def align_words(
    script: Script, emissions: Emissions, vocabulary: Vocabulary, timeline: Timeline
) -> tuple[tuple[AlignedWord, ...], tuple[Stretch, ...]]:
    """A word for each of the script's, and the speech that is none of them."""
    forced = force(script, emissions)
    estimate_unspelled(script, forced, vocabulary, timeline.frame_seconds)
    spans = {n: span for n in range(len(script.words)) if (span := _span(n, script, forced))}
    others = [
        span
        for start, end in true_runs(forced.is_unwritten)
        for span in spans_of(forced.heard.between(start, end), vocabulary)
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
