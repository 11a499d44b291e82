"""Loading the model that is to be scored, and running it on a corpus."""

import copy
import os
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from sonant.audio.recording import AudioSelection
from sonant.catalog import choose_model
from sonant.decode.options import LMWeights, check_language
from sonant.errors import AudioError, IsVoiceError, UsageError, warn
from sonant.evaluation.intelligibility import measure_intelligibility
from sonant.evaluation.lm_tuning import transcribe_tuned
from sonant.evaluation.normalization import Normalization, depends_on_language
from sonant.evaluation.system import Hypotheses, System
from sonant.loading import listed_languages, load_recognizer
from sonant.recognition.recognizer import Recognizer
from sonant.records import Progress, ScoredUtterance, Transcript, Utterance
from sonant.synthesis.loading import load_voice
from sonant.synthesis.voice import Voice

_Name = str | os.PathLike[str]


def model_system(
    model: Recognizer | Voice | _Name | None,
    *,
    recognizer: Recognizer | _Name | None,
    normalize: str | None,
    language: str | None,
    vad: bool | None,
    selection: AudioSelection,
    tune_lm: bool,
    loading: dict[str, Any],
    decoding: dict[str, Any],
) -> System:
    """A recogniser, or a voice with the recogniser that transcribes it. `evaluate` has the rest."""
    if decoding and isinstance(recognizer or model, Recognizer):
        raise UsageError(f"The model is loaded already. Give {', '.join(decoding)} to sonant.load.")
    facts, speak = {}, None
    if not isinstance(model, Recognizer | Voice):
        name = choose_model(model)
        facts["Model"] = str(name)
        if listed := listed_languages(name):
            check_language(language, listed, name)  # Before any download.
        try:
            model = load_recognizer(name, **loading, **decoding)
        except IsVoiceError:
            model = load_voice(name)
    if isinstance(model, Voice):
        if tune_lm:
            raise UsageError("--tune-lm needs recordings to tune on, and not a voice.")
        selection.refuse_split("a voice is compared with one waveform for each text")
        if not isinstance(recognizer, Recognizer):
            recognizer = load_recognizer(recognizer, **loading, **decoding)
        run = partial(measure_intelligibility, model)
        facts, speak = {"Voice": facts.get("Model", "A loaded voice")}, partial(_speak, model)
        if_all_fail = "No text of {corpus} can be said."
    elif recognizer is not None:
        raise UsageError("--recognizer is for scoring a voice, and --model is not one.")
    else:
        recognizer = model
        run = partial(_transcribe, tune_lm=tune_lm, channels=selection.channels)
        if_all_fail = "No recording of {corpus} could be read."
    if vad is not None:
        recognizer = copy.copy(recognizer)
        recognizer.options = replace(recognizer.options, vad=vad)
    languages, normalizer = recognizer.languages, recognizer.normalizer
    # A model that cannot be told a language may still be scored by one.
    if languages or not depends_on_language(normalize, normalizer):
        check_language(language, languages, "the recogniser")
    language = language or recognizer.options.language
    channels = None if selection.channels == "mix" else selection.channels
    call = {"language": language, "channels": channels, "track": selection.track}
    facts |= recognizer.describe(**call, tune_lm=tune_lm or None)
    run = partial(run, recognizer)
    return System(run, facts, language, languages, normalizer, if_all_fail, speak)


def _speak(voice: Voice, text: str) -> tuple[Any, int]:
    return voice.speak(text).samples, voice.sample_rate


def _transcribe(
    model: Recognizer,
    utterances: Sequence[Utterance],
    normalization: Normalization,
    progress: Progress,
    *,
    tune_lm: bool,
    channels: int | str,
) -> Hypotheses:
    """Each utterance in its own language. One that cannot be read is left out, with a warning."""
    scored: list[ScoredUtterance] = []
    failed: dict[str, str] = {}
    audio_seconds = 0.0
    results: Iterable[Transcript | AudioError]
    if tune_lm:
        weights, results = transcribe_tuned(model, utterances, normalization, progress)
    else:
        weights, results = LMWeights(), model.transcribe_all(utterances, channels=channels)
    progress("Transcribing", 0, len(utterances))
    for utterance, result in zip(utterances, results, strict=True):
        if isinstance(result, AudioError):
            warn(f"Leaving out {utterance.id}: {result}")
            failed[utterance.id] = str(result)
        else:
            scored.append(normalization.compare(utterance, result.text))
            audio_seconds += result.duration
        progress("Transcribing", len(scored) + len(failed), len(utterances))
    return Hypotheses(scored, failed, audio_seconds, asdict(weights))
