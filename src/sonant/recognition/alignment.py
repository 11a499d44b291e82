"""Forced alignment of a text to its recording, with any model."""

import dataclasses
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from sonant.audio.chunks import cut_spans
from sonant.audio.recording import Recording
from sonant.corpus.plain_text import MAX_TEXT_CHARACTERS, TextToAlign, read_text_to_align
from sonant.decode.align import force_align
from sonant.decode.align.differences import find_differences, with_unmatched
from sonant.decode.align.matching import Matching, match_words
from sonant.decode.align.transcript import WILDCARD, TokenizedText, tokenize_text
from sonant.decode.align.transfer import transfer_times
from sonant.decode.align.trellis import Emissions
from sonant.decode.align.typed import Units
from sonant.decode.options import DecodeOptions
from sonant.decode.words import Timeline, spans_of, timed_words
from sonant.errors import AlignmentError, AudioError, UsageError, collecting_warnings, warn
from sonant.files import OutputFile
from sonant.recognition.clip_export import ClipFolder
from sonant.recognition.transcriber import Emitter, Transcriber
from sonant.records import AlignedWord, Alignment, Difference, Progress, Stretch, Word, no_progress
from sonant.text.annotations import find_annotations
from sonant.text.spoken_forms import likely_languages

_MOST_LETTERS_A_SECOND = 50
_SHORTEST_RETRY, _LONGEST_RETRY = 0.8, 30  # Seconds.

_Aligned = tuple[tuple[AlignedWord, ...], tuple[Stretch, ...], tuple[Difference, ...]]


def align_recording(
    model: Transcriber,
    recording: Recording,
    text: TextToAlign,
    *,
    options: DecodeOptions,
    clips: ClipFolder | None,
    report: OutputFile | None,
    facts: Mapping[str, str],
    progress: Progress,
) -> Alignment:
    """What `Recognizer.align` does. All that can be refused is refused before the model runs."""
    units = Units.of(text.text)
    with collecting_warnings() as warnings:
        if not _fits(units, recording.stated_seconds() or 0):
            _check_fits(units, sum(map(len, recording.blocks())) / recording.sample_rate)
        if isinstance(model, Emitter):
            seconds, aligned = _by_emissions(model, recording, units, options, progress)
        else:
            seconds, aligned = _by_words(model, recording, units, options, progress)
        alignment = Alignment(
            audio=recording.path,
            duration=seconds,
            text=text.text.strip(),
            words=aligned[0],
            untranscribed=aligned[1],
            differences=aligned[2],
            subtitles=text.subtitles,
            channel=recording.channel,
            track=recording.track,
            offset=recording.stated_offset,
        )
        _warn_of_mismatch(alignment)
        if clips is not None:
            clips.add(alignment)
    if report is not None:
        from sonant.reports.alignment import alignment_page  # Only a report needs its imports.
        from sonant.reports.player import encode_audio

        inputs = {"Audio": recording.path, "Track": recording.track, "Channel": recording.channel}
        known = {k: str(x) for k, x in (inputs | {"Text": text.name}).items() if x is not None}
        audio = encode_audio(recording.blocks(), recording.sample_rate)
        report.write(alignment_page(alignment, audio, {**known, **facts}, list(warnings)).encode())
    return alignment


def as_text_to_align(text: object) -> TextToAlign:
    """The argument `text`: words, the content of subtitles, or the path of either."""
    if isinstance(text, os.PathLike):
        text = read_text_to_align(Path(text))
    elif isinstance(text, str):
        if len(text) > MAX_TEXT_CHARACTERS:
            raise AlignmentError(
                f"The text has more than {MAX_TEXT_CHARACTERS:,} characters. Give a part at a time."
            )
        text = TextToAlign.parse(text)
    if not isinstance(text, TextToAlign):
        raise UsageError(f"The text must be a str or a pathlib.Path, not {type(text).__name__}.")
    if not any(map(str.isalnum, text.text)):
        raise AlignmentError("The text is empty: it has no words. Give the words that are spoken.")
    return text


def _by_emissions(
    model: Emitter, recording: Recording, units: Units, options: DecodeOptions, progress: Progress
) -> tuple[float, _Aligned]:
    emissions, levels = Emissions(model.vocabulary), []
    for _, chunks in model.emissions([recording], progress=progress):
        for frames in chunks:
            emissions.push(frames.log_probs)
            levels.append(frames.levels)
    _check_fits(units, frames.seconds)
    timeline = Timeline(model.timing, frames.seconds, np.concatenate(levels), recording.offset)
    hypothesis = timed_words(spans_of(emissions.greedy(), model.vocabulary), timeline)
    languages = likely_languages(units.text, options.language, model.languages)
    matching = _match(units, hypothesis, languages)
    read = units.as_read(matching.text.readings)
    transcript = tokenize_text(read, model.vocabulary, model.normalizer)
    _warn_if_unspellable(transcript)
    timed = force_align(transcript, emissions, model.vocabulary, timeline)
    aligned = _as_typed(units, matching, hypothesis, *timed, languages=languages, is_forced=True)
    return frames.seconds, aligned


