"""Mono samples as the bytes of an audio file."""

import io
from collections.abc import Iterable
from fractions import Fraction

import av
import numpy as np
from av.audio.stream import AudioStream
from av.container import OutputContainer
from numpy.typing import NDArray

from sonant.audio.arrays import resample

# Wide-band speech at 7 MB an hour. Long frames spare the container's overhead, and a low effort
# keeps the encoder from taking longer than recognition.
_OPUS_RATE = 16_000
_OPUS_OPTIONS = {"b": "16000", "frame_duration": "60", "compression_level": "3"}
# MP3, AAC and Opus each take only some rates. All take this one, which holds all of speech.
_LOSSY_RATE = 24_000


def to_opus(chunks: Iterable[NDArray[np.float32]], sample_rate: int) -> bytes:
    """Opus in WebM, whose index lets a browser seek. Only one chunk is held at a time."""
    file = io.BytesIO()
    with _open(file, "webm") as container:
        stream = container.add_stream("libopus", _OPUS_RATE, _OPUS_OPTIONS, layout="mono")
        _encode(container, stream, chunks, sample_rate)
    return file.getvalue()


def to_flac(samples: NDArray[np.float32], sample_rate: int) -> bytes:
    """16-bit FLAC. Samples beyond full scale are clipped."""
    file = io.BytesIO()
    with _open(file, "flac") as container:
        stream = container.add_stream("flac", sample_rate, layout="mono", format="s16")
        _encode(container, stream, [samples], sample_rate)
    return file.getvalue()


def to_wav(samples: NDArray[np.float32], sample_rate: int, comment: str | None = None) -> bytes:
    """16-bit WAV. Samples beyond full scale are clipped."""
    file = io.BytesIO()
    with _open(file, "wav") as container:
        container.metadata.update({"comment": comment} if comment else {})
        stream = container.add_stream("pcm_s16le", sample_rate, layout="mono", format="s16")
        _encode(container, stream, [samples], sample_rate)
    return file.getvalue()


def to_mp3(samples: NDArray[np.float32], sample_rate: int) -> bytes:
    """MP3 at 64 kbit/s."""
    return _to_lossy(samples, sample_rate, "mp3", "libmp3lame", 64_000)


def to_aac(samples: NDArray[np.float32], sample_rate: int) -> bytes:
    """AAC in ADTS frames, at about 64 kbit/s."""
    return _to_lossy(samples, sample_rate, "adts", "aac", 64_000)


def to_ogg_opus(samples: NDArray[np.float32], sample_rate: int) -> bytes:
    """What a `.opus` file holds, at about 32 kbit/s."""
    return _to_lossy(samples, sample_rate, "ogg", "libopus", 32_000)


def to_pcm(samples: NDArray[np.float32], sample_rate: int, target_rate: int) -> bytes:
    """16-bit little-endian samples at `target_rate`, with no header."""
    return _to_int16(resample(samples, sample_rate, target_rate)).astype("<i2").tobytes()


def _to_lossy(
    samples: NDArray[np.float32], sample_rate: int, format: str, codec: str, bit_rate: int
) -> bytes:
    file = io.BytesIO()
    with _open(file, format) as container:
        stream = container.add_stream(codec, _LOSSY_RATE, {"b": str(bit_rate)}, layout="mono")
        assert isinstance(stream, AudioStream)
        _encode(container, stream, [resample(samples, sample_rate, _LOSSY_RATE)], _LOSSY_RATE)
    return file.getvalue()


def _to_int16(samples: NDArray[np.float32]) -> NDArray[np.int16]:
    return np.clip(np.rint(samples * 32768), -32768, 32767).astype(np.int16)


def _open(file: io.BytesIO, format: str) -> OutputContainer:
    # Without this flag the file has a random id, and the same audio gives other bytes each time.
    return av.open(file, "w", format, container_options={"fflags": "+bitexact"})


def _encode(
    container: OutputContainer,
    stream: AudioStream,
    chunks: Iterable[NDArray[np.float32]],
    sample_rate: int,
) -> None:
    container.start_encoding()
    position = 0
    for chunk in filter(len, chunks):
        frame = av.AudioFrame.from_ndarray(_to_int16(chunk)[None], format="s16", layout="mono")
        frame.sample_rate, frame.time_base = sample_rate, Fraction(1, sample_rate)
        frame.pts = position
        position += len(chunk)
        container.mux(stream.encode(frame))
    container.mux(stream.encode(None))
