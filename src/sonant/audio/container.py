"""Opening a local file with FFmpeg, and choosing its audio track.

A file is opened only if its content says what it is, since FFmpeg takes any bytes for raw samples.
"""

import io
import itertools
import os
import re
import stat
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import av
from av.container import InputContainer
from av.stream import Disposition

from sonant.audio import headers
from sonant.audio.given import on_disk
from sonant.audio.headers import FileView, RawFile
from sonant.audio.options import MAX_CHANNELS, MAX_SAMPLE_RATE, MIN_SAMPLE_RATE, Track
from sonant.audio.shards import open_embedded, shard_of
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
# FFmpeg takes a file for one of these on the evidence of its suffix or two bytes.
_WEAK_GUESSES = "afc ea_cdata image2 mxg yop"
_GUESSED = frozenset(f"{_PCM} {_MORE_RAW} {_CODED} {_WEAK_GUESSES}".split())
# Telephony formats with no header, whose suffix fixes both the encoding and the rate.
_FORMAT_OF_SUFFIX = {f".{name}": name for name in ("g722", "g723_1", "g729", "sln")}
_GSM_FRAME_BYTES = 33
_RAW = "al alaw f32 g711 g726 pcm pcma pcmu raw s16 s16le s8 sb sw u8 ub ul ulaw uw vox"
_RAW_SUFFIXES = (*(f".{name}" for name in _RAW.split()), ".sln")
_CONVERT_RAW = (
    "convert it with its own encoding, rate and channels, as in: "
    "ffmpeg -f s16le -ar 16000 -ac 1 -i IN OUT.wav"
)

_ROLES = {
    Disposition.comment: "commentary",
    Disposition.visual_impaired: "audio description",
    Disposition.descriptions: "audio description",
    Disposition.clean_effects: "music and effects",
    Disposition.karaoke: "karaoke",
}
_SECONDARY_TITLE = re.compile(r"comment|descri", re.IGNORECASE)
_TRIAL_PACKETS = 64
_MAX_LISTED = 20


class OpenTrack(NamedTuple):
    """The chosen audio track of an open file.

    Attributes:
        file: The bytes that FFmpeg reads.
        format: FFmpeg's name for the container's format.
        stated_seconds: Where the header says that it ends, or 0 where FFmpeg only estimates that.
        is_truncated: Whether the bytes show that the end is missing, or None if they cannot tell.
        later_parts: Of a chained Ogg or concatenated FLAC file, the bytes of each further part.
    """

    path: Path
    file: FileView
    container: InputContainer
    stream: av.AudioStream
    format: str
    stated_seconds: float
    is_truncated: bool | None
    later_parts: Sequence[range]


class AudioInfo(NamedTuple):
    """What a header tells. `seconds` may be FFmpeg's estimate, and 0 stands for unknown."""

    num_tracks: int = 0
    num_channels: int = 0
    seconds: float = 0.0
    sample_rate: int = 0


@contextmanager
def open_track(path: Path, track: Track = None, part: range | None = None) -> Iterator[OpenTrack]:
    """Open a recording. Any failure of FFmpeg or the disk while it is open is an `AudioError`."""
    try:
        with _open_file(path) as raw:
            head, size = raw.read(headers.HEAD_BYTES), raw.seek(0, os.SEEK_END)
            for signature, cause in _REFUSED_SIGNATURES.items():
                if head.startswith(signature):
                    raise AudioError(f"{path} {cause}")
            first, *later = [part] if part else headers.find_parts(raw, size)
            with _open_stream(path, raw=raw, part=first, track=track) as (file, container, stream):
                codec, name = stream.codec_context, headers.format_name(container)
                if codec.sample_rate:  # Some streams tell their rate only once they are decoded.
                    check_shape(path, codec.sample_rate, codec.channels)
                yield OpenTrack(
                    path=path,
                    file=file,
                    container=container,
                    stream=stream,
                    format=name,
                    stated_seconds=0 if later else headers.header_seconds(file, container, stream),
                    is_truncated=not later and headers.is_truncated(file, name),
                    later_parts=later,
                )
    except av.FFmpegError as error:
        raise undecodable(path, str(error.strerror)) from error
    except FileNotFoundError as error:
        raise AudioError(f"{path}: no such file. Give the path of a local recording.") from error
    except OSError as error:
        raise AudioError(
            f"{path} cannot be read ({error.strerror}). Check the file and its permissions."
        ) from error


