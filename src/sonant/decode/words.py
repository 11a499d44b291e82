"""Where words begin and end, given where a model emitted their tokens.

A model emits each token on a frame or two, so a word's tokens start late and end early. Between two
words in running speech, the edge is put in the gap. Beside a pause, the word is followed until its
sound has died away. Punctuation has no sound, and may be emitted anywhere in the pause, so it
counts for neither times nor confidence.
"""

import math
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from sonant.decode.greedy import TimedTokens
from sonant.records import Word
from sonant.text import Vocabulary

# A sound has died away once it is this near the level of the pause, or this far below the word.
_ABOVE_PAUSE_DECIBELS, _BELOW_WORD_DECIBELS = 6.0, 50.0
_NEARBY_SECONDS = 0.6
# Unicode calls these punctuation, but they are spoken, or spelled as part of a word.
_SPOKEN_SIGNS = frozenset("'-%‰&@#§/")
_OPENING_MARKS = frozenset("¿¡«„([")


class Edge(NamedTuple):
    """An edge lies `base + share * sound` seconds outside its token, for `sound` up to `most`."""

    base: float
    share: float
    most: float


class WordEdges(NamedTuple):
    """How the words of one model family lie around the frames at which it emits their tokens.

    Attributes:
        pause_seconds: A longer gap between two tokens may hold a pause.
        join_shift_seconds: In a shorter gap, the words meet this far after its middle.
        shortest_seconds: The least that a word lasts, even if it shares a frame with others.
    """

    pause_seconds: float
    join_shift_seconds: float
    start: Edge
    end: Edge
    shortest_seconds: float = 0


# Fitted with wav2vec2-base-960h to Montreal Forced Aligner times for 40 LibriSpeech utterances.
CTC_WORD_EDGES = WordEdges(0.19, -0.01, start=Edge(0.04, 1.0, 0.2), end=Edge(0.07, 0.6, 0.3))


class FrameTiming(NamedTuple):
    """How a model's frames lie in time. A streaming model emits a token `lag_frames` late."""

    frame_seconds: float
    edges: WordEdges
    lag_frames: int = 0


class Timeline(NamedTuple):
    """What turns one recording's frames into seconds. `offset` is added to all times."""

    timing: FrameTiming
    duration: float
    levels: Float[np.ndarray, "frames parts"]  # In decibels.
    offset: float = 0


def word_times(spans: Int[np.ndarray, "words 2"], timeline: Timeline) -> list[list[float]]:
    """A start and an end for each word's first and last frames: in order, and within the audio.

    A span of no frames is punctuation alone. It is put at the edge of the word that it touches.
    """
    if not len(spans):
        return []
    is_spoken = spans[:, 1] > spans[:, 0]
    times = np.zeros(spans.shape)
    times[is_spoken] = _spoken_times(spans[is_spoken], timeline)
    for n in np.flatnonzero(~is_spoken[:-1] & is_spoken[1:] & (spans[:-1, 0] == spans[1:, 0])):
        times[n] = times[n + 1, 0]
    # With each word's least length taken out, the times need only be put in order.
    shortest = min(timeline.timing.edges.shortest_seconds, timeline.duration / len(spans))
    reserved = shortest * (np.arange(1, times.size + 1) // 2)
    ordered = np.maximum.accumulate(times.ravel() - reserved)
    ordered = ordered.clip(0, timeline.duration - reserved[-1]) + reserved
    last = math.floor(round((timeline.offset + timeline.duration) * 1000, 6)) / 1000
    return (ordered + timeline.offset).round(3).clip(max=last).reshape(-1, 2).tolist()


def _spoken_times(
    spans: Int[np.ndarray, "words 2"], timeline: Timeline
) -> Float[np.ndarray, "words 2"]:
    frame_seconds, edges, lag_frames = timeline.timing
    firsts, stops = (spans.T - lag_frames).clip(0)
    starts, ends = np.stack([firsts, np.maximum(stops, firsts + 1)]) * frame_seconds
    # Gap n lies before word n, and the last one after them all.
    lefts, rights = np.r_[0, ends], np.r_[starts, timeline.duration]
    joins = (lefts + rights) / 2 + edges.join_shift_seconds
    times = np.stack([joins, joins], axis=1)
    is_pause = rights - lefts > edges.pause_seconds
    is_pause[[0, -1]] = True
    levels, step = timeline.levels.ravel(), frame_seconds / timeline.levels.shape[1]
    for n in np.flatnonzero(is_pause).tolist():
        left, right = round(lefts[n] / step), round(rights[n] / step)
        end = lefts[n] + _reach(levels, left, right, step, edges.end)
        start = rights[n] - _reach(
            levels[::-1], len(levels) - right, len(levels) - left, step, edges.start
        )
        times[n] = (end + start) / 2 if end > start and 0 < n < len(spans) else (end, start)
    return times.ravel()[1:-1].reshape(-1, 2)


def _reach(levels: np.ndarray, first: int, stop: int, step: float, side: Edge) -> float:
    """How far a word that is emitted up to level `first` reaches into the gap that follows."""
    first, nearby = max(first, 0), round(_NEARBY_SECONDS / step)
    word = levels[max(0, first - nearby // 2) : first]
    gap = levels[first : min(stop, first + nearby)]
    if len(gap) < 3 or not len(word):
        return side.base
    smooth = np.convolve(gap, np.ones(3) / 3, "valid")
    pause = np.sort(smooth)[len(smooth) // 5]
    is_quiet = smooth <= max(pause + _ABOVE_PAUSE_DECIBELS, word.max() - _BELOW_WORD_DECIBELS)
    return side.base + side.share * min(float(is_quiet.argmax()) * step, side.most)


class Span(NamedTuple):
    """A word, from the first frame of its first spoken token to the end of its last."""

    word: str
    start: int
    end: int
    confidence: float


def confidence_of(peaks: list[float]) -> float:
    """The geometric mean of the tokens' peak probabilities, or 0 if there are none."""
    return round(math.exp(min(sum(peaks) / len(peaks), 0)), 4) if peaks else 0.0


def spans_of(tokens: TimedTokens, vocabulary: Vocabulary) -> Iterator[Span]:
    """The words that the tokens spell."""
    characters = (
        (character, start, end, peak)
        for token, start, end, peak in zip(*(each.tolist() for each in tokens), strict=True)
        for character in vocabulary.spell(token)
    )
    runs = groupby(characters, lambda item: item[0].isspace())
    words = [list(group) for is_space, group in runs if not is_space]
    spoken = [[item for item in word if not _is_punctuation(item[0])] for word in words]
    end = None
    for n, word in enumerate(words):
        text = "".join(character for character, *_ in word)
        _, starts, ends, peaks = zip(*spoken[n] or word, strict=True)
        if spoken[n]:
            start, end = starts[0], max(ends[-1], starts[-1] + 1)
        else:
            is_opening = end is None or text[0] in _OPENING_MARKS
            following = spoken[n + 1] if n + 1 < len(words) and is_opening else None
            start = end = following[0][1] if following else starts[0] if end is None else end
        yield Span(text, start, end, confidence_of(list(peaks)))


def _is_punctuation(character: str) -> bool:
    return unicodedata.category(character).startswith("P") and character not in _SPOKEN_SIGNS


def timed_words(spans: Iterable[Span], timeline: Timeline) -> tuple[Word, ...]:
    """From frames to seconds, with the edges corrected. The spans must be in order."""
    spans = list(spans)
    times = word_times(np.array([(span.start, span.end) for span in spans]), timeline)
    return tuple(
        Word(span.word, start, end, span.confidence)
        for span, (start, end) in zip(spans, times, strict=True)
    )
