"""Scoring a recogniser, or a voice, on a corpus."""

import os
import time
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from sonant.audio.recording import AudioSelection
from sonant.catalog import choose_model
from sonant.corpus.reading import read_transcribed
from sonant.decode.options import LMWeights
from sonant.errors import AudioError, CorpusError, IsVoiceError, UsageError, name_some, warn
from sonant.evaluation.intelligibility import Hypotheses, measure_intelligibility
from sonant.evaluation.lm_tuning import transcribe_tuned
from sonant.loading import load_recognizer, load_voice
from sonant.recognition.recognizer import Recognizer
from sonant.records import Progress, ScoredUtterance, Utterance, no_progress
from sonant.reports.page import check_report
from sonant.synthesis.voice import Voice
from sonant.text import score


class Evaluation(msgspec.Struct, frozen=True, omit_defaults=True):
    """Errors pooled over a corpus. Rates are fractions.

    Attributes:
        words: The number of reference words.
        utterances: The number that were scored.
        seconds: The time taken to read, transcribe and score them.
        failed: The ids of utterances that were not scored: their audio could not be read, or a
            voice could not say their text.
        lm_weight, word_bonus, unknown_penalty: With `tune_lm`, the values found and scored with.
        unstopped: For a voice, the ids of the texts that it did not end by itself.
        recordings_cer: For a voice, the same recogniser's CER on the corpus's own audio,
        vocoder_cer: and on that audio's true mel frames through the voice's vocoder.
    """

    wer: float
    cer: float
    words: int
    substitutions: int
    deletions: int
    insertions: int
    utterances: int
    audio_seconds: float
    seconds: float
    failed: tuple[str, ...]
    lm_weight: float | None = None
    word_bonus: float | None = None
    unknown_penalty: float | None = None
    unstopped: tuple[str, ...] | None = None
    recordings_cer: float | None = None
    vocoder_cer: float | None = None


def evaluate(
    corpus: str | os.PathLike[str],
    model: Recognizer | Voice | str | os.PathLike[str] | None = None,
    *,
    recognizer: Recognizer | str | os.PathLike[str] | None = None,
    precision: str | None = None,
    batch_seconds: float | None = None,
    channels: int | str = "mix",
    track: int | str | None = None,
    report: str | os.PathLike[str] | None = None,
    progress: Progress = no_progress,
    tune_lm: bool = False,
    **decoding: Any,
) -> Evaluation:
    """Transcribe a corpus and score the result, with both sides normalised as the model's text is.

    Args:
        corpus: Recordings with transcripts.
        model: What `sonant.load` takes or gives. A voice speaks the corpus's texts, and is scored
            by a recogniser's transcripts.
        recognizer: That recogniser, if not the default. The options below are then its own.
        precision, batch_seconds: Passed to `sonant.load`, if the model is not loaded yet.
        channels: "mix", "split" or the number of one, for the rows that name no channel.
        track: The number or the language of an audio track, for the rows that name none.
        report: An HTML file to write, with each error in its place. An earlier report is replaced.
        progress: Called with the stage, how much of it is done, and its total.
        tune_lm: Find the language model's weight, bonus and penalty that suit this corpus best, and
            score with those. Give a development set, never the test set.
        decoding: `lm`, `beam`, `hotwords` and the weights, for `sonant.load`.
    """
    if decoding and isinstance(recognizer or model, Recognizer):
        raise UsageError(f"The model is loaded already. Give {', '.join(decoding)} to sonant.load.")
    if tune_lm and any(decoding.get(name) is not None for name in asdict(LMWeights())):
        raise UsageError("--tune-lm finds the language model's weights. Give either it or them.")
    selection = AudioSelection.parse(channels, track)
    if tune_lm:
        selection.refuse_split("--tune-lm needs one waveform for each text")
    report_file = None if report is None else check_report(Path(report), "Evaluation report")
    utterances = _selected(read_transcribed(corpus, "test"), selection)
    if model is None:
        model = choose_model(None)
    name = None if isinstance(model, Recognizer | Voice) else model
    options = {"precision": precision, "batch_seconds": batch_seconds, **decoding}
    if not isinstance(model, Recognizer | Voice):
        try:
            model = load_recognizer(model, **options)
        except IsVoiceError:
            model = load_voice(model)  # type: ignore[arg-type]
    if isinstance(model, Voice):
        if tune_lm:
            raise UsageError("--tune-lm needs recordings to tune on, and not a voice.")
        selection.refuse_split("a voice is compared with one waveform for each text")
        if not isinstance(recognizer, Recognizer):
            recognizer = load_recognizer(recognizer, **options)
        run = partial(measure_intelligibility, model, recognizer)
        if_none = f"No text of {corpus} can be said."
    elif recognizer is not None:
        raise UsageError("--recognizer is for scoring a voice, and --model is not one.")
    else:
        run = partial(_transcribed, model, tune_lm=tune_lm, channels=selection.channels)
        if_none = f"No recording of {corpus} could be read."
    started = time.monotonic()
    scored, failed, audio_seconds, own_fields = run(utterances, progress)
    if not scored:
        raise CorpusError(if_none)
    result = score([each.reference for each in scored], [each.hypothesis for each in scored])
    evaluation = Evaluation(
        wer=result.wer,
        cer=result.cer,
        words=result.words,
        substitutions=result.substitutions,
        deletions=result.deletions,
        insertions=result.insertions,
        utterances=len(scored),
        audio_seconds=round(audio_seconds, 3),
        seconds=round(time.monotonic() - started, 3),
        failed=tuple(failed),
        **own_fields,
    )
    if report_file is not None:
        from sonant.reports.evaluation import evaluation_page  # Only a report needs its imports.

        page = evaluation_page(_facts(evaluation, corpus, name), scored, failed)
        report_file.write(page.encode())
    return evaluation


