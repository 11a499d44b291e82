"""Scoring a recogniser on a corpus."""

import os
import time

import msgspec

from sonant.errors import AudioError, CorpusError, warn
from sonant.pipelines.defaults import DEFAULT_MODEL
from sonant.pipelines.recognizer import Recognizer, load
from sonant.pipelines.recordings import Progress, no_progress
from sonant.pipelines.transcribed import read_transcribed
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
    progress: Progress = no_progress,
) -> Evaluation:
    """Transcribe a corpus and score the result, with both sides normalised as the model's text is.

    Args:
        corpus: Recordings with transcripts.
        model: A recogniser, or what `sonant.load` takes.
        precision: Passed to `sonant.load`, if the model is not loaded yet.
        batch_seconds: Likewise.
        progress: Called with the stage, how much of it is done, and its total.
    """
    utterances = read_transcribed(corpus)
    if not isinstance(model, Recognizer):
        model = load(model, precision=precision, batch_seconds=batch_seconds)
    started, audio_seconds = time.monotonic(), 0.0
    references, hypotheses, failed = [], [], []
    progress("Transcribing", 0, len(utterances))
    for utterance, heard in zip(utterances, model.transcribe_all(utterances), strict=True):
        if isinstance(heard, AudioError):
            warn(f"Leaving out {utterance.id}: {heard}")
            failed.append(utterance.id)
        else:
            references.append(model.normalizer(utterance.text or ""))
            hypotheses.append(model.normalizer(heard.text))
            audio_seconds += heard.duration
        progress("Transcribing", len(references) + len(failed), len(utterances))
    if not references:
        raise CorpusError(f"No recording of {corpus} could be read.")
    result = score(references, hypotheses)
    return Evaluation(
        wer=result.wer,
        cer=result.cer,
        words=result.words,
        substitutions=result.substitutions,
        deletions=result.deletions,
        insertions=result.insertions,
        utterances=len(references),
        audio_seconds=round(audio_seconds, 3),
        seconds=round(time.monotonic() - started, 3),
        failed=tuple(failed),
    )
