"""Receiving a form with a recording, which is kept on disk while its request lasts."""

import asyncio
import errno
import re
import shutil
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import NamedTuple

from starlette.datastructures import FormData, UploadFile
from starlette.requests import Request

from sonant.audio import parse_channels, parse_track
from sonant.audio.recording import AudioSelection
from sonant.errors import AudioError, UsageError
from sonant.serve.errors import HTTPError
from sonant.serve.hints import MAX_KEYWORDS
from sonant.serve.request_body import limit_body
from sonant.serve.settings import Settings

# Each keyword is a field. All but the file are held in memory.
_MAX_FIELDS, _MAX_FIELD_BYTES = MAX_KEYWORDS + 64, 2**16


class UploadedFile(NamedTuple):
    """A recording at `path`, which its client calls `name`."""

    path: Path
    name: str
    selection: AudioSelection

    @contextmanager
    def naming_errors(self) -> Iterator[None]:
        """An `AudioError` becomes one for the client, without the server's path."""
        try:
            yield
        except AudioError as error:
            message = str(error).replace(str(self.path), self.name)
            raise HTTPError("invalid_audio", message, "file") from error


@asynccontextmanager
async def receive_upload(
    request: Request, settings: Settings
) -> AsyncIterator[tuple[UploadedFile, FormData]]:
    fix = "Compress the audio, or start the server with a higher --max-upload-mb."
    body = limit_body(request, max_mb=settings.max_upload_mb, fix=fix)
    limits = {"max_files": 1, "max_fields": _MAX_FIELDS, "max_part_size": _MAX_FIELD_BYTES}
    async with _upload_folder() as folder:
        async with body.form(**limits) as form:
            if not isinstance(file := form.get("file"), UploadFile):
                raise HTTPError(
                    "invalid_value",
                    "The request has no file. Send multipart/form-data with the recording in the "
                    "field 'file', as curl -F file=@talk.mp3 does.",
                    "file",
                )
            selection = _parse_selection(form, settings)
            path = await asyncio.to_thread(_save, file, folder)
        yield UploadedFile(path, (file.filename or "The file")[:255], selection), form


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
