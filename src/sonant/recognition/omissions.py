"""Finding speech that a recogniser passed over, and the parts in which to try its chunk again.

Lengths and places are in the detector's steps of 10 ms, unless they are called samples.
"""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Int

from sonant.audio.loudness import measure_levels
from sonant.decode.words import Span
from sonant.recognition.pauses import SpeechChunk, find_pause
from sonant.recognition.vad import Probabilities, find_runs, join_runs, samples_per_step

# Probabilities of speech.
LIKELY, SURE, CERTAIN = 0.5, 0.8, 0.95
SYLLABLE, SHORTEST_PART = 10, 45
# A chunk up to this long that got no words is trimmed to this margin, and a longer one is halved.
_SHORT, MARGIN = 400, 10
# With no detector, speech is this far above a chunk's quietest tenth, and this near its loudest.
_ABOVE_NOISE_DECIBELS, _BELOW_SPEECH_DECIBELS = 10, 25
# This much sure speech between two words is an omission. Its edges are sought this far into it.
_OMISSION, _REACH = 70, 30
# A second attempt must find this many more words, or any if there were none.
_GAIN = 3
_INTERJECTION = re.compile(r"a+|o+|[aou]+h+|u+m+|h+m+|m+h?m+|(h[au]+)+h?")


class Attempt(NamedTuple):
    """A chunk, what a search made of it, and its spoken words with their first and last steps."""

    chunk: SpeechChunk
    result: Any
    words: list[Span]
    bounds: Int[np.ndarray, "words 2"]

    @classmethod
    def of(cls, chunk: SpeechChunk, result: Any, spans: Iterable[Span], frame_steps: float) -> Self:
        words = [span for span in spans if span.is_spoken]
        frames = np.array([(word.start, word.end) for word in words]).reshape(-1, 2)
        return cls(chunk, result, words, (frames * frame_steps).astype(int))


def are_better(parts: Sequence[Attempt], whole: Attempt, step: int, least: int = _GAIN) -> bool:
    """Whether the parts have more words in all, or fill an omission and have no fewer."""
    words = [word.word for part in parts for word in part.words]
    least = least if whole.words or whole.chunk.speech is None else 1
    gain, filled = len(words) - len(whole.words), 0
    for part in parts:
        middles = part.bounds.mean(axis=1) + (part.chunk.start - whole.chunk.start) / step
        starts, stops = (whole.bounds + np.array([-_REACH, _REACH])).T
        filled += sum(not ((starts <= each) & (each <= stops)).any() for each in middles)
    return gain >= 0 and max(gain, filled) >= least and not are_interjections(words)


def are_interjections(words: Iterable[str]) -> bool:
    return all(map(_INTERJECTION.fullmatch, re.findall(r"\w+", " ".join(words).casefold())))


def parts_to_retry(
    attempt: Attempt, sample_rate: int, omission: int = _OMISSION
) -> list[SpeechChunk]:
    """If speech got no words: the chunk in parts, of which that speech is one."""
    chunk, step = attempt.chunk, samples_per_step(sample_rate)
    if chunk.speech is None and chunk.is_last and not chunk.start:
        return []  # With no detector, a whole clip gets the model's own text.
    is_speech = _is_loud(chunk, sample_rate) if chunk.speech is None else chunk.speech > SURE
    length = len(is_speech)
    if attempt.words:
        return _cut(chunk, _omission_edges(attempt.bounds, is_speech, omission), sample_rate)
    if is_speech.sum() < SYLLABLE or not _is_clearly_speech(chunk.speech):
        return []  # Pressed for words, a recogniser would find them in noise.
    if length > _SHORT or chunk.speech is None:
        return halves(chunk, sample_rate)
    # Much silence skews the normalisation of a short clip's features.
    runs = find_runs(chunk.speech > LIKELY)
    return [_part(chunk, max(runs[0, 0] - MARGIN, 0), min(runs[-1, 1] + MARGIN, length), step)]


def halves(chunk: SpeechChunk, sample_rate: int) -> list[SpeechChunk]:
    """Its parts before and after the best pause near its middle, or none if it is short."""
    length = -(-len(chunk.samples) // samples_per_step(sample_rate))
    return _cut(chunk, [(length // 4, 3 * length // 4)] * (length > _SHORT), sample_rate)


def phrases(chunk: SpeechChunk, sample_rate: int) -> list[SpeechChunk]:
    """Its parts between all its pauses, or none if it has no pause."""
    is_speech = _is_loud(chunk, sample_rate) if chunk.speech is None else chunk.speech > SURE
    runs = join_runs(find_runs(is_speech), 2 * SYLLABLE)
    return _cut(chunk, runs.ravel()[1:-1].reshape(-1, 2).tolist(), sample_rate)


def _cut(
    chunk: SpeechChunk, searches: list[tuple[int, int]], sample_rate: int
) -> list[SpeechChunk]:
    """At the best pause in each of these stretches."""
    step, cuts = samples_per_step(sample_rate), [0]
    length = -(-len(chunk.samples) // step)
    for first, stop in searches:
        within = _part(chunk, first, stop, step)
        cut = first + find_pause(within.samples, sample_rate, within.speech) // step
        if cuts[-1] + SHORTEST_PART <= cut <= length - SHORTEST_PART:
            cuts.append(cut)
    return [_part(chunk, *each, step) for each in pairwise([*cuts, length])] if cuts[1:] else []


def _is_clearly_speech(speech: Probabilities | None) -> bool:
    """Whether the detector is certain of half of what it found, or of a sentence's worth."""
    return speech is None or (speech > CERTAIN).sum() >= min(
        (speech > LIKELY).sum() / 2, _SHORT / 2
    )


def _omission_edges(
    bounds: Int[np.ndarray, "words 2"], is_speech: Bool[np.ndarray, " steps"], omission: int
) -> list[tuple[int, int]]:
    """The stretches in which speech that got no words begins or ends beside a word."""
    edges = []
    gaps = np.r_[0, bounds.ravel(), len(is_speech)].reshape(-1, 2).tolist()
    for n, (first, stop) in enumerate(gaps):
        if len(omitted := first + np.flatnonzero(is_speech[first:stop])) < omission:
            continue
        if n > 0:
            edges.append((max(first - MARGIN, 0), int(omitted[_REACH])))
        if n < len(bounds):
            edges.append((int(omitted[-_REACH]), stop + MARGIN))
    return edges


def _is_loud(chunk: SpeechChunk, sample_rate: int) -> Bool[np.ndarray, " steps"]:
    step = samples_per_step(sample_rate)
    count = -(-len(chunk.samples) // step)
    levels = measure_levels(chunk.samples, sample_rate, step, count).ravel()
    noise, speech = np.quantile(levels, [0.1, 0.9])
    return levels > max(noise + _ABOVE_NOISE_DECIBELS, speech - _BELOW_SPEECH_DECIBELS)


def _part(chunk: SpeechChunk, first: int, stop: int, step: int) -> SpeechChunk:
    return SpeechChunk(
        chunk.samples[first * step : stop * step],
        chunk.start + int(first) * step,
        is_last=chunk.is_last and stop * step >= len(chunk.samples),
        speech=None if chunk.speech is None else chunk.speech[first:stop],
    )
