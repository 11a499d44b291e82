"""Where words begin and end, given where a model emitted their tokens.

A model emits each token on a frame or two, so a word's tokens start late and end early. Between two
words in running speech, the edge is put in the gap. Beside a pause, the word is followed until its
sound has died away. Punctuation has no sound, and may be emitted anywhere in the pause, so it
counts for neither times nor confidence.
"""

import math
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, groupby, pairwise
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float

from sonant.audio.chunks import Samples
from sonant.audio.loudness import measure_levels
from sonant.decode.edges import EdgeWeights, RoughWord, refine_edges
from sonant.decode.greedy import TimedTokens
from sonant.records import JoinedWord, Word
from sonant.text import Vocabulary
from sonant.text.normalizer import SPOKEN_MARKS
from sonant.text.unspaced import find_word_starts

# A sound has died away once it is this near the level of the pause, or this far below the word.
_ABOVE_PAUSE_DECIBELS, _BELOW_WORD_DECIBELS = 6.0, 50.0
_NEARBY_SECONDS = 0.6
# Unicode calls these punctuation, but they are spoken, or spelled as part of a word.
_SPOKEN_SIGNS = frozenset(f"'-/{SPOKEN_MARKS}")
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
        weights: If given, the edges then move to where the levels fit the words' letters.
    """

    pause_seconds: float
    join_shift_seconds: float
    start: Edge
    end: Edge
    shortest_seconds: float = 0
    weights: EdgeWeights | None = None


# Fitted with wav2vec2-base-960h to Montreal Forced Aligner times for 40 LibriSpeech utterances.
CTC_WORD_EDGES = WordEdges(0.19, -0.01, start=Edge(0.04, 1.0, 0.2), end=Edge(0.07, 0.6, 0.3))


class FrameTiming(NamedTuple):
    """How a model's frames lie in time. A streaming model emits a token `lag_frames` late."""

    frame_seconds: float
    edges: WordEdges
    lag_frames: int = 0


