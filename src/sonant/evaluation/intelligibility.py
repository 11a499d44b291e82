"""The intelligibility test: scoring a voice by a recogniser's transcripts of its speech."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sonant.audio import read_utterance
from sonant.audio.loudness import trim_and_normalize
from sonant.errors import AudioError, TextError, name_some, warn
from sonant.evaluation.normalization import Normalization
from sonant.evaluation.system import Hypotheses
from sonant.recognition.recognizer import Recognizer
from sonant.records import Progress, ScoredUtterance, Utterance
from sonant.synthesis.voice import Voice
from sonant.text import score
from sonant.text.abbreviations import expand_abbreviations
from sonant.text.numbers import spell_numbers


def measure_intelligibility(
    voice: Voice,
    recognizer: Recognizer,
    utterances: Sequence[Utterance],
    normalization: Normalization,
    progress: Progress,
) -> Hypotheses:
    """Transcribe each text three ways: synthesised, as recorded, and through the vocoder."""

    def transcribe(each: Utterance, samples: np.ndarray) -> str:
        language = each.language if recognizer.languages else None
        result = recognizer.transcribe(samples, sample_rate=voice.sample_rate, language=language)
        return normalization(each, result.text)

    def reference(each: Utterance) -> str:
        text = each.text or ""
        if voice.symbols.english_numbers:
            text = spell_numbers(expand_abbreviations(text))
        return normalization(each, text)

    failed = _unspeakable(voice, utterances)
    speakable = [each for each in utterances if each.id not in failed]
    speeches = voice.speak_all(each.text or "" for each in speakable)
    scored: list[ScoredUtterance] = []
    recorded, unstopped, unread, seconds = [], [], [], 0.0
    for each, speech in zip(speakable, speeches, strict=True):
        progress("Synthesising and transcribing", len(scored), len(speakable))
        text, hypothesis = reference(each), transcribe(each, speech.samples)
        scored.append(ScoredUtterance(each.id, each.speaker, text, hypothesis, hypothesis))
        seconds += speech.duration
        unstopped += [] if speech.stopped else [each.id]
        try:
            whole = read_utterance(each, voice.sample_rate)
            vocoded = voice.synthesizer.resynthesize(trim_and_normalize(whole, voice.sample_rate))
            recorded.append((text, transcribe(each, whole), transcribe(each, vocoded)))
        except AudioError:
            unread.append(each.id)
    if unread:
        warn(
            f"The recordings of {len(unread):,} utterances cannot be used, so only the voice is "
            f"scored on them: {name_some(unread, 5)}."
        )
    fields: dict[str, Any] = {"unstopped": tuple(unstopped)}
    if recorded:
        references, real, resynthesised = zip(*recorded, strict=True)
        fields["recordings_cer"] = score(references, real).cer
        fields["vocoder_cer"] = score(references, resynthesised).cer
    return Hypotheses(scored, failed, seconds, fields)


def _unspeakable(voice: Voice, utterances: Sequence[Utterance]) -> dict[str, str]:
    failed = {}
    for each in utterances:
        try:
            voice.speak_sentences(each.text or "")  # It reads the text, and computes nothing yet.
        except TextError as error:
            warn(f"Leaving out {each.id}: {error}")
            failed[each.id] = str(error)
    return failed
