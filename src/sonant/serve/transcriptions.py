"""Transcribing and translating a file, as OpenAI's clients ask for it, and the page's routes."""

import asyncio
import math
import statistics
import zlib
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from typing import Annotated, Any, Literal
from urllib.parse import quote

import msgspec
from fastapi import APIRouter, Request, Response
from starlette.datastructures import FormData

from sonant.audio.container import probe
from sonant.decode.options import Task
from sonant.defaults import PAUSE_SECONDS
from sonant.errors import UsageError
from sonant.formats import format_words
from sonant.formats.segments import SegmentWords, find_phrases, segment_phrases
from sonant.records import JoinedWord, Segment, Transcript, Word, to_json
from sonant.serve.errors import HTTPError, check_choice
from sonant.serve.events import Events, respond_with_events
from sonant.serve.hints import Hints, choose_options
from sonant.serve.request_body import cancel_on_disconnect, limit_body
from sonant.serve.service import Service
from sonant.serve.uploads import UploadedFile, receive_upload

router = APIRouter()

_MEDIA_TYPES = {
    "json": "application/json",
    "text": "text/plain",
    "srt": "text/plain",
    "vtt": "text/vtt",
    "verbose_json": "application/json",
}
WARNING_HEADER = "Sonant-Warning"
# Each character takes up to 12 bytes there, and a proxy may refuse more than 4 KiB of headers.
_WARNING_CHARACTERS = 300
_MAX_SUBTITLES_MB = 16  # About a day of speech.

_Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e9)]


class _TimedWord(msgspec.Struct):
    word: str
    start: _Seconds
    end: _Seconds
    joined: bool = False  # It has no space before it.


class _SubtitlesRequest(msgspec.Struct):
    format: Literal["srt", "vtt"]
    duration: _Seconds
    words: list[_TimedWord]
    segments: tuple[Segment, ...] = ()


# The routes take a bare request, since FastAPI would read a form before any limit was checked.
@router.post("/v1/audio/transcriptions")
async def transcribe(request: Request) -> Response:
    return await _answer(request, None)


@router.post("/v1/audio/translations")
async def translate(request: Request) -> Response:
    return await _answer(request, "translate")


@router.post("/v1/audio/playback")
async def make_playable(request: Request) -> Response:
    """A browser cannot play every format, and seeks inexactly in some."""
    service: Service = request.app.state.service
    with service.slot("uploads"):
        async with receive_upload(request, service.settings) as (file, _):
            await service.need_recognizer()
            audio = await cancel_on_disconnect(request, service.uploads.for_playback(file))
    return Response(audio, media_type="audio/webm")


@router.post("/v1/subtitles")
async def make_subtitles(request: Request) -> Response:
    """Subtitles for words that a client already has, such as the finals of a stream."""
    service: Service = request.app.state.service
    body = limit_body(request, max_mb=_MAX_SUBTITLES_MB, fix="Send fewer words.")
    with service.slot("uploads"):
        return await asyncio.to_thread(_subtitles, await body.body())


async def _answer(request: Request, task: Task | None) -> Response:
    service: Service = request.app.state.service
    async with AsyncExitStack() as resources:
        resources.enter_context(service.slot("uploads"))
        file, form = await resources.enter_async_context(receive_upload(request, service.settings))
        format, as_events, hints = _parse_form(form)
        await service.need_recognizer()
        options, ignored = await asyncio.to_thread(choose_options, service.recognizer, hints, task)
        caught = resources.enter_context(service.warnings.about(file.path))
        task = task or service.recognizer.options.task or "transcribe"

        def warnings() -> list[str]:
            return ignored + [each.replace(str(file.path), file.name) for each in caught]

        if as_events:
            events = _events(service, file, options, task, warnings)
            return await respond_with_events(request, events, resources)
        transcript = await cancel_on_disconnect(request, service.uploads.transcribe(file, options))
        service.metrics.audio_seconds.labels("uploads").inc(transcript.duration)
        return await asyncio.to_thread(transcription_response, transcript, format, task, warnings())


def _parse_form(form: FormData) -> tuple[str, bool, Hints]:
    """The format, whether to stream, and the hints. `model` and other fields are ignored."""

    def listed(field: str) -> tuple[str, ...]:
        return tuple(map(str, form.getlist(f"{field}[]") + form.getlist(field)))

    for value in listed("timestamp_granularities"):
        check_choice("timestamp_granularities", value, ("word", "segment"))
    stream = str(form.get("stream") or "false").lower()
    check_choice("stream", stream, ("true", "false", "1", "0"))
    format = str(form.get("response_format") or "json")
    check_choice("response_format", format, _MEDIA_TYPES)
    if (as_events := stream in ("true", "1")) and format in ("srt", "vtt"):
        message = f"{format} is answered whole. Leave out stream, or ask for json."
        raise HTTPError("invalid_value", message, "stream")
    language, prompt = (str(form.get(field, "")) for field in ("language", "prompt"))
    return format, as_events, Hints(language, listed("languages"), prompt, listed("keywords"))


