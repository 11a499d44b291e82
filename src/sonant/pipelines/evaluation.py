"""Scoring a recogniser on a corpus."""

import os
import time
from pathlib import Path

import msgspec

from sonant.errors import AudioError, CorpusError, UsageError, warn
from sonant.files import write_atomically
from sonant.pipelines.defaults import DEFAULT_MODEL
from sonant.pipelines.recognizer import Recognizer, load
from sonant.pipelines.recordings import Progress, no_progress
from sonant.pipelines.transcribed import read_transcribed
from sonant.records import Heard
from sonant.text import score


class Evaluation(msgspec.Struct, frozen=True):
    """Errors pooled over a corpus. Rates are fractions.

    Attributes:
        words: The number of reference words.
        utterances: The number that were scored.
        seconds: The time taken to read, transcribe and score them.
        failed: The ids of utterances whose audio could not be read, and which were not scored.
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


def evaluate(
    corpus: str | os.PathLike[str],
    model: Recognizer | str | os.PathLike[str] = DEFAULT_MODEL,
    *,
    precision: str = "float32",
    batch_seconds: float | None = None,
    report: str | os.PathLike[str] | None = None,
    progress: Progress = no_progress,
) -> Evaluation:
    """Transcribe a corpus and score the result, with both sides normalised as the model's text is.

    Args:
        corpus: Recordings with transcripts.
        model: A recogniser, or what `sonant.load` takes.
        precision: Passed to `sonant.load`, if the model is not loaded yet.
        batch_seconds: Likewise.
        report: An HTML file to write, with each error in its place. An earlier report is replaced.
        progress: Called with the stage, how much of it is done, and its total.
    """
    if report is not None:
        _check_report(Path(report))
    utterances, name = read_transcribed(corpus), None if isinstance(model, Recognizer) else model
    if not isinstance(model, Recognizer):
        model = load(model, precision=precision, batch_seconds=batch_seconds)
    started, audio_seconds = time.monotonic(), 0.0
    scored: list[Heard] = []
    failed: dict[str, str] = {}
    progress("Transcribing", 0, len(utterances))
    for utterance, heard in zip(utterances, model.transcribe_all(utterances), strict=True):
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
    )
    if report is not None:
        from sonant.reports.evaluation import evaluation_page  # Only a report needs its imports.

        page = evaluation_page(_facts(evaluation, corpus, name), scored, failed)
        Path(report).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(Path(report), page.encode())
    return evaluation


def _check_report(path: Path) -> None:
    """Before the work, and so that a slip cannot replace a manifest or a training report."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"--report takes the name of an .html file, not {path}.")
    if path.exists() and not (path.is_file() and b"<title>Evaluation report<" in path.read_bytes()):
        raise UsageError(
            f"{path} exists and is not an evaluation report. Give --report a new name."
        )
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise UsageError(f"Cannot write --report {path}: {folder} is not a folder open to writing.")


def _facts(result: Evaluation, corpus: object, model: object) -> dict[str, str]:
    return {
        "Corpus": str(corpus),
        **({} if model is None else {"Model": str(model)}),
        "Utterances": f"{result.utterances:,}, lasting {result.audio_seconds / 60:,.1f} minutes",
        "Words": f"{result.words:,}: {result.substitutions:,} substituted, "
        f"{result.deletions:,} deleted, {result.insertions:,} inserted",
    }
