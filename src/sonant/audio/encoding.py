"""Mono samples as the bytes of an audio file. Samples beyond full scale are clipped."""

import io
from collections.abc import Iterable
from fractions import Fraction
from typing import Any

import av
import numpy as np
from av.audio.stream import AudioStream
from numpy.typing import NDArray

from sonant.audio.arrays import resample
from sonant.audio.chunks import Samples

# Wide-band speech at 7 MB an hour. Long frames spare the container's overhead, and a low effort
# keeps the encoder from taking longer than recognition.
_OPUS_RATE = 16_000
_OPUS_OPTIONS = {"b": "16000", "frame_duration": "60", "compression_level": "3"}
# MP3, AAC and Opus each take only some rates. All take this one, which holds all of speech.
_LOSSY_RATE = 24_000


def to_opus(blocks: Iterable[Samples], sample_rate: int) -> bytes:
    """Opus in WebM, whose index lets a browser seek. Only one block is held at a time."""
    return _encode(blocks, sample_rate, "webm", "libopus", rate=_OPUS_RATE, options=_OPUS_OPTIONS)


def to_flac(samples: Samples, sample_rate: int) -> bytes:
    """16-bit FLAC."""
    return _encode([samples], sample_rate, "flac", "flac", format="s16")


def to_wav(samples: Samples, sample_rate: int, comment: str | None = None) -> bytes:
    """16-bit WAV."""
    return _encode([samples], sample_rate, "wav", "pcm_s16le", format="s16", comment=comment)


def to_mp3(samples: Samples, sample_rate: int) -> bytes:
    """MP3 at 64 kbit/s."""
    return _encode_lossy(samples, sample_rate, "mp3", "libmp3lame", bit_rate=64_000)


def to_aac(samples: Samples, sample_rate: int) -> bytes:
    """AAC in ADTS frames, at about 64 kbit/s."""
    return _encode_lossy(samples, sample_rate, "adts", "aac", bit_rate=64_000)


def to_ogg_opus(samples: Samples, sample_rate: int) -> bytes:
    """What a `.opus` file holds, at about 32 kbit/s."""
    return _encode_lossy(samples, sample_rate, "ogg", "libopus", bit_rate=32_000)


def to_pcm(samples: Samples, sample_rate: int, target_rate: int) -> bytes:
    """16-bit little-endian samples at `target_rate`, with no header."""
    return _to_int16(resample(samples, sample_rate, target_rate)).astype("<i2").tobytes()


def _encode_lossy(
    samples: Samples, sample_rate: int, muxer: str, codec: str, *, bit_rate: int
) -> bytes:
    resampled = resample(samples, sample_rate, _LOSSY_RATE)
    return _encode([resampled], _LOSSY_RATE, muxer, codec, options={"b": str(bit_rate)})


def _encode(
    blocks: Iterable[Samples],
    sample_rate: int,
    muxer: str,
    codec: str,
    *,
    rate: int | None = None,
    comment: str | None = None,
    **settings: Any,
) -> bytes:
    """`rate` is the file's, if that is not `sample_rate`. `settings` go to PyAV's `add_stream`."""
    file, position = io.BytesIO(), 0
    # Without this flag the file has a random id, and the same audio gives other bytes each time.
    with av.open(file, "w", muxer, container_options={"fflags": "+bitexact"}) as container:
        container.metadata.update({"comment": comment} if comment else {})
        stream = container.add_stream(codec, rate or sample_rate, layout="mono", **settings)
        assert isinstance(stream, AudioStream)
        container.start_encoding()
        for block in filter(len, blocks):
            frame = av.AudioFrame.from_ndarray(_to_int16(block)[None], format="s16", layout="mono")
            frame.sample_rate, frame.time_base = sample_rate, Fraction(1, sample_rate)
            frame.pts = position
            position += len(block)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return file.getvalue()


def _to_int16(samples: Samples) -> NDArray[np.int16]:
    return np.clip(np.rint(samples * 32768), -32768, 32767).astype(np.int16)
