"""Mono samples as the bytes of an audio file. Samples beyond full scale are clipped."""

import io
from collections.abc import Iterable, Iterator, Mapping
from fractions import Fraction
from typing import Any, NamedTuple

import av
import numpy as np
import soxr
from av.audio.stream import AudioStream
from numpy.typing import NDArray

from sonant.audio.arrays import resample
from sonant.audio.chunks import Samples


class Format(NamedTuple):
    """FFmpeg's muxer and codec. Without a `rate`, the file has that of its samples."""

    media_type: str
    muxer: str
    codec: str
    rate: int | None = None
    settings: Mapping[str, Any] = {"format": "s16"}
    muxer_options: Mapping[str, str] = {}


# MP3, AAC and Opus each take only some rates. All take this one, which holds all of speech.
_RATE = 24_000
FORMATS = {
    "mp3": Format("audio/mpeg", "mp3", "libmp3lame", _RATE, {"options": {"b": "64000"}}),
    "opus": Format("audio/ogg", "ogg", "libopus", _RATE, {"options": {"b": "32000"}}),
    "aac": Format("audio/aac", "adts", "aac", _RATE, {"options": {"b": "64000"}}),
    "flac": Format("audio/flac", "flac", "flac"),
    "wav": Format("audio/wav", "wav", "pcm_s16le"),
    "pcm": Format("audio/pcm", "s16le", "pcm_s16le", _RATE),
}
# By suffix. Each of these can hold a comment.
FILE_FORMATS = {
    **{f".{name}": FORMATS[name] for name in ("wav", "flac", "mp3", "opus")},
    ".ogg": FORMATS["opus"],
    ".m4a": FORMATS["aac"]._replace(media_type="audio/mp4", muxer="ipod"),
    ".aac": FORMATS["aac"]._replace(muxer_options={"write_id3v2": "1"}),
}
# Wide-band speech at 7 MB an hour. Long frames spare the container's overhead, and a low effort
# keeps the encoder from taking longer than recognition.
_WEBM_OPTIONS = {"b": "16000", "frame_duration": "60", "compression_level": "3"}
_WEBM = Format("audio/webm", "webm", "libopus", 16_000, {"options": _WEBM_OPTIONS})


def to_opus(blocks: Iterable[Samples], sample_rate: int) -> bytes:
    """Opus in WebM, whose index lets a browser seek. Only one block is held at a time."""
    return _whole_file(blocks, sample_rate, _WEBM)


def to_flac(samples: Samples, sample_rate: int) -> bytes:
    """16-bit FLAC."""
    return encode(samples, sample_rate, FORMATS["flac"])


def to_wav(samples: Samples, sample_rate: int) -> bytes:
    """16-bit WAV."""
    return encode(samples, sample_rate, FORMATS["wav"])


def encode(samples: Samples, sample_rate: int, format: Format, comment: str | None = None) -> bytes:
    rate = format.rate or sample_rate
    return _whole_file([resample(samples, sample_rate, rate)], rate, format, comment)


def encode_blocks(
    blocks: Iterable[Samples], sample_rate: int, format: Format, comment: str | None = None
) -> Iterator[bytes]:
    """The next part of one file after each block, and then its end. Its header has no length."""
    rate, pipe = format.rate or sample_rate, _Pipe()
    resampled = blocks if rate == sample_rate else _resample_blocks(blocks, sample_rate, rate)
    for _ in _write(pipe, resampled, rate, format, comment):
        yield pipe.drain()
    yield pipe.drain()


class _Pipe:
    """A file in which FFmpeg cannot go back."""

    def __init__(self) -> None:
        self._parts: list[bytes] = []

    def write(self, data: bytes) -> int:
        self._parts.append(bytes(data))
        return len(data)

    def drain(self) -> bytes:
        parts, self._parts = self._parts, []
        return b"".join(parts)


def _resample_blocks(blocks: Iterable[Samples], rate: int, target_rate: int) -> Iterator[Samples]:
    resampler = soxr.ResampleStream(rate, target_rate, 1)
    yield from map(resampler.resample_chunk, blocks)
    yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)


def _whole_file(
    blocks: Iterable[Samples], sample_rate: int, format: Format, comment: str | None = None
) -> bytes:
    file = io.BytesIO()
    list(_write(file, blocks, sample_rate, format, comment))
    return file.getvalue()


def _write(
    file: Any, blocks: Iterable[Samples], sample_rate: int, format: Format, comment: str | None
) -> Iterator[None]:
    """It pauses after each block."""
    # Without the first, the file has a random id, and the same audio gives other bytes each time.
    options, position = {"fflags": "+bitexact", "flush_packets": "1", **format.muxer_options}, 0
    with av.open(file, "w", format.muxer, container_options=options) as container:
        container.metadata.update({"comment": comment} if comment else {})
        rate = format.rate or sample_rate
        stream = container.add_stream(format.codec, rate, layout="mono", **format.settings)
        assert isinstance(stream, AudioStream)
        container.start_encoding()
        for block in filter(len, blocks):
            frame = av.AudioFrame.from_ndarray(_to_int16(block)[None], format="s16", layout="mono")
            frame.sample_rate, frame.time_base = sample_rate, Fraction(1, sample_rate)
            frame.pts = position
            position += len(block)
            container.mux(stream.encode(frame))
            yield
        container.mux(stream.encode(None))


def _to_int16(samples: Samples) -> NDArray[np.int16]:
    return np.clip(np.rint(samples * 32768), -32768, 32767).astype(np.int16)
