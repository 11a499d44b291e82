"""Opening a local file with FFmpeg, and noticing that it was cut short."""

import errno
import io
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import av
from av.container import InputContainer

from sonant.audio.limits import MAX_CHANNELS, MAX_SAMPLE_RATE, MIN_SAMPLE_RATE
from sonant.errors import AudioError

_OPTIONS = {
    # FFmpeg gets an open file and no protocol, so nothing can lead it to another file or a host.
    "protocol_whitelist": "none",
    # Searching 16-bit WAV for a disguised compressed stream would take longer than decoding it.
    "max_probe_packets": "1",
}
# Before PyAV 19, which has no such argument, a tag that is not UTF-8 stops a file from opening.
_ANY_TAGS: dict[str, Any] = {}
if int(av.__version__.partition(".")[0]) < 19:
    _ANY_TAGS["metadata_errors"] = "ignore"

_PLAYLIST = "is a playlist, and those are not followed. Pass the recordings that it lists."
_REFUSED_SIGNATURES = {
    # FFmpeg takes these samples as little-endian, and returns noise with no error.
    b"RIFX": "is big-endian (RIFX) WAV, which is not supported. Convert it: sox IN.wav OUT.flac",
    b"#EXTM3U": _PLAYLIST,
    b"ffconcat": _PLAYLIST,
    b"version https://git-lfs": "is a Git LFS pointer, not the recording. Run: git lfs pull",
}

_HEAD_BYTES = 1024
_MAX_OGG_PAGE_BYTES = 65_307


class Source(NamedTuple):
    """An open recording.

    Attributes:
        container: The file, as FFmpeg sees it.
        stream: Its first audio stream.
        stated_seconds: The length that the header states, or 0 where FFmpeg only estimates one.
        is_cut: Whether the bytes alone show that the end is missing.
    """

    container: InputContainer
    stream: av.AudioStream
    stated_seconds: float
    is_cut: bool


class _File(io.FileIO):
    """A file whose failed seeks return a code, as FFmpeg expects. PyAV would print an exception."""

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        try:
            return super().seek(offset, whence)
        except OSError:
            return -errno.EINVAL


@contextmanager
def open_source(path: Path) -> Iterator[Source]:
    """Open a recording. Any failure of FFmpeg or the disk while it is open is an `AudioError`."""
    try:
        size = _file_size(path)
        with _File(os.fspath(path)) as file:
            head = file.read(_HEAD_BYTES)
            for signature, cause in _REFUSED_SIGNATURES.items():
                if head.startswith(signature):
                    raise AudioError(f"{path} {cause}")
            is_cut = _is_wav_cut(head, size) or (head[:4] == b"OggS" and _is_ogg_cut(file, size))
            file.seek(0)
            with av.open(file, "r", container_options=_OPTIONS, **_ANY_TAGS) as opened:
                stream = _audio_stream(path, opened)
                yield Source(opened, stream, _stated_seconds(head, opened, stream), is_cut)
    except av.FFmpegError as error:
        raise undecodable(path, str(error.strerror)) from error
    except FileNotFoundError as error:
        raise AudioError(f"{path}: no such file. Give the path of a local recording.") from error
    except OSError as error:
        raise AudioError(
            f"{path} cannot be read ({error.strerror}). Check the file and its permissions."
        ) from error


def undecodable(path: Path, cause: str) -> AudioError:
    """The error for a file in which FFmpeg finds no sound."""
    return AudioError(
        f"{path} cannot be decoded ({cause}). "
        "Check that it is a recording, and that it was copied whole."
    )


def check_shape(path: Path, sample_rate: int, num_channels: int) -> None:
    """Refuse a rate or a channel count that is past the limits."""
    if not MIN_SAMPLE_RATE <= sample_rate <= MAX_SAMPLE_RATE:
        raise AudioError(
            f"{path} states a sample rate of {sample_rate} Hz, outside {MIN_SAMPLE_RATE} to "
            f"{MAX_SAMPLE_RATE}. Its header may be damaged: export it again."
        )
    if num_channels > MAX_CHANNELS:
        raise AudioError(
            f"{path} has {num_channels} channels, and the limit is {MAX_CHANNELS}. "
            "Export the channels that hold the speech."
        )


def _file_size(path: Path) -> int:
    try:
        status = path.stat()
    except ValueError as error:
        raise AudioError(f"{str(path)!r} is not a valid file name ({error}).") from error
    if stat.S_ISDIR(status.st_mode):
        raise AudioError(f"{path} is a folder. Give the path of a recording in it.")
    if not stat.S_ISREG(status.st_mode):
        raise AudioError(f"{path} is a pipe or a device. Save the audio to a file first.")
    if status.st_size == 0:
        raise AudioError(f"{path} is empty (0 bytes). Record, copy or download it again.")
    return status.st_size


def _audio_stream(path: Path, container: InputContainer) -> av.AudioStream:
    if not container.streams.audio:
        raise AudioError(f"{path} has no audio track. Check that it is the file you meant.")
    stream = container.streams.audio[0]
    if stream.codec_context is None:
        raise AudioError(
            f"{path} is in an encoding that FFmpeg has no decoder for. "
            "Export it again as 16-bit WAV or FLAC."
        )
    if stream.sample_rate:  # Some streams tell their rate only once they are decoded.
        check_shape(path, stream.sample_rate, stream.channels)
    return stream


def _stated_seconds(head: bytes, container: InputContainer, stream: av.AudioStream) -> float:
    name = container.format.name.partition(",")[0]
    if name == "nistsphere" and (count := re.search(rb"sample_count -i (\d{1,18})", head)):
        return int(count[1]) / max(stream.sample_rate, 1)
    if name == "matroska" and len(container.streams) == 1:
        return ((container.duration or 0) - (container.start_time or 0)) / av.time_base
    # Only the MP3 header that gives the codec delay also gives the length.
    if name in {"aiff", "au", "flac", "mov", "wv"} or (name == "mp3" and stream.start_time):
        return float((stream.duration or 0) * (stream.time_base or 0))
    return 0.0


def _is_wav_cut(head: bytes, size: int) -> bool:
    """FFmpeg shortens a WAV's length to fit the file, so the header has to be read here."""
    if head.startswith(b"RF64"):
        stated = int.from_bytes(head[20:28], "little")
    elif head.startswith(b"RIFF"):
        stated = int.from_bytes(head[4:8], "little")
    else:
        return False
    # A program that writes to a pipe cannot know the size, and puts about 2**31 or 2**32.
    is_placeholder = min(abs(stated - 2**31), abs(stated - 2**32)) < 2**17
    return stated > size and not is_placeholder


def _is_ogg_cut(file: _File, size: int) -> bool:
    """Ogg states no length, but it ends on a whole page with the end-of-stream flag."""
    file.seek(max(size - _MAX_OGG_PAGE_BYTES, 0))
    page = file.read().rpartition(b"OggS\0")[2]
    if len(page) < 22:
        return True
    flags, num_segments = page[0], page[21]
    return not flags & 4 or len(page) < 22 + num_segments + sum(page[22 : 22 + num_segments])