async def _events(
    service: Service,
    file: UploadedFile,
    options: dict[str, Any],
    task: Task,
    warnings: Callable[[], list[str]],
) -> Events:
    """A delta for each segment as soon as it is known, and then all that `verbose_json` has."""
    header = await asyncio.to_thread(probe, file.path, file.selection.track)
    segments, loop = asyncio.Queue[Segment | None](), asyncio.get_running_loop()

    def announce(segment: Segment) -> None:
        loop.call_soon_threadsafe(segments.put_nowait, segment)

    work = asyncio.create_task(service.uploads.transcribe(file, options, announce))
    work.add_done_callback(lambda _: segments.put_nowait(None))
    try:
        sent = set[Segment]()  # A file whose batch fails is begun again, alone.
        while (segment := await segments.get()) is not None:
            if segment not in sent:
                is_spaced = bool(sent) and not isinstance(segment.words[0], JoinedWord)
                sent.add(segment)
                yield {
                    "type": "transcript.text.delta",
                    "delta": f" {segment.text}" if is_spaced else segment.text,
                    "start": segment.start,
                    "end": segment.end,
                    "words": segment.words,
                    "duration": header.seconds or None,
                }
        transcript = work.result()
    finally:
        work.cancel()
    service.metrics.audio_seconds.labels("uploads").inc(transcript.duration)
    verbose = await asyncio.to_thread(_verbose, transcript, task)
    yield {"type": "transcript.text.done", **verbose, **_notes(transcript, warnings())}


def _subtitles(body: bytes) -> Response:
    try:
        request = msgspec.json.decode(body, type=_SubtitlesRequest)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        shape = '{"format": "srt", "duration": 2, "words": [{"word": "A", "start": 0, "end": 1}]}'
        raise HTTPError("invalid_value", f"{error}. Send JSON such as {shape}.") from error
    words = tuple(
        (JoinedWord if each.joined else Word)(each.word, each.start, each.end, 1.0)
        for each in request.words
    )
    try:
        transcript = Transcript(None, request.duration, "", words, segments=request.segments)
        return transcription_response(transcript, request.format)
    except UsageError as error:
        raise HTTPError("invalid_value", str(error), "segments") from error


def transcription_response(
    transcript: Transcript, format: str, task: Task = "transcribe", warnings: Sequence[str] = ()
) -> Response:
    usage = {"type": "duration", "seconds": math.ceil(transcript.duration)}
    extra, headers = {"usage": usage, **_notes(transcript, warnings)}, {}
    if warnings:
        shown = " ".join(warnings)[-_WARNING_CHARACTERS:]
        headers[WARNING_HEADER] = quote(shown, safe=" :,", errors="replace")
    if format == "json":
        content = to_json({"text": transcript.text, **extra})
    elif format == "verbose_json":
        content = to_json(_verbose(transcript, task) | extra)
    else:
        content = format_words(transcript, format)
    return Response(content, headers=headers, media_type=_MEDIA_TYPES[format])


def _notes(transcript: Transcript, warnings: Sequence[str]) -> dict[str, Any]:
    """The fields that a result has only if there is something to say."""
    languages = transcript.language and [{"code": transcript.language}]
    return {key: each for key, each in (("languages", languages), ("warnings", warnings)) if each}


def _verbose(transcript: Transcript, task: Task) -> dict[str, Any]:
    phrases = (
        segment_phrases(transcript)
        if transcript.segments
        else find_phrases({None: transcript.words}, PAUSE_SECONDS)
    )
    return {
        "task": task,
        "language": transcript.language or "unknown",
        "duration": transcript.duration,
        "text": transcript.text,
        "words": transcript.words,
        "segments": [_segment(number, phrase) for number, phrase in enumerate(phrases)],
    }


def _segment(number: int, phrase: SegmentWords) -> dict[str, Any]:
    """Typed clients require all of Whisper's fields, even those that mean nothing here."""
    segment = phrase.segment()
    text = segment.text.encode()
    log_probs = (math.log(max(word.confidence, 1e-6)) for word in phrase.words)
    return {
        "id": number,
        "seek": 0,
        **msgspec.to_builtins(segment),
        "tokens": [],
        "temperature": 0.0,
        "avg_logprob": round(statistics.fmean(log_probs), 4),
        "compression_ratio": round(len(text) / len(zlib.compress(text)), 4),
        "no_speech_prob": 0.0,
    }
