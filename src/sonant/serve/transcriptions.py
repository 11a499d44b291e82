"""`POST /v1/audio/transcriptions`, as OpenAI's clients call it, and `POST /v1/subtitles`."""

import asyncio
import errno
import re
import shutil
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from fastapi import APIRouter, Request, Response
from starlette.datastructures import FormData, UploadFile

from sonant.audio import parse_channels, parse_track
from sonant.audio.recording import Selection
from sonant.errors import UsageError
from sonant.records import Segment, Transcript, Word
from sonant.serve.answers import MEDIA_TYPES, answer
from sonant.serve.bodies import limited, while_connected
from sonant.serve.refusals import Refusal, check_member
from sonant.serve.service import Service
from sonant.serve.settings import Settings

router = APIRouter()

_MAX_FIELDS = 64
_MAX_SUBTITLES_MB = 16  # About a day of speech.

_Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e9)]


class _TimedWord(msgspec.Struct):
    word: str
    start: _Seconds
    end: _Seconds


class _Subtitles(msgspec.Struct):
    format: Literal["srt", "vtt"]
    duration: _Seconds
    words: list[_TimedWord]
    segments: tuple[Segment, ...] = ()


# The routes take a bare request, since FastAPI would read a form before any limit was checked.
@router.post("/v1/audio/transcriptions")
async def transcribe(request: Request) -> Response:
    service: Service = request.app.state.service
    settings = service.settings
    fix = "Compress the audio, or start the server with a higher --max-upload-mb."
    body = limited(request, settings.max_upload_mb, settings.idle_seconds, fix)
    with service.slot("uploads") as model:
        async with _scratch() as folder:
            async with body.form(max_files=1, max_fields=_MAX_FIELDS) as form:
                file, format, language = _read_form(form)
                selection = _read_selection(form, settings)
                path = await asyncio.to_thread(_save, file, folder)
            name = (file.filename or "The file")[:255]
            work = model.uploads.transcribe(path, name=name, selection=selection)
            with service.warnings.about(path) as caught:
                transcript = await while_connected(request, work)
        warnings = [each.replace(str(path), name) for each in caught]
        return await asyncio.to_thread(
            answer, transcript, format, language=language, warnings=warnings
        )


@router.post("/v1/subtitles")
async def make_subtitles(request: Request) -> Response:
    """Subtitles for words that a client already has, such as the finals of a stream."""
    service: Service = request.app.state.service
    body = limited(request, _MAX_SUBTITLES_MB, service.settings.idle_seconds, "Send fewer words.")
    with service.slot("uploads"):
        return await asyncio.to_thread(_subtitles, await body.body())


@asynccontextmanager
async def _scratch() -> AsyncIterator[Path]:
    folder = tempfile.TemporaryDirectory(prefix="sonant-", ignore_cleanup_errors=True)
    try:
        yield Path(folder.name)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        message = "The server has no room for the upload. Free some, or set its dcttsIR."
        raise Refusal("insufficient_storage", message) from error
    finally:
        await asyncio.to_thread(folder.cleanup)  # Deleting gigabytes would hold up the streams.


def _read_form(form: FormData) -> tuple[UploadFile, str, str]:
    """Other fields, such as `model`, `prompt` and `temperature`, have nothing to act on."""
    if not isinstance(file := form.get("file"), UploadFile):
        raise Refusal(
            "invalid_value",
            "The request has no file. Send multipart/form-data with the recording in the field "
            "'file', as curl -F file=@talk.mp3 does.",
            "file",
        )
    for field in ("timestamp_granularities[]", "timestamp_granularities"):
        for value in form.getlist(field):
            check_member("timestamp_granularities", value, ("word", "segment"))
    if str(form.get("stream")).lower() in ("true", "1"):
        message = "A file is answered whole. Leave out stream, or send PCM to /v1/stream."
        raise Refusal("invalid_value", message, "stream")
    format = str(form.get("response_format") or "json")
    check_member("response_format", format, MEDIA_TYPES)
    return file, format, str(form.get("language", ""))


def _read_selection(form: FormData, settings: Settings) -> Selection:
    """Sonant's own fields, which default to the server's options."""
    values = {}
    for field, parse in (("channels", parse_channels), ("track", parse_track)):
        given = str(form.get(field) or "")[:40]
        try:
            values[field] = parse(given or getattr(settings, field))
        except UsageError as error:
            raise Refusal("invalid_value", str(error).removeprefix("--"), field) from error
    return Selection.of(**values)


def _save(file: UploadFile, folder: Path) -> Path:
    """Of the client's name it keeps only a plain suffix, by which FFmpeg knows some formats."""
    suffix = re.search(r"\.[A-Za-z0-9]{1,8}\Z", file.filename or "")
    path = folder / f"upload{suffix[0] if suffix else ''}"
    with path.open("wb") as saved:
        shutil.copyfileobj(file.file, saved)
    return path


def _subtitles(body: bytes) -> Response:
    try:
        wanted = msgspec.json.decode(body, type=_Subtitles)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        shape = '{"format": "srt", "duration": 2, "words": [{"word": "A", "start": 0, "end": 1}]}'
        raise Refusal("invalid_value", f"{error}. Send JSON such as {shape}.") from error
    words = tuple(Word(each.word, each.start, each.end, 1.0) for each in wanted.words)
    try:
        transcript = Transcript(None, wanted.duration, "", words, segments=wanted.segments)
        return answer(transcript, wanted.format)
    except UsageError as error:
        raise Refusal("invalid_value", str(error), "segments") from error
