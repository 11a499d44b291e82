"""Scoring a voice by what a recogniser hears in its speech."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sonant.audio import read_utterance
from sonant.audio.loudness import trim_and_level
from sonant.errors import AudioError, TextError, name_some, warn
from sonant.recognition.recognizer import Recognizer
from sonant.records import Progress, ScoredUtterance, Utterance
from sonant.synthesis.voice import Voice
from sonant.text import score
from sonant.text.abbreviations import expand_abbreviations
from sonant.text.numbers import spell_numbers


class Hearing(NamedTuple):
    """What a recogniser heard, why it could not hear the rest, and more fields of `Evaluation`."""

    heard: list[ScoredUtterance]
    failed: dict[str, str]
    audio_seconds: float
    fields: dict[str, Any]


def measure_intelligibility(
    voice: Voice, recognizer: Recognizer, utterances: Sequence[Utterance], progress: Progress
) -> Hearing:
    """Hear each text three ways: spoken, as recorded, and as recorded but through the vocoder."""

    def hear(samples: np.ndarray) -> str:
        return recognizer.normalizer(
            recognizer.transcribe(samples, sample_rate=voice.sample_rate).text
        )

    def reference(text: str) -> str:
        if voice.symbols.english_numbers:
            text = spell_numbers(expand_abbreviations(text))
        return recognizer.normalizer(text)

    failed = _unsayable(voice, utterances)
    sayable = [each for each in utterances if each.id not in failed]
    speeches = voice.speak_all(each.text or "" for each in sayable)
    heard: list[ScoredUtterance] = []
    recorded, unstopped, unread, seconds = [], [], [], 0.0
    for each, speech in zip(sayable, speeches, strict=True):
        progress("Speaking and listening", len(heard), len(sayable))
        said = reference(each.text or "")
        heard.append(ScoredUtterance(each.id, each.speaker, said, hear(speech.samples)))
        seconds += speech.duration
        unstopped += [] if speech.stopped else [each.id]
        try:
            whole = read_utterance(each, voice.sample_rate)
            vocoded = voice._resynthesised(trim_and_level(whole, voice.sample_rate))
            recorded.append((said, hear(whole), hear(vocoded)))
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
    return Hearing(heard, failed, seconds, fields)


def _unsayable(voice: Voice, utterances: Sequence[Utterance]) -> dict[str, str]:
    failed = {}
    for each in utterances:
        try:
            voice.speak_sentences(each.text or "")  # It reads the text, and computes nothing yet.
        except TextError as error:
            warn(f"Leaving out {each.id}: {error}")
            failed[each.id] = str(error)
    return failed