class Timeline(NamedTuple):
    """What turns one recording's frames into seconds. `offset` is added to all times.

    `levels` are pre-emphasised, so that consonants count. `plain_levels` are not, and only edges
    whose weights have two measures of level need them.
    """

    timing: FrameTiming
    duration: float
    levels: Float[np.ndarray, "frames parts"]  # In decibels.
    offset: float = 0
    plain_levels: Float[np.ndarray, "frames parts"] | None = None

    @classmethod
    def measure(
        cls, samples: Samples, sample_rate: int, timing: FrameTiming, offset: float = 0
    ) -> Self:
        """That of a waveform, with both measures of level."""
        stride = round(timing.frame_seconds * sample_rate)
        levels = partial(measure_levels, samples, sample_rate, stride, -(-len(samples) // stride))
        return cls(timing, len(samples) / sample_rate, levels(), offset, levels(emphasize=False))


class Span(NamedTuple):
    """A word, from the first frame of its first spoken token to the end of its last.

    Punctuation alone has no frames, and touches the word that it belongs to. `last_frames` and
    `last_letters` are the size of the last spoken token, if that is known. One that `is_joined`
    has no space before it.
    """

    word: str
    start: int
    end: int
    confidence: float
    last_frames: int = 1
    last_letters: int = 1
    is_joined: bool = False

    @property
    def is_spoken(self) -> bool:
        return self.end > self.start


def word_times(spans: Sequence[Span], timeline: Timeline) -> list[list[float]]:
    """A start and an end for each word: in order, and within the audio."""
    if not spans:
        return []
    times = np.zeros((len(spans), 2))
    if spoken := [n for n, span in enumerate(spans) if span.is_spoken]:
        times[spoken] = _spoken_times([spans[n] for n in spoken], timeline)
    # An opening mark goes to the start of its word. Ordering puts a closing one at the end of its.
    for n in spoken:
        if n and not spans[n - 1].is_spoken and spans[n - 1].start == spans[n].start:
            times[n - 1] = times[n, 0]
    # With each word's least length taken out, the times need only be put in order.
    shortest = min(timeline.timing.edges.shortest_seconds, timeline.duration / len(spans))
    reserved = shortest * (np.arange(1, times.size + 1) // 2)
    ordered = np.maximum.accumulate(times.ravel() - reserved)
    ordered = ordered.clip(0, timeline.duration - reserved[-1]) + reserved
    last = math.floor(round((timeline.offset + timeline.duration) * 1000, 6)) / 1000
    return (ordered + timeline.offset).round(3).clip(max=last).reshape(-1, 2).tolist()


def _spoken_times(spans: list[Span], timeline: Timeline) -> Float[np.ndarray, "words 2"]:
    frame_seconds, edges, lag_frames = timeline.timing
    firsts, stops = (np.array([(span.start, span.end) for span in spans]).T - lag_frames).clip(0)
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
    times = times.ravel()[1:-1].reshape(-1, 2)
    if edges.weights is None or not len(levels):
        return times
    words = [
        RoughWord(span.word, start, end, span.last_frames * frame_seconds, span.last_letters, gap)
        for span, (start, end), gap in zip(spans, times.tolist(), (rights - lefts)[1:], strict=True)
    ]
    measures = [each.ravel() for each in (levels, timeline.plain_levels) if each is not None]
    return refine_edges(words, measures, step, edges.weights)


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


def confidence_of(peaks: list[float]) -> float:
    """The geometric mean of the tokens' peak probabilities, or 0 if there are none."""
    return round(math.exp(min(sum(peaks) / len(peaks), 0)), 4) if peaks else 0.0


class _Character(NamedTuple):
    text: str
    start: int
    end: int
    peak: float


def spans_of(tokens: TimedTokens, vocabulary: Vocabulary) -> Iterator[Span]:
    """The words that the tokens spell."""
    frame = None  # Where the word before ends.
    words = chain(_words(tokens, vocabulary), [([], False)])
    for (word, is_joined), (following, _) in pairwise(words):
        text, spoken = "".join(each.text for each in word), _spoken(word)
        confidence = confidence_of([each.peak for each in spoken or word])
        if spoken:
            last = spoken[-1]
            frame, letters = last.end, sum(each.start == last.start for each in spoken)
            length = frame - last.start
            yield Span(text, spoken[0].start, frame, confidence, length, letters, is_joined)
            continue
        if frame is None or text[0] in _OPENING_MARKS:
            frame = (_spoken(following) or word)[0].start
        yield Span(text, frame, frame, confidence, is_joined=is_joined)


def _words(tokens: TimedTokens, vocabulary: Vocabulary) -> Iterator[tuple[list[_Character], bool]]:
    """The characters of each word, and whether it has no space before it.

    A model of bytes writes any script as people do, so it may leave out the spaces between words.
    """
    runs = groupby(_characters(tokens, vocabulary), lambda each: each.text.isspace())
    for run in (list(run) for is_space, run in runs if not is_space):
        text = "".join(each.text for each in run)
        starts = find_word_starts(text) if vocabulary.byte_level else [0]
        for first, stop in pairwise([*starts, len(run)]):
            yield run[first:stop], first > 0


def _characters(tokens: TimedTokens, vocabulary: Vocabulary) -> Iterator[_Character]:
    ids, starts, ends, peaks = (each.tolist() for each in tokens)
    for n, text in enumerate(vocabulary.spell_each(ids)):
        if n and not vocabulary.starts_character(ids[n]):
            starts[n], peaks[n] = starts[n - 1], min(peaks[n - 1], peaks[n])
        for character in text:
            yield _Character(character, starts[n], max(ends[n], starts[n] + 1), peaks[n])


def _spoken(word: list[_Character]) -> list[_Character]:
    return [each for each in word if not _is_punctuation(each.text)]


def _is_punctuation(character: str) -> bool:
    return unicodedata.category(character).startswith("P") and character not in _SPOKEN_SIGNS


def timed_words(spans: Iterable[Span], timeline: Timeline) -> tuple[Word, ...]:
    """From frames to seconds, with the edges corrected. The spans must be in order."""
    spans = list(spans)
    return tuple(
        (JoinedWord if span.is_joined else Word)(span.word, start, end, span.confidence)
        for span, (start, end) in zip(spans, word_times(spans, timeline), strict=True)
    )
