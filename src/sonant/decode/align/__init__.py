"""CTC forced alignment of long audio to a text that need not be quite what is said.

The text is tokenised (`transcript`) and matched to the greedy hypothesis (`anchors`). A Viterbi
search (`viterbi`) runs through the band of the trellis (`trellis`) near those matches. Characters
that the vocabulary lacks get estimated times (`wildcards`), and tokens are merged into words.

With any model, the text is first matched with the recognised words (`matching`), which shows how it
was read, and where it may be wrong (`differences`). Without a CTC head, those words also give the
times (`transfer`).
"""

import bisect
from collections.abc import Iterator

import numpy as np

from sonant.decode.align.anchors import find_anchors
from sonant.decode.align.transcript import WILDCARD, TokenizedText
from sonant.decode.align.trellis import Emissions, TokenAlignment, build_trellis, merge_repeats
from sonant.decode.align.viterbi import best_path
from sonant.decode.align.wildcards import place_wildcards
from sonant.decode.greedy import true_runs
from sonant.decode.words import Span, Timeline, confidence_of, spans_of, timed_words
from sonant.records import AlignedWord, Stretch, Word
from sonant.text import Vocabulary

# Untranscribed speech on both sides of a longer pause is listed as two passages.
_PASSAGE_PAUSE_SECONDS = 3.0

_Indexed = list[tuple[int | None, Word]]
"""Words in the order of time, each with its index in the text, or None if it is untranscribed."""


def force_align(
    transcript: TokenizedText, emissions: Emissions, vocabulary: Vocabulary, timeline: Timeline
) -> tuple[tuple[AlignedWord, ...], tuple[Stretch, ...]]:
    """A time and a status for each word of the text, and the speech that the text lacks."""
    greedy, frame_seconds = emissions.greedy(), timeline.timing.frame_seconds

    def words_between(start: int, end: int) -> list[Span]:
        return list(spans_of(greedy.between(start, end), vocabulary))

    anchors = find_anchors(greedy, transcript.tokens, is_separator=emissions.is_separator)
    trellis = build_trellis(transcript, anchors, emissions)
    path = best_path(trellis.graph, emissions.costs, lows=trellis.lows, highs=trellis.highs)
    tokens = merge_repeats(path, trellis, emissions, num_tokens=len(transcript.tokens))
    tokens = place_wildcards(
        tokens, transcript, words_between=words_between, frame_seconds=frame_seconds
    )
    untranscribed = [word for run in true_runs(tokens.is_garbage) for word in words_between(*run)]
    # A word's edges depend on its neighbours, whether they are in the text or not.
    spans = [*_merge_tokens(tokens, transcript), *((None, span) for span in untranscribed)]
    spans.sort(key=lambda item: item[1].start)
    timed = timed_words((span for _, span in spans), timeline)
    words = [(index, word) for (index, _), word in zip(spans, timed, strict=True)]
    aligned = _aligned_words(words, transcript, timeline.offset)
    return tuple(aligned), tuple(untranscribed_passages(words))


def _merge_tokens(tokens: TokenAlignment, transcript: TokenizedText) -> Iterator[tuple[int, Span]]:
    """The index and the frames of each word that was found in the audio."""
    for index, word in enumerate(transcript.words):
        first, stop = transcript.bounds[index : index + 2]
        if first < stop and tokens.ends[first]:
            peaks = tokens.peaks[first:stop][transcript.tokens[first:stop] != WILDCARD].tolist()
            start, end = tokens.starts[first], tokens.ends[stop - 1]
            yield index, Span(word, start, end, confidence_of(peaks))


def _aligned_words(
    words: _Indexed, transcript: TokenizedText, offset: float
) -> Iterator[AlignedWord]:
    """Every word of the text. One that was not found gets an instant between its neighbours."""
    found, bounds = {index: word for index, word in words if index is not None}, transcript.bounds
    has_wildcard = np.diff(np.r_[0, np.cumsum(transcript.tokens == WILDCARD)][bounds]) > 0
    with_tokens = np.flatnonzero(np.diff(bounds)).tolist()
    now = next(iter(found.values())).start if found else float(offset)
    for index, text in enumerate(transcript.words):
        if word := found.get(index):
            now, is_estimated = word.end, has_wildcard[index]
            yield AlignedWord(
                text, word.start, now, word.confidence, "estimated" if is_estimated else "aligned"
            )
            continue
        owner = index
        if with_tokens and bounds[index] == bounds[index + 1]:
            # A dash has no tokens. It goes with the word before, unless it opens a sentence.
            place = bisect.bisect(with_tokens, index) - (not transcript.breaks[index])
            owner = with_tokens[min(max(place, 0), len(with_tokens) - 1)]
        if owner > index and owner in found:
            now = found[owner].start
        yield AlignedWord(text, now, now, 0.0, "estimated" if owner in found else "unspoken")


def untranscribed_passages(words: _Indexed) -> Iterator[Stretch]:
    """A word of the text, or a long pause, ends a passage."""
    passages: list[list[Word]] = [[]]
    for index, word in words:
        last = passages[-1]
        if last and (index is not None or word.start - last[-1].end > _PASSAGE_PAUSE_SECONDS):
            passages.append([])
        if index is None:
            passages[-1].append(word)
    for passage in filter(None, passages):
        yield Stretch(passage[0].start, passage[-1].end, " ".join(each.word for each in passage))