def _by_words(
    model: Transcriber,
    recording: Recording,
    units: Units,
    options: DecodeOptions,
    progress: Progress,
) -> tuple[float, _Aligned]:
    [(_, decoded)] = model.transcribe([recording], options, progress)
    if isinstance(decoded, AudioError):
        raise decoded
    _check_fits(units, decoded.seconds)
    languages = likely_languages(units.text, options.language or decoded.language, model.languages)
    words = list(decoded.words)
    matching = _match(units, words, languages)
    if pauses := list(_pauses_with_text(matching, words, recording.offset, decoded.seconds)):
        language = options.language or decoded.language
        words += _transcribe_alone(
            model, recording, pauses, dataclasses.replace(options, language=language)
        )
        words.sort(key=lambda word: word.start)
        matching = _match(units, words, languages)
    timed = transfer_times(matching, words, recording.offset)
    return decoded.seconds, _as_typed(
        units, matching, words, *timed, languages=languages, is_forced=False
    )


def _pauses_with_text(
    matching: Matching, words: Sequence[Word], offset: float, seconds: float
) -> Iterator[tuple[float, float]]:
    """Where the model has no words, and there is time for those that the text has."""
    owners = matching.hypothesis.owners
    for own, other in matching.gaps:
        if own and not other:
            start = words[owners[other.start - 1]].end if other.start else offset
            end = (
                words[owners[other.start]].start if other.start < len(owners) else offset + seconds
            )
            needed = len(matching.text.letters(own)) / _MOST_LETTERS_A_SECOND
            if _SHORTEST_RETRY + needed <= end - start <= _LONGEST_RETRY:
                yield start, end


def _transcribe_alone(
    model: Transcriber,
    recording: Recording,
    spans: list[tuple[float, float]],
    options: DecodeOptions,
) -> Iterator[Word]:
    """A model may pass over a short phrase between two others, and find it when it is alone."""
    rate, offset = recording.sample_rate, recording.offset
    ranges = (
        (round((start - offset) * rate), round((end - offset) * rate)) for start, end in spans
    )
    parts = (Recording(each, rate) for each in cut_spans(recording.blocks(), ranges))
    for (start, _), (_, found) in zip(
        spans, model.transcribe(parts, options, no_progress), strict=True
    ):
        if isinstance(found, AudioError):
            raise found
        for word in found.words:
            yield replace(word, start=round(start + word.start, 3), end=round(start + word.end, 3))


def _match(units: Units, hypothesis: Sequence[Word], languages: Sequence[str]) -> Matching:
    written, annotations = [word.word for word in hypothesis], find_annotations(units.text)
    return match_words(units.words, written, languages=languages, annotations=annotations)


def _as_typed(
    units: Units,
    matching: Matching,
    hypothesis: Sequence[Word],
    timed: Sequence[AlignedWord],
    untranscribed: tuple[Stretch, ...],
    *,
    languages: Sequence[str],
    is_forced: bool,
) -> _Aligned:
    restored = units.restore(matching.text.readings, timed)
    confidences = [each.confidence for each in restored] if is_forced else None
    found = find_differences(
        matching, units.words, hypothesis, languages=languages, confidences=confidences
    )
    words = tuple(units.join(restored))
    differences = with_unmatched([units.in_words(x, words) for x in found], words, untranscribed)
    rounded = (replace(x, start=round(x.start, 3), end=round(x.end, 3)) for x in differences)
    return words, untranscribed, tuple(sorted(rounded, key=lambda each: -each.severity))


def _fits(units: Units, seconds: float) -> bool:
    return sum(map(str.isalnum, units.text)) <= _MOST_LETTERS_A_SECOND * seconds


def _check_fits(units: Units, seconds: float) -> None:
    if not _fits(units, seconds):
        raise AlignmentError(
            f"The text is far too long for the audio: {units.owners[-1] + 1:,} words in "
            f"{seconds:,.1f} s. Check that they belong together, or cut the text to what is spoken."
        )


def _warn_of_mismatch(alignment: Alignment) -> None:
    count = len(alignment.words)
    unspoken = sum(word.status == "unspoken" for word in alignment.words)
    if 2 * unspoken > count:
        warn(
            f"{unspoken:,} of the {count:,} words were not found in the audio. Check that the text "
            "belongs to it. If it is not in English, give its --language."
        )


def _warn_if_unspellable(transcript: TokenizedText) -> None:
    if 2 * transcript.letters[transcript.tokens == WILDCARD].sum() > transcript.letters.sum():
        warn(
            "The model cannot spell most of the text, so the times are rough estimates. Give its "
            "--language, or a model that has it."
        )
