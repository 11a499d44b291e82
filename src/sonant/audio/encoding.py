"""Mono samples as the bytes of an audio file."""

import io
from collections.abc import Iterable
from fractions import Fraction

import av
import numpy as np
from av.audio.stream import AudioStream
from av.container import OutputContainer
from numpy.typing import NDArray

# Wide-band speech at 7 MB an hour. Long frames spare the container's overhead, and a low effort
# keeps the encoder from taking longer than recognition.
_OPUS_RATE = 16_000
_OPUS_OPTIONS = {"b": "16000", "frame_duration": "60", "compression_level": "3"}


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
        pcm = np.clip(np.rint(chunk * 32768), -32768, 32767).astype(np.int16)
        frame = av.AudioFrame.from_ndarray(pcm[None], format="s16", layout="mono")
        frame.sample_rate, frame.time_base = sample_rate, Fraction(1, sample_rate)
        frame.pts = position
        position += len(chunk)
        container.mux(stream.encode(frame))
    container.mux(stream.encode(None))