def probe(path: Path, track: Track = None) -> AudioInfo:
    """Read a recording's header. All is unknown if that fails: decoding it then names the fault."""
    try:
        with open_track(path, track) as source:
            return AudioInfo(
                num_tracks=len(source.container.streams.audio),
                num_channels=source.stream.codec_context.channels,
                seconds=source.stated_seconds or (source.container.duration or 0) / av.time_base,
                sample_rate=source.stream.codec_context.sample_rate,
            )
    except AudioError:
        return AudioInfo()


def demux(container: InputContainer, streams: Sequence[av.stream.Stream]) -> Iterator[av.Packet]:
    """The packets of some tracks, and then an empty one for each, which flushes its decoder."""
    # After those, PyAV may fail to look up a track that appeared only in mid-file.
    with suppress(IndexError):
        yield from container.demux(list(streams))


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


def _open_file(path: Path) -> RawFile:
    if shard_of(path):
        return open_embedded(path)
    try:
        status = on_disk(path).stat()
    except ValueError as error:
        raise AudioError(f"{str(path)!r} is not a valid file name ({error}).") from error
    if stat.S_ISDIR(status.st_mode):
        raise AudioError(f"{path} is a folder. Give the path of a recording in it.")
    if not stat.S_ISREG(status.st_mode):
        raise AudioError(f"{path} is a pipe or a device. Give - for standard input, or a file.")
    if status.st_size == 0:
        raise AudioError(f"{path} is empty (0 bytes). Record, copy or download it again.")
    return io.FileIO(os.fspath(on_disk(path)))


@contextmanager
def _open_stream(
    path: Path, *, raw: RawFile, part: range, track: Track
) -> Iterator[tuple[FileView, InputContainer, av.AudioStream]]:
    file, options = FileView(raw, [part]), _OPTIONS
    container = _open(file, options)
    try:
        name = headers.format_name(container)
        _check_format(path, file, name)
        if name == "mp3" and (frames := headers.mp3_frames(raw, part.stop)):
            # Headers are read from the first frame on. FFmpeg needs this view only for later tags.
            file = FileView(raw, frames)
            if len(frames) > 1 or frames[0].stop < part.stop:
                container.close()
                container = _open(file, options, name)
        elif name in _UNLISTED_TRACKS and not container.streams.audio:
            container.close()
            options = _OPTIONS | _LONG_SEARCH
            container = _open(file, options)
        streams = _candidate_tracks(path, container, track)
        index = streams[0].index
        if len(streams) > 1:
            index = _first_decodable(container, streams)
            container.close()
            container = _open(file, options)
        yield file, container, next(each for each in container.streams.audio if each.index == index)
    finally:
        container.close()


def _open(file: FileView, options: dict[str, str], name: str | None = None) -> InputContainer:
    file.seek(0)
    return av.open(file, "r", format=name, container_options=options, **_ANY_TAGS)


def _check_format(path: Path, file: FileView, name: str) -> None:
    if name == "gsm":  # Each frame starts with the same four bits, whatever the file is called.
        head = file.read_at(0, 64 * _GSM_FRAME_BYTES)
        is_known = all(byte >> 4 == 0xD for byte in head[::_GSM_FRAME_BYTES])
        is_known &= len({byte >> 4 for byte in head}) > 8
    else:
        is_known = name not in _GUESSED or name == _FORMAT_OF_SUFFIX.get(path.suffix.lower())
    if not is_known:
        raise undecodable(path, "its content does not tell its sample rate and encoding")


