"""Forced alignment of a text to its recording."""

import os
import warnings
from pathlib import Path

import numpy as np

from sonant.audio.recording import Recording
from sonant.corpus.plain_text import MAX_TEXT_CHARACTERS
from sonant.decode.align import force_align
from sonant.decode.align.transcript import WILDCARD, TokenizedText, tokenize_text
from sonant.decode.align.trellis import Emissions
from sonant.decode.words import Timeline
from sonant.errors import AlignmentError, SonantWarning, UsageError, warn
from sonant.recognition.clip_export import ClipFolder
from sonant.recognition.transcriber import Emitter
from sonant.records import Alignment, Progress
from sonant.reports.page import check_report


def align_recording(
    model: Emitter,
    recording: Recording,
    text: str,
    *,
    clips: str | os.PathLike[str] | None,
    report: str | os.PathLike[str] | None,
    progress: Progress,
) -> Alignment:
    """What `Recognizer.align` does. All that can be refused is refused before the model runs."""
    _check_text(text)
    folder = None if clips is None else ClipFolder(Path(clips), recording)
    report_file = None if report is None else check_report(Path(report), "Alignment report")
    vocabulary, frame_seconds = model.vocabulary, model.timing.frame_seconds
    transcript = tokenize_text(text, vocabulary, model.normalizer)
    if not _fits(transcript, recording.stated_seconds() or 0, frame_seconds):
        seconds = sum(map(len, recording.blocks())) / recording.sample_rate
        _check_fits(transcript, seconds, frame_seconds)

    emissions, levels = Emissions(vocabulary), []
    for _, chunks in model.emissions([recording], progress=progress):
        for frames in chunks:
            emissions.push(frames.log_probs)
            levels.append(frames.levels)
    _check_fits(transcript, frames.seconds, frame_seconds)
    timeline = Timeline(model.timing, frames.seconds, np.concatenate(levels))
    words, untranscribed = force_align(transcript, emissions, vocabulary, timeline)
    alignment = Alignment(
        recording.path,
        timeline.duration,
        text.strip(),
        words,
        untranscribed,
        channel=recording.channel,
        track=recording.track,
    )
    _warn_of_mismatch(alignment, transcript)

    with warnings.catch_warnings():  # Any about the audio have been given.
        warnings.filterwarnings("ignore", ".*Copy or download it again", SonantWarning)
        if folder is not None:
            folder.add(alignment)
        if report_file is not None:
            report_file.write(_page(alignment, recording).encode())
    return alignment


def _check_text(text: object) -> None:
    if not isinstance(text, str):
        raise UsageError(f"The text must be a str, not {type(text).__name__}. Read the file first.")
    if len(text) > MAX_TEXT_CHARACTERS:
        raise AlignmentError(
            f"The text has more than {MAX_TEXT_CHARACTERS:,} characters. Align a part at a time."
        )
    if not any(map(str.isalnum, text)):
        raise AlignmentError("The text is empty: it has no words. Give the words that are spoken.")


def _fits(transcript: TokenizedText, seconds: float, frame_seconds: float) -> bool:
    return len(transcript.tokens) <= seconds / frame_seconds


def _check_fits(transcript: TokenizedText, seconds: float, frame_seconds: float) -> None:
    if not _fits(transcript, seconds, frame_seconds):
        raise AlignmentError(
            f"The text is far too long for the audio: {len(transcript.words):,} words in "
            f"{seconds:,.1f} s. Check that they belong together, or cut the text to what is spoken."
        )


def _warn_of_mismatch(alignment: Alignment, transcript: TokenizedText) -> None:
    count = len(alignment.words)
    unspoken = sum(word.status == "unspoken" for word in alignment.words)
    if 2 * unspoken > count:
        warn(
            f"{unspoken:,} of the {count:,} words were not found in the audio. Check that the text "
            "belongs to it, and that the model knows its language."
        )
    elif 2 * transcript.letters[transcript.tokens == WILDCARD].sum() > transcript.letters.sum():
        warn(
            "The model cannot spell most of the text, so the times are rough estimates. Write "
            "numbers as words, or use a model of the text's language."
        )


def _page(alignment: Alignment, recording: Recording) -> str:
    from sonant.audio.encoding import to_opus
    from sonant.reports.alignment import alignment_page  # Only a report needs their imports.

    audio = to_opus(recording.blocks(), recording.sample_rate)
    facts = {"Audio": recording.path, "Track": recording.track, "Channel": recording.channel}
    known = {name: str(value) for name, value in facts.items() if value is not None}
    return alignment_page(alignment, audio, known)
