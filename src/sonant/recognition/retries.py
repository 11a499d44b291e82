"""Recognising chunks, with retries for omitted speech, and rejection of words that noise got.

The detector and the recogniser err in different places. The detector takes barks and cries for
speech, where the recogniser writes nothing, or a few words that it is unsure of. The recogniser now
and then passes over a whole sentence, which it does write when it is given that sentence alone.

Lengths and places are in the detector's steps of 10 ms, unless they are called samples.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from sonant.audio.chunks import Samples
from sonant.audio.loudness import measure_levels
from sonant.decode.greedy import Hypothesis, TimedTokens
from sonant.decode.words import Span, spans_of
from sonant.recognition.pauses import SpeechChunk, find_pause
from sonant.recognition.vad import STEPS_PER_SECOND, Probabilities, find_runs, samples_per_step
from sonant.text import Vocabulary

Recognize = Callable[[list[Samples]], list[list[Hypothesis]]]
"""The network and the search: the hypotheses of each waveform, best first."""

# Probabilities of speech.
_LIKELY, _SURE, _USUAL, _CERTAIN = 0.5, 0.8, 0.87, 0.95
# With no detector, speech is this far above a chunk's quietest tenth, and this near its loudest.
_ABOVE_NOISE_DECIBELS, _BELOW_SPEECH_DECIBELS = 10, 25
# This much sure speech between two words is an omission. Its edges are sought this far into it.
_OMISSION, _REACH = 70, 30
_SYLLABLE, _SHORTEST_PART = 10, 45
# A second attempt must find this many more words, or any if there were none.
_GAIN, _RETRIES = 3, 2
# Audio that ends in speech gets its last words early, or none, or up to two more than were said. So
# silence is added to a second attempt, and more to a chunk that is cut in or near speech.
_SILENCE, _CUT_SILENCE, _GUESSES = 25, 40, 2
# A chunk up to this long that got no words is trimmed to this margin, and a longer one is halved.
_SHORT, _MARGIN = 400, 10
# Noise gets up to this many distinct words. Less doubt is enough if they are "oh", "uh-huh", "ha"
# and the like, or if the detector's probability is below what is usual in speech.
_NOISE_WORDS, _DOUBT, _LESS_DOUBT = 3, 0.08, 0.012
_INTERJECTION = re.compile(r"a+|o+|[aou]+h+|u+m+|h+m+|m+h?m+|(h[au]+)+h?")


class _Attempt(NamedTuple):
    """A chunk, its hypotheses, and the spoken words of the best with their first and last steps."""

    chunk: SpeechChunk
    hypotheses: list[Hypothesis]
    words: list[Span]
    bounds: Int[np.ndarray, "words 2"]


def recognize_chunks(
    chunks: Sequence[SpeechChunk],
    recognize: Recognize,
    *,
    vocabulary: Vocabulary,
    sample_rate: int,
    stride: int,
) -> list[list[tuple[SpeechChunk, list[Hypothesis]]]]:
    """For each chunk, the parts of it that were recognised, in order, with their hypotheses.

    A chunk has no part if it is skipped or proves to be noise, and several if speech was omitted
    from the whole. A hypothesis counts its frames, of `stride` samples, from the start of its part.
    """
    step = samples_per_step(sample_rate)

    def attempt(chunk: SpeechChunk, hypotheses: list[Hypothesis]) -> _Attempt:
        if _ends_abruptly(chunk):
            end = len(chunk.samples) / stride
            hypotheses = [_before_silence(each, end, vocabulary) for each in hypotheses]
        if _ends_abruptly(chunk) and not chunk.is_last:
            hypotheses = [_without_guesses(each, vocabulary) for each in hypotheses]
        words = [span for span in spans_of(hypotheses[0].spikes, vocabulary) if span.is_spoken]
        frames = np.array([(word.start, word.end) for word in words], int).reshape(-1, 2)
        return _Attempt(chunk, hypotheses, words, frames * stride // step)

    def best_attempts(batch: list[SpeechChunk], retries: int) -> list[list[_Attempt]]:
        if not batch:
            return []
        silence = 0 if retries == _RETRIES else _SILENCE
        waveforms = [
            np.pad(chunk.samples, (0, step * (_CUT_SILENCE if _ends_abruptly(chunk) else silence)))
            for chunk in batch
        ]
        firsts = list(map(attempt, batch, recognize(waveforms)))
        splits = [_parts_to_retry(first, sample_rate) if retries else [] for first in firsts]
        retried = iter(best_attempts([part for parts in splits for part in parts], retries - 1))
        return [
            _choose(first, [each for _ in parts for each in next(retried)], step)
            for first, parts in zip(firsts, splits, strict=True)
        ]

    best = iter(best_attempts([chunk for chunk in chunks if not chunk.is_skipped], _RETRIES))
    return [[] if chunk.is_skipped else [each[:2] for each in next(best)] for chunk in chunks]


def _ends_abruptly(chunk: SpeechChunk) -> bool:
    if chunk.speech is None or len(chunk.speech) < _SYLLABLE:
        return not chunk.is_last
    return bool(
        chunk.speech[-(_SYLLABLE if chunk.is_last else _SILENCE) :].max(initial=0) >= _LIKELY
    )


def _before_silence(hypothesis: Hypothesis, end: float, vocabulary: Vocabulary) -> Hypothesis:
    """Without the words from the first unsure one that starts in the silence after frame `end`."""
    tokens = hypothesis.spikes
    for index in np.flatnonzero((tokens.starts >= end) & (np.exp(tokens.peaks) < _SURE)):
        if index and vocabulary.spell(tokens.tokens[index]).startswith(" "):
            return hypothesis._replace(spikes=TimedTokens(*(each[:index] for each in tokens)))
    return hypothesis


def _without_guesses(hypothesis: Hypothesis, vocabulary: Vocabulary) -> Hypothesis:
    """Where audio is cut inside a sentence, a transducer may go on with a likely word or two.

    Those are single tokens that it is unsure of, with no punctuation after them. That tells nothing
    about a model that writes none.
    """
    tokens = hypothesis.spikes
    texts = [vocabulary.spell(token) for token in tokens.tokens.tolist()]
    if not any(text.endswith((".", ",", "?")) for text in texts):
        return hypothesis
    stop = len(texts)
    for text, peak in zip(texts[::-1][:_GUESSES], tokens.peaks[::-1], strict=False):
        if not (text.startswith(" ") and text[1:].isalpha() and np.exp(peak) < _SURE):
            break
        stop -= 1
    return hypothesis._replace(spikes=TimedTokens(*(each[:stop] for each in tokens)))


def _choose(whole: _Attempt, parts: list[_Attempt], step: int) -> list[_Attempt]:
    """The parts, if they have more words in all, or fill an omission and have no fewer."""
    words = [word.word for part in parts for word in part.words]
    least = _GAIN if whole.words or whole.chunk.speech is None else 1
    gain, filled = len(words) - len(whole.words), 0
    for part in parts:
        middles = part.bounds.mean(axis=1) + (part.chunk.start - whole.chunk.start) / step
        starts, stops = (whole.bounds + np.array([-_REACH, _REACH])).T
        filled += sum(not ((starts <= each) & (each <= stops)).any() for each in middles)
    if gain >= 0 and max(gain, filled) >= least and not _are_interjections(words):
        return parts
    return [] if _is_noise(whole) else [whole]


def _is_noise(attempt: _Attempt) -> bool:
    """Whether both models doubt the words, and they are few for the length of the sound.

    Either doubt alone would drop speech: the detector's for "six", the recogniser's for an accent.
    """
    speech, texts = attempt.chunk.speech, {word.word.casefold() for word in attempt.words}
    if speech is None or not 0 < len(texts) <= _NOISE_WORDS:
        return False
    near = (attempt.bounds + np.array([-_MARGIN, _MARGIN])).clip(0)
    detected = np.mean([speech[first:stop].max(initial=0) for first, stop in near])
    recognized = np.mean([word.confidence for word in attempt.words])
    steps_each = max((speech > _LIKELY).sum() / len(attempt.words), _SHORTEST_PART)
    doubt = (1 - detected) * (1 - recognized) * (steps_each / STEPS_PER_SECOND) ** 2
    if detected < _USUAL or _are_interjections(texts):
        return bool(doubt > _LESS_DOUBT)
    return bool(doubt > _DOUBT and detected < _CERTAIN)


def _are_interjections(words: Iterable[str]) -> bool:
    return all(map(_INTERJECTION.fullmatch, re.findall(r"\w+", " ".join(words).casefold())))


def _parts_to_retry(attempt: _Attempt, sample_rate: int) -> list[SpeechChunk]:
    """If speech got no words: the chunk in parts, of which that speech is one."""
    chunk, step = attempt.chunk, samples_per_step(sample_rate)
    if chunk.speech is None and chunk.is_last and not chunk.start:
        return []  # With no detector, a whole clip gets the model's own text.
    is_speech = _is_loud(chunk, sample_rate) if chunk.speech is None else chunk.speech > _SURE
    length = len(is_speech)
    if attempt.words:
        searches = _omission_edges(attempt.bounds, is_speech)
    elif is_speech.sum() < _SYLLABLE or not _is_clearly_speech(chunk.speech):
        return []  # Pressed for words, a recogniser would find them in noise.
    elif length > _SHORT:
        searches = [(length // 4, 3 * length // 4)]
    elif chunk.speech is None:
        return []
    else:  # Much silence skews the normalisation of a short clip's features.
        runs = find_runs(chunk.speech > _LIKELY)
        first, stop = max(runs[0, 0] - _MARGIN, 0), min(runs[-1, 1] + _MARGIN, length)
        return [_part(chunk, first, stop, step)]
    cuts = [0]
    for first, stop in searches:
        within = _part(chunk, first, stop, step)
        cut = first + find_pause(within.samples, sample_rate, within.speech) // step
        if cuts[-1] + _SHORTEST_PART <= cut <= length - _SHORTEST_PART:
            cuts.append(cut)
    return [_part(chunk, *each, step) for each in pairwise([*cuts, length])] if cuts[1:] else []


def _is_clearly_speech(speech: Probabilities | None) -> bool:
    """Whether the detector is certain of half of what it found, or of a sentence's worth."""
    return speech is None or (speech > _CERTAIN).sum() >= min(
        (speech > _LIKELY).sum() / 2, _SHORT / 2
    )


def _omission_edges(
    bounds: Int[np.ndarray, "words 2"], is_speech: Bool[np.ndarray, " steps"]
) -> list[tuple[int, int]]:
    """The stretches in which speech that got no words begins or ends beside a word."""
    edges = []
    gaps = np.r_[0, bounds.ravel(), len(is_speech)].reshape(-1, 2).tolist()
    for n, (first, stop) in enumerate(gaps):
        if len(omitted := first + np.flatnonzero(is_speech[first:stop])) < _OMISSION:
            continue
        if n > 0:
            edges.append((max(first - _MARGIN, 0), int(omitted[_REACH])))
        if n < len(bounds):
            edges.append((int(omitted[-_REACH]), stop + _MARGIN))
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
