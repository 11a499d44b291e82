"""Scoring a recogniser on a corpus."""

import os
import time
from pathlib import Path
from typing import Any

import msgspec

from sonant.errors import AudioError, CorpusError, UsageError, warn
from sonant.pipelines.defaults import DEFAULT_MODEL
from sonant.pipelines.recognizer import Recognizer, load
from sonant.pipelines.recordings import Progress, no_progress
from sonant.pipelines.report_file import check_report, write_report
from sonant.pipelines.transcribed import read_transcribed
from sonant.records import Heard
from sonant.text import score


class Evaluation(msgspec.Struct, frozen=True, omit_defaults=True):
    """Errors pooled over a corpus. Rates are fractions.

    Attributes:
        words: The number of reference words.
        utterances: The number that were scored.
        seconds: The time taken to read, transcribe and score them.
        failed: The ids of utterances whose audio could not be read, and which were not scored.
        lm_weight: With `tune_lm`, the value that was found, and that the errors are for.
        word_bonus: Likewise.
        unknown_penalty: Likewise.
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


def evaluate(
    corpus: str | os.PathLike[str],
    model: Recognizer | str | os.PathLike[str] = DEFAULT_MODEL,
    *,
    precision: str = "float32",
    batch_seconds: float | None = None,
    report: str | os.PathLike[str] | None = None,
    progress: Progress = no_progress,
    tune_lm: bool = False,
    **decoding: Any,
) -> Evaluation:
    """Transcribe a corpus and score the result, with both sides normalised as the model's text is.

    Args:
        corpus: Recordings with transcripts.
        model: A recogniser, or what `sonant.load` takes.
        precision: Passed to `sonant.load`, if the model is not loaded yet.
        batch_seconds: Likewise.
        report: An HTML file to write, with each error in its place. An earlier report is replaced.
        progress: Called with the stage, how much of it is done, and its total.
        tune_lm: Find the language model's weight, bonus and penalty that suit this corpus best, and
            score with those. Give a development set, never the test set.
        decoding: `lm`, `beam`, `hotwords` and the weights, for `sonant.load`.
    """
    if decoding and isinstance(model, Recognizer):
        raise UsageError(f"The model is loaded already. Give {', '.join(decoding)} to sonant.load.")
    tunable = "lm_weight", "word_bonus", "unknown_penalty"
    if tune_lm and any(decoding.get(name) is not None for name in tunable):
        raise UsageError("--tune-lm finds the language model's weights. Give either it or them.")
    if report is not None:
        check_report(Path(report), "Evaluation report")
    utterances, name = read_transcribed(corpus), None if isinstance(model, Recognizer) else model
    if not isinstance(model, Recognizer):
        model = load(model, precision=precision, batch_seconds=batch_seconds, **decoding)
    started, audio_seconds = time.monotonic(), 0.0
    scored: list[Heard] = []
    failed: dict[str, str] = {}
    weights, results = (
        model._tuned(utterances, progress)
        if tune_lm
        else ((None, None, None), model.transcribe_all(utterances))
    )
    progress("Transcribing", 0, len(utterances))
    for utterance, heard in zip(utterances, results, strict=True):
        if isinstance(heard, AudioError):
            warn(f"Leaving out {utterance.id}: {heard}")
            failed[utterance.id] = str(heard)
        else:
            texts = map(model.normalizer, (utterance.text or "", heard.text))
            scored.append(Heard(utterance.id, utterance.speaker, *texts))
            audio_seconds += heard.duration
        progress("Transcribing", len(scored) + len(failed), len(utterances))
    if not scored:
        raise CorpusError(f"No recording of {corpus} could be read.")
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
        lm_weight=weights[0],
        word_bonus=weights[1],
        unknown_penalty=weights[2],
    )
    if report is not None:
        from sonant.reports.evaluation import evaluation_page  # Only a report needs its imports.

        write_report(
            Path(report), evaluation_page(_facts(evaluation, corpus, name), scored, failed)
        )
    return evaluation


def _facts(result: Evaluation, corpus: object, model: object) -> dict[str, str]:
    return {
        "Corpus": str(corpus),
        **({} if model is None else {"Model": str(model)}),
        "Utterances": f"{result.utterances:,}, lasting {result.audio_seconds / 60:,.1f} minutes",
        "Words": f"{result.words:,}: {result.substitutions:,} substituted, "
        f"{result.deletions:,} deleted, {result.insertions:,} inserted",
    }
