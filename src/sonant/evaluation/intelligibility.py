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
from sonant.synthesis.trained import TrainedSynthesizer
from sonant.synthesis.voice import Voice
from sonant.text import score
from sonant.text.abbreviations import expand_abbreviations
from sonant.text.dates import expand_dates
from sonant.text.languages import parse_language
from sonant.text.numbers import spell_numbers
from sonant.text.phonemes import is_english, spell_out


def measure_intelligibility(
    voice: Voice,
    recognizer: Recognizer,
    utterances: Sequence[Utterance],
    normalization: Normalization,
    progress: Progress,
) -> Hypotheses:
    """Transcribe each text as it is synthesised, as recorded, and through a trained vocoder."""
    synthesizer, own_language = voice.synthesizer, parse_language(voice.symbols.language or "")

    def transcribe(each: Utterance, samples: np.ndarray) -> str:
        language = each.language or own_language
        language = language if language in recognizer.languages else None
        result = recognizer.transcribe(samples, sample_rate=voice.sample_rate, language=language)
        return normalization(each, result.text)

    failed = _unspeakable(voice, utterances)
    speakable = [each for each in utterances if each.id not in failed]
    speeches = voice.speak_all(each.text or "" for each in speakable)
    scored: list[ScoredUtterance] = []
    controls: dict[str, list[tuple[str, str]]] = {"recordings": [], "vocoder": []}
    unstopped, unread, seconds = [], [], 0.0
    for each, speech in zip(speakable, speeches, strict=True):
        progress("Synthesising and transcribing", len(scored), len(speakable))
        text = normalization(each, _as_spoken(each.text or "", voice))
        hypothesis = transcribe(each, speech.samples)
        scored.append(ScoredUtterance(each.id, each.speaker, text, hypothesis, hypothesis))
        seconds += speech.duration
        unstopped += [] if speech.stopped else [each.id]
        try:
            whole = read_utterance(each, voice.sample_rate)
            trimmed = trim_and_normalize(whole, voice.sample_rate)
            controls["recordings"].append((text, transcribe(each, whole)))
            if isinstance(synthesizer, TrainedSynthesizer):
                vocoded = synthesizer.resynthesize(trimmed)
                controls["vocoder"].append((text, transcribe(each, vocoded)))
        except AudioError:
            unread.append(each.id)
    if unread:
        warn(
            f"The recordings of {len(unread):,} utterances cannot be used, so only the voice is "
            f"scored on them: {name_some(unread, 5)}."
        )
    fields: dict[str, Any] = {"unstopped": tuple(unstopped)}
    for name, pairs in controls.items():
        if pairs:
            rates = score([each for each, _ in pairs], [each for _, each in pairs])
            fields |= {f"{name}_wer": rates.wer, f"{name}_cer": rates.cer}
    return Hypotheses(scored, failed, seconds, fields)


def _as_spoken(text: str, voice: Voice) -> str:
    """With its numbers in the words that the voice is given."""
    language = voice.symbols.language
    if not voice.symbols.english_numbers or (language and not is_english(language)):
        return text
    return spell_out(expand_dates(text)) if language else spell_numbers(expand_abbreviations(text))


def _unspeakable(voice: Voice, utterances: Sequence[Utterance]) -> dict[str, str]:
    failed = {}
    for each in utterances:
        try:
            voice.speak_sentences(each.text or "")  # It reads the text, and computes nothing yet.
        except TextError as error:
            warn(f"Leaving out {each.id}: {error}")
            failed[each.id] = str(error)
    return failed