def _selected(utterances: list[Utterance], selection: AudioSelection) -> list[Utterance]:
    chosen = selection.channels if isinstance(selection.channels, int) else None
    options = ("--channels", "channel", chosen), ("--track", "track", selection.track)
    for option, field, value in options:
        others = [each.id for each in utterances if getattr(each, field) not in (None, value)]
        if value is not None and others:
            warn(
                f"{option} {value} does not apply to {len(others):,} of the {len(utterances):,} "
                f"utterances, which name their own {field}: {name_some(others, 5)}."
            )
    return list(map(selection.apply, utterances))


def _transcribed(
    model: Recognizer,
    utterances: list[Utterance],
    progress: Progress,
    *,
    tune_lm: bool,
    channels: int | str,
) -> Hypotheses:
    scored: list[ScoredUtterance] = []
    failed: dict[str, str] = {}
    audio_seconds = 0.0
    if tune_lm:
        weights, results = transcribe_tuned(model, utterances, progress)
    else:
        weights, results = LMWeights(), model.transcribe_all(utterances, channels=channels)
    progress("Transcribing", 0, len(utterances))
    for utterance, result in zip(utterances, results, strict=True):
        if isinstance(result, AudioError):
            warn(f"Leaving out {utterance.id}: {result}")
            failed[utterance.id] = str(result)
        else:
            texts = map(model.normalizer, (utterance.text or "", result.text))
            scored.append(ScoredUtterance(utterance.id, utterance.speaker, *texts))
            audio_seconds += result.duration
        progress("Transcribing", len(scored) + len(failed), len(utterances))
    return Hypotheses(scored, failed, audio_seconds, asdict(weights))


def describe_voice(result: Evaluation) -> dict[str, str]:
    """What there is to say beside the error rates, if a voice was scored."""
    if result.unstopped is None:
        return {}
    stopped = result.utterances - len(result.unstopped)
    facts = {"Stopped by itself": f"{stopped:,} of {result.utterances:,}"}
    if result.recordings_cer is not None:
        facts["CER of the recordings"] = f"{result.recordings_cer:.2%}"
        facts["CER of the recordings through the vocoder"] = f"{result.vocoder_cer:.2%}"
    return facts


def _facts(result: Evaluation, corpus: object, model: object) -> dict[str, str]:
    return {
        "Corpus": str(corpus),
        **({} if model is None else {"Model": str(model)}),
        "Utterances": f"{result.utterances:,}, lasting {result.audio_seconds / 60:,.1f} minutes",
        "Words": f"{result.words:,}: {result.substitutions:,} substituted, "
        f"{result.deletions:,} deleted, {result.insertions:,} inserted",
        **describe_voice(result),
    }
