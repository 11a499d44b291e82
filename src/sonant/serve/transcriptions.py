"""`POST /v1/audio/transcriptions`, as OpenAI's clients call it, and `POST /v1/subtitles`."""

import asyncio
import errno
import math
import re
import shutil
import statistics
import tempfile
import zlib
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import quote

import msgspec
from fastapi import APIRouter, Request, Response
from starlette.datastructures import FormData, UploadFile

import sonant
from sonant.audio import parse_channels, parse_track
from sonant.audio.recording import AudioSelection
from sonant.decode.options import language_code
from sonant.defaults import PAUSE_SECONDS
from sonant.errors import UsageError
from sonant.formats import format_words
from sonant.formats.segments import SegmentWords, find_phrases, segment_phrases
from sonant.records import JoinedWord, Segment, Transcript, Word, to_json
from sonant.serve.errors import HTTPError, check_choice
from sonant.serve.request_body import cancel_on_disconnect, limit_body
from sonant.serve.service import Service
from sonant.serve.settings import Settings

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
_MAX_FIELDS = 64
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
    service: Service = request.app.state.service
    fix = "Compress the audio, or start the server with a higher --max-upload-mb."
    body = limit_body(request, max_mb=service.settings.max_upload_mb, fix=fix)
    with service.slot("uploads"):
        async with _upload_folder() as folder:
            async with body.form(max_files=1, max_fields=_MAX_FIELDS) as form:
                file, format, language = _parse_form(form)
                selection = _parse_selection(form, service.settings)
                path = await asyncio.to_thread(_save, file, folder)
            name = (file.filename or "The file")[:255]
            code, warnings = await asyncio.to_thread(_choose_language, language, service.recognizer)
            language = "" if warnings else language  # One that is ignored is not echoed.
            work = service.uploads.transcribe(path, name=name, selection=selection, language=code)
            with service.warnings.about(path) as caught:
                transcript = await cancel_on_disconnect(request, work)
        warnings += [each.replace(str(path), name) for each in caught]
        return await asyncio.to_thread(
            transcription_response, transcript, format, language=language, warnings=warnings
        )


@router.post("/v1/subtitles")
async def make_subtitles(request: Request) -> Response:
    """Subtitles for words that a client already has, such as the finals of a stream."""
    service: Service = request.app.state.service
    body = limit_body(request, max_mb=_MAX_SUBTITLES_MB, fix="Send fewer words.")
    with service.slot("uploads"):
        return await asyncio.to_thread(_subtitles, await body.body())


@asynccontextmanager
async def _upload_folder() -> AsyncIterator[Path]:
    folder = tempfile.TemporaryDirectory(prefix="sonant-", ignore_cleanup_errors=True)
    try:
        yield Path(folder.name)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        message = "The server has no room for the upload. Free some, or set its TMPDIR."
        raise HTTPError("insufficient_storage", message) from error
    finally:
        await asyncio.to_thread(folder.cleanup)  # Deleting gigabytes would hold up the streams.


def _parse_form(form: FormData) -> tuple[UploadFile, str, str]:
    """Other fields, such as `model`, `prompt` and `temperature`, are accepted and ignored."""
    if not isinstance(file := form.get("file"), UploadFile):
        raise HTTPError(
            "invalid_value",
            "The request has no file. Send multipart/form-data with the recording in the field "
            "'file', as curl -F file=@talk.mp3 does.",
            "file",
        )
    for field in ("timestamp_granularities[]", "timestamp_granularities"):
        for value in form.getlist(field):
            check_choice("timestamp_granularities", value, ("word", "segment"))
    if str(form.get("stream")).lower() in ("true", "1"):
        message = "A file is answered whole. Leave out stream, or send PCM to /v1/stream."
        raise HTTPError("invalid_value", message, "stream")
    format = str(form.get("response_format") or "json")
    check_choice("response_format", format, _MEDIA_TYPES)
    return file, format, str(form.get("language", ""))


def _choose_language(asked: str, recognizer: "sonant.Recognizer") -> tuple[str | None, list[str]]:
    """Its code if the model can honour it, and any warning. Clients send it to every model."""
    if not (asked and recognizer.languages):
        return None, []
    cause = f"The model has {', '.join(recognizer.languages)}."
    with suppress(UsageError):
        if (code := language_code(asked)) in recognizer.languages:
            cause = "The server's hotwords are in another script."
            recognizer.check_options(language=code)
            return code, []
    return None, [f"language {asked[:40]!r} is ignored. {cause}"]


def _parse_selection(form: FormData, settings: Settings) -> AudioSelection:
    """Sonant's own fields, which default to the server's options."""
    values = {}
    for field, parse in (("channels", parse_channels), ("track", parse_track)):
        given = str(form.get(field) or "")[:40]
        try:
            values[field] = parse(given or getattr(settings, field))
        except UsageError as error:
            raise HTTPError("invalid_value", str(error).removeprefix("--"), field) from error
    return AudioSelection.parse(**values)


def _save(file: UploadFile, folder: Path) -> Path:
    """Only a plain suffix of the client's file name is kept: FFmpeg detects some formats by it."""
    suffix = re.search(r"\.[A-Za-z0-9]{1,8}\Z", file.filename or "")
    path = folder / f"upload{suffix[0] if suffix else ''}"
    with path.open("wb") as saved:
        shutil.copyfileobj(file.file, saved)
    return path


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
    transcript: Transcript, format: str, language: str = "", warnings: Sequence[str] = ()
) -> Response:
    """The HTTP response. `language` is the client's, which is echoed if the transcript has none."""
    usage = {"type": "duration", "seconds": math.ceil(transcript.duration)}
    extra: dict[str, Any] = {"usage": usage}
    headers = {}
    if warnings:
        extra["warnings"] = warnings
        shown = " ".join(warnings)[-_WARNING_CHARACTERS:]
        headers[WARNING_HEADER] = quote(shown, safe=" :,", errors="replace")
    if format == "json":
        content = to_json({"text": transcript.text, **extra})
    elif format == "verbose_json":
        phrases = (
            segment_phrases(transcript)
            if transcript.segments
            else find_phrases({None: transcript.words}, PAUSE_SECONDS)
        )
        verbose = {
            "task": "transcribe",
            "language": transcript.language or language or "unknown",
            "duration": transcript.duration,
            "text": transcript.text,
            "words": transcript.words,
            "segments": [_segment(number, phrase) for number, phrase in enumerate(phrases)],
            **extra,
        }
        content = to_json(verbose)
    else:
        content = format_words(transcript, format)
    return Response(content, headers=headers, media_type=_MEDIA_TYPES[format])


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
