"""Opening a local file with FFmpeg, if its content says what it is."""

import io
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import av
from av.container import InputContainer

from sonant.audio import headers, joins, tracks
from sonant.audio.headers import format_name
from sonant.audio.joins import Excerpt
from sonant.audio.limits import MAX_CHANNELS, MAX_SAMPLE_RATE, MIN_SAMPLE_RATE
from sonant.audio.selection import Track
from sonant.errors import AudioError

_OPTIONS = {
    # FFmpeg gets an open file and no protocol, so nothing can lead it to another file or a host.
    "protocol_whitelist": "none",
    # Searching 16-bit WAV for a disguised compressed stream would take longer than decoding it.
    "max_probe_packets": "1",
    # A broadcast may move a track to another packet identifier.
    "merge_pmt_versions": "1",
}
# These formats list no tracks, so sound that starts late is found only by reading that far.
_UNLISTED_TRACKS = {"flv", "mpeg"}
_LONG_SEARCH = {"probesize": str(200_000_000), "analyzeduration": str(3_600 * av.time_base)}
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

# Formats with no header. FFmpeg makes up their rate, and takes any bytes for them.
_PCM = "alaw f32be f32le f64be f64le mulaw s16be s16le s24be s24le s32be s32le s8 sln u16be u16le"
_MORE_RAW = "daud rawvideo u24be u24le u32be u32le u8 vidc"
_CODED = "adp amrnb amrwb aptx aptx_hd bmv codec2raw dfpwm g722 g723_1 g726 g726le g728 g729"
_HEADERLESS = frozenset(f"{_PCM} {_MORE_RAW} {_CODED}".split())
# FFmpeg takes a file for one of these on the evidence of its suffix or two bytes.
_WEAK_GUESSES = frozenset({"afc", "ea_cdata", "image2", "mxg", "yop"})
# Telephony formats with no header, whose suffix fixes both the encoding and the rate.
_FORMAT_OF_SUFFIX = {f".{name}": name for name in ("g722", "g723_1", "g729", "sln")}
_GSM_FRAME_BYTES = 33
_RAW = "al alaw f32 g711 g726 pcm pcma pcmu raw s16 s16le s8 sb sw u8 ub ul ulaw uw vox"
_RAW_SUFFIXES = (*(f".{name}" for name in _RAW.split()), ".sln")
_CONVERT_RAW = (
    "convert it with its own encoding, rate and channels, as in: "
    "ffmpeg -f s16le -ar 16000 -ac 1 -i IN OUT.wav"
)


class Source(NamedTuple):
    """An open recording.

    Attributes:
        file: The bytes that FFmpeg reads.
        container: The file, as FFmpeg sees it.
        stream: The chosen audio track.
        stated_seconds: Where the header says that it ends, or 0 where FFmpeg only estimates that.
        is_cut: Whether the bytes show that the end is missing, or None if they cannot tell.
        later_links: Of a chained Ogg or joined FLAC file, the bytes of each link after the first.
    """

    file: Excerpt
    container: InputContainer
    stream: av.AudioStream
    stated_seconds: float
    is_cut: bool | None
    later_links: Sequence[range]


@contextmanager
def open_source(path: Path, track: Track = None, link: range | None = None) -> Iterator[Source]:
    """Open a recording. Any failure of FFmpeg or the disk while it is open is an `AudioError`."""
    try:
        size = _file_size(path)
        with io.FileIO(os.fspath(path)) as raw:
            head = raw.read(headers.HEAD_BYTES)
            for signature, cause in _REFUSED_SIGNATURES.items():
                if head.startswith(signature):
                    raise AudioError(f"{path} {cause}")
            first, *later = [link] if link else joins.links(raw, size)
            file, container, index = _open_track(path, raw=raw, link=first, track=track)
            with container:
                stream = next(each for each in container.streams.audio if each.index == index)
                codec = stream.codec_context
                if codec.sample_rate:  # Some streams tell their rate only once they are decoded.
                    check_shape(path, codec.sample_rate, codec.channels)
                seconds = 0.0 if later else headers.header_seconds(file, container, stream)
                yield Source(
                    file=file,
                    container=container,
                    stream=stream,
                    stated_seconds=seconds,
                    is_cut=not later and headers.is_cut(file, format_name(container)),
                    later_links=later,
                )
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
    if path.suffix.lower().startswith(_RAW_SUFFIXES) and path.suffix.lower() != ".sbc":
        return AudioError(
            f"{path} cannot be decoded: it has no header, so its sample rate and encoding are "
            f"unknown. First {_CONVERT_RAW}"
        )
    return AudioError(
        f"{path} cannot be decoded ({cause}). Check that it is a recording, and that it was "
        f"copied whole. If it holds raw samples with no header, {_CONVERT_RAW}"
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


def _open_track(
    path: Path, *, raw: io.FileIO, link: range, track: Track
) -> tuple[Excerpt, InputContainer, int]:
    """The bytes to decode, their container, which the caller closes, and the track's index."""
    file, options = Excerpt(raw, [link]), _OPTIONS
    container = _open(file, options)
    try:
        name = format_name(container)
        _check_format(path, file, name)
        if name == "mp3" and _has_inner_tags(frames := joins.mp3_frames(raw, link.stop), link):
            container.close()
            file = Excerpt(raw, frames)
            container = _open(file, options, name)
        elif name == "mp3" and frames:
            # The headers are read from the first frame on, while FFmpeg keeps its own view.
            file = Excerpt(raw, frames)
        elif name in _UNLISTED_TRACKS and not container.streams.audio:
            container.close()
            options = _OPTIONS | _LONG_SEARCH
            container = _open(file, options)
        streams = tracks.candidates(path, container, track)
        if len(streams) == 1:
            return file, container, streams[0].index
        index = tracks.first_with_sound(container, streams)
        container.close()
        return file, _open(file, options), index
    except BaseException:
        container.close()
        raise


def _open(file: Excerpt, options: dict[str, str], name: str | None = None) -> InputContainer:
    file.seek(0)
    return av.open(file, "r", format=name, container_options=options, **_ANY_TAGS)


def _has_inner_tags(frames: list[range], whole: range) -> bool:
    return len(frames) > 1 or any(each.stop < whole.stop for each in frames)


def _check_format(path: Path, file: Excerpt, name: str) -> None:
    if name == "gsm":  # Each frame starts with the same four bits, whatever the file is called.
        head = file.read_at(0, 64 * _GSM_FRAME_BYTES)
        is_known = all(byte >> 4 == 0xD for byte in head[::_GSM_FRAME_BYTES])
        is_known &= len({byte >> 4 for byte in head}) > 8
    else:
        is_known = name not in _HEADERLESS | _WEAK_GUESSES
        is_known |= name == _FORMAT_OF_SUFFIX.get(path.suffix.lower())
    if not is_known:
        raise undecodable(path, "its content does not tell its sample rate and encoding")
