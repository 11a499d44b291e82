"""Recognising chunks, with retries for omitted speech, and rejection of words that noise got.

The detector and the recogniser err in different places. The detector takes barks and cries for
speech, where the recogniser writes nothing, or a few words that it is unsure of. The recogniser now
and then passes over a whole sentence, which it does write when it is given that sentence alone.

Lengths and places are in the detector's steps of 10 ms, unless they are called samples.
"""

from collections.abc import Callable, Sequence

import numpy as np

from sonant.audio.chunks import Samples
from sonant.decode.greedy import Hypothesis, TimedTokens
from sonant.decode.words import spans_of
from sonant.recognition.omissions import (
    CERTAIN,
    LIKELY,
    MARGIN,
    SHORTEST_PART,
    SURE,
    SYLLABLE,
    Attempt,
    are_better,
    are_interjections,
    parts_to_retry,
)
from sonant.recognition.pauses import SpeechChunk
from sonant.recognition.vad import STEPS_PER_SECOND, samples_per_step
from sonant.text import Vocabulary

Recognize = Callable[[list[Samples]], list[list[Hypothesis]]]
"""The network and the search: the hypotheses of each waveform, best first."""

_RETRIES = 2
# A probability of speech.
_USUAL = 0.87
# Audio that ends in speech gets its last words early, or none, or up to two more than were said. So
# silence is added to a second attempt, and more to a chunk that is cut in or near speech.
_SILENCE, _CUT_SILENCE, _GUESSES = 25, 40, 2
# Noise gets up to this many distinct words. Less doubt is enough if they are "oh", "uh-huh", "ha"
# and the like, or if the detector's probability is below what is usual in speech.
_NOISE_WORDS, _DOUBT, _LESS_DOUBT = 3, 0.08, 0.012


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

    def attempt(chunk: SpeechChunk, hypotheses: list[Hypothesis]) -> Attempt:
        if _ends_abruptly(chunk):
            end = len(chunk.samples) / stride
            hypotheses = [_before_silence(each, end, vocabulary) for each in hypotheses]
        if _ends_abruptly(chunk) and not chunk.is_last:
            hypotheses = [_without_guesses(each, vocabulary) for each in hypotheses]
        return Attempt.of(
            chunk, hypotheses, spans_of(hypotheses[0].spikes, vocabulary), stride / step
        )

    def best_attempts(batch: list[SpeechChunk], retries: int) -> list[list[Attempt]]:
        if not batch:
            return []
        silence = 0 if retries == _RETRIES else _SILENCE
        waveforms = [
            np.pad(chunk.samples, (0, step * (_CUT_SILENCE if _ends_abruptly(chunk) else silence)))
            for chunk in batch
        ]
        firsts = list(map(attempt, batch, recognize(waveforms)))
        splits = [parts_to_retry(first, sample_rate) if retries else [] for first in firsts]
        retried = iter(best_attempts([part for parts in splits for part in parts], retries - 1))
        return [
            _choose(first, [each for _ in parts for each in next(retried)], step)
            for first, parts in zip(firsts, splits, strict=True)
        ]

    best = iter(best_attempts([chunk for chunk in chunks if not chunk.is_skipped], _RETRIES))
    return [[] if chunk.is_skipped else [each[:2] for each in next(best)] for chunk in chunks]


def _ends_abruptly(chunk: SpeechChunk) -> bool:
    if chunk.speech is None or len(chunk.speech) < SYLLABLE:
        return not chunk.is_last
    return bool(chunk.speech[-(SYLLABLE if chunk.is_last else _SILENCE) :].max(initial=0) >= LIKELY)


def _before_silence(hypothesis: Hypothesis, end: float, vocabulary: Vocabulary) -> Hypothesis:
    """Without the words from the first unsure one that starts in the silence after frame `end`."""
    tokens = hypothesis.spikes
    for index in np.flatnonzero((tokens.starts >= end) & (np.exp(tokens.peaks) < SURE)):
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
        if not (text.startswith(" ") and text[1:].isalpha() and np.exp(peak) < SURE):
            break
        stop -= 1
    return hypothesis._replace(spikes=TimedTokens(*(each[:stop] for each in tokens)))


def _choose(whole: Attempt, parts: list[Attempt], step: int) -> list[Attempt]:
    if are_better(parts, whole, step):
        return parts
    return [] if _is_noise(whole) else [whole]


def _is_noise(attempt: Attempt) -> bool:
    """Whether both models doubt the words, and they are few for the length of the sound.

    Either doubt alone would drop speech: the detector's for "six", the recogniser's for an accent.
    """
    speech, texts = attempt.chunk.speech, {word.word.casefold() for word in attempt.words}
    if speech is None or not 0 < len(texts) <= _NOISE_WORDS:
        return False
    near = (attempt.bounds + np.array([-MARGIN, MARGIN])).clip(0)
    detected = np.mean([speech[first:stop].max(initial=0) for first, stop in near])
    recognized = np.mean([word.confidence for word in attempt.words])
    steps_each = max((speech > LIKELY).sum() / len(attempt.words), SHORTEST_PART)
    doubt = (1 - detected) * (1 - recognized) * (steps_each / STEPS_PER_SECOND) ** 2
    if detected < _USUAL or are_interjections(texts):
        return bool(doubt > _LESS_DOUBT)
    return bool(doubt > _DOUBT and detected < CERTAIN)