def _candidate_tracks(path: Path, container: InputContainer, track: Track) -> list[av.AudioStream]:
    """The tracks that `track` may mean, in the order that a player prefers them."""
    streams = container.streams.audio
    if not streams:
        raise AudioError(f"{path} has no audio track. Check that it is the file you meant.")
    if isinstance(track, str):
        named = _in_language(streams, track)
    else:
        named = [each for number, each in enumerate(streams) if track in (None, number)]
    if not named:
        wanted = f"in the language {track!r}" if isinstance(track, str) else track
        listed = [f"{n} ({_describe_track(each)})" for n, each in enumerate(streams[:_MAX_LISTED])]
        raise AudioError(
            f"{path} has no audio track {wanted}. Choose among those it has: "
            f"{', '.join(listed)}{', ...' * (len(streams) > _MAX_LISTED)}."
        )
    if not (decodable := [each for each in named if each.codec_context is not None]):
        raise AudioError(
            f"{path} is in an encoding that FFmpeg has no decoder for. "
            "Export it again as 16-bit WAV or FLAC."
        )
    return sorted(decodable, key=_preference) if len(decodable) > 1 else decodable


def _first_decodable(container: InputContainer, streams: Sequence[av.AudioStream]) -> int:
    """The index in `container` of the first of `streams` that decodes. This uses up its packets.

    Recorders and broadcasts declare tracks that they never fill.
    """
    waiting = {each.index: each for each in streams}
    decoded, failures = set(), Counter[int]()
    with suppress(av.InvalidDataError):  # Decoding the chosen track reports this damage.
        for packet in demux(container, streams):
            index = packet.stream.index
            if index in waiting and index not in decoded:
                try:
                    if waiting[index].decode(packet):
                        decoded.add(index)
                except av.FFmpegError:
                    failures[index] += 1
                if failures[index] >= _TRIAL_PACKETS:
                    del waiting[index]
            if not waiting or next(iter(waiting)) in decoded:
                break
    return next((index for index in waiting if index in decoded), streams[0].index)


def _preference(stream: av.AudioStream) -> tuple[bool, ...]:
    is_default = bool(stream.disposition & Disposition.default)
    return bool(_roles(stream)), not is_default, bool(_SECONDARY_TITLE.search(_title(stream)))


def _roles(stream: av.AudioStream) -> list[str]:
    return sorted({role for flag, role in _ROLES.items() if stream.disposition & flag})


def _title(stream: av.AudioStream) -> str:
    return stream.metadata.get("title") or stream.metadata.get("name") or ""


def _describe_track(stream: av.AudioStream) -> str:
    facts = [stream.language or "no language", *_roles(stream)]
    facts += ["default"] * bool(stream.disposition & Disposition.default)
    facts += [repr(_title(stream)[:60])] * bool(_title(stream))
    return ", ".join(facts)


def _in_language(streams: Sequence[av.AudioStream], language: str) -> list[av.AudioStream]:
    """The closest matches: "pt-BR" takes a track in "por" only if none is in "pt-BR"."""
    tags = [
        [_language_tags(code) for code in (each.language or "und").split(",")] for each in streams
    ]
    for width, wanted in enumerate(_language_tags(language), 1):
        matches = [any(wanted in known[:width] for known in each) for each in tags]
        if any(matches):
            return list(itertools.compress(streams, matches))
    return []


def _language_tags(code: str) -> list[str]:
    """The standard form of a code, such as "fr" for "fre" or "fra", and then wider ones."""
    # Its tables take a tenth of a second to load.
    from langcodes import Language, tag_is_valid
    from langcodes.data_dicts import MACROLANGUAGES

    if not tag_is_valid(code) or not (parsed := Language.get(code)).language:
        return [code.lower()] * 3
    # "no" covers "nb" and "nn", and "zh" covers "cmn" and "yue".
    return [parsed.to_tag(), parsed.language, MACROLANGUAGES.get(parsed.language, parsed.language)]
