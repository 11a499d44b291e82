"""Decoding an open recording into blocks of samples that know their place in it."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, cast

import av
import numpy as np
from av.audio.plane import AudioPlane
from numpy.typing import NDArray

from sonant.audio.arrays import pcm_to_float
from sonant.audio.container import Source, check_shape, undecodable
from sonant.errors import AudioError

_BLOCK_SAMPLES = 1 << 16
_DTYPES = {"u8": "u1", "s16": "i2", "s32": "i4", "s64": "i8", "flt": "f4", "dbl": "f8"}

# An MP3 frame borrows bits from, and overlaps, the frames before it.
_WARM_UP_SECONDS = 2.0
# Codec delay and padding make even a whole file differ a little from its header.
_SHORTFALL_SECONDS = 0.15
# These containers drop damaged data unannounced. Their timestamps count samples, so a jump of more
# than this many gives it away. Those of Vorbis can be off by up to a block.
_TIMESTAMP_JITTER = {"flac": 0, "ogg": 4096}
# A longer gap is more likely a damaged timestamp than lost sound.
_MAX_GAP_SECONDS = 30


class Block(NamedTuple):
    """Samples [channels, N], the first of which is number `start` of the recording."""

    samples: NDArray[np.float32]
    start: int
    sample_rate: int


class Decoder:
    """One pass over a recording. What it found wrong on the way is in `fault`."""

    def __init__(self, path: Path, source: Source) -> None:
        self._path = path
        self._source = source
        self._sample_rate = 0
        self._num_channels = 0
        self._position = 0
        self._is_damaged = False
        self._has_ended = False

    @property
    def seconds(self) -> float:
        """How far into the recording decoding has come."""
        return self._position / self._sample_rate if self._sample_rate else 0.0

    @property
    def fault(self) -> str | None:
        """Why the samples so far may not be all that was recorded, if there is a reason."""
        is_short = self._source.stated_seconds > self.seconds + _SHORTFALL_SECONDS
        if self._has_ended and (self._source.is_cut or is_short):
            return f"is truncated: it ends after {self.seconds:.2f} s"
        if self._is_damaged:
            return "is damaged or truncated: a part of it cannot be decoded"
        return None

    def blocks(self, from_seconds: float = 0.0) -> Iterator[Block]:
        """Yield consecutive blocks to the end, beginning at or before `from_seconds`."""
        pieces: list[NDArray] = []
        start = 0
        for piece in self._pieces(from_seconds):
            if pieces and (self._position - start >= _BLOCK_SAMPLES or _differ(pieces[0], piece)):
                yield self._block(pieces, start)
                pieces = []
            if not pieces:
                start = self._position
            pieces.append(piece)
            self._position += piece.shape[1]
        self._has_ended = True
        if pieces:
            yield self._block(pieces, start)
        elif self._is_damaged or not self._source.stream.sample_rate:
            # FFmpeg opens anything whose name ends in .flac, and only then finds nothing in it.
            raise undecodable(self._path, "no audio was found in it")

    def _block(self, pieces: list[NDArray], start: int) -> Block:
        samples = pcm_to_float(np.concatenate(pieces, axis=1))
        if len(samples) != self._num_channels:  # Broadcasts switch between stereo and surround.
            samples = np.tile(samples.mean(axis=0), (self._num_channels, 1))
        return Block(samples, start, self._sample_rate)

    def _pieces(self, from_seconds: float) -> Iterator[NDArray]:
        """Yield each frame's samples, and silence for what was lost, so that later times hold."""
        stream = self._source.stream
        is_skipping = from_seconds > _WARM_UP_SECONDS and _can_skip(self._source)
        for frame, num_lost in self._frames(from_seconds - _WARM_UP_SECONDS if is_skipping else 0):
            samples = _frame_samples(frame)
            self._check(frame.sample_rate, len(samples))
            if is_skipping:
                if frame.pts is None:
                    continue
                # Damage can make the first good frame a late one.
                landed = _to_samples(stream, frame.pts - (stream.start_time or 0))
                self._position = min(landed, int(from_seconds * self._sample_rate))
                num_lost = landed - self._position
                self._is_damaged |= num_lost > 0
            if 0 < num_lost <= _MAX_GAP_SECONDS * self._sample_rate:
                for start in range(0, num_lost, _BLOCK_SAMPLES):
                    shape = (len(samples), min(num_lost - start, _BLOCK_SAMPLES))
                    yield np.zeros(shape, np.float32)
            is_skipping = False
            yield samples

    def _frames(self, skip_seconds: float) -> Iterator[tuple[av.AudioFrame, int]]:
        """Yield each frame that decodes, with the number of samples lost just before it."""
        stream = self._source.stream
        stream.codec_context.thread_count = 1  # Starting threads costs more than a clip does.
        if stream.codec_context.name == "flac":
            stream.codec_context.options = {"err_detect": "crccheck+explode"}
        jitter = _TIMESTAMP_JITTER.get(self._source.container.format.name)
        num_lost, next_pts = 0, None
        for packet in self._packets(skip_seconds):
            try:
                frames = stream.decode(packet)
            except av.FFmpegError:
                self._is_damaged = True
                num_lost += _to_samples(stream, packet.duration or 0)
                continue
            for frame in frames:
                if jitter is not None and frame.pts is not None:
                    jump = 0 if next_pts is None else frame.pts - next_pts
                    num_lost = jump if jump > jitter else 0
                    self._is_damaged |= num_lost > 0
                    next_pts = frame.pts
                if next_pts is not None:
                    next_pts += frame.samples
                yield frame, num_lost
                num_lost = 0

    def _packets(self, skip_seconds: float) -> Iterator[av.Packet]:
        container, stream = self._source.container, self._source.stream
        first_pts = int(skip_seconds / (stream.time_base or 1))
        # A seek in MP3 lands by estimate, so there the packets are counted, though not decoded.
        is_counting = first_pts > 0 and container.format.name == "mp3"
        if first_pts > 0 and not is_counting:
            try:
                container.seek(first_pts, stream=stream)
            except av.FFmpegError:  # This is how a FLAC file says that it ends before there.
                return
        try:
            for packet in container.demux(stream):
                if not (is_counting and packet.pts is not None and packet.pts < first_pts):
                    yield packet
        except av.InvalidDataError:
            self._is_damaged = True

    def _check(self, sample_rate: int, num_channels: int) -> None:
        if not self._sample_rate:
            check_shape(self._path, sample_rate, num_channels)
            self._sample_rate, self._num_channels = sample_rate, num_channels
        elif sample_rate != self._sample_rate:
            raise AudioError(
                f"{self._path} has parts at {self._sample_rate} Hz and at {sample_rate} Hz. "
                "Convert it to one rate: ffmpeg -i IN -ar 16000 OUT.flac"
            )


def _can_skip(source: Source) -> bool:
    """Whether timestamps count samples exactly, and the decoder soon forgets where it began."""
    codec, container = source.stream.codec_context.name, source.container.format.name
    if codec.startswith("pcm_"):
        return container in {"aiff", "au", "nistsphere", "w64", "wav"}
    return container in {"flac", "mp3"}


def _to_samples(stream: av.AudioStream, ticks: int) -> int:
    return round(ticks * (stream.time_base or 0) * stream.sample_rate)


def _frame_samples(frame: av.AudioFrame) -> NDArray:
    """A frame's samples as [channels, N], in the decoder's own type."""
    num_channels, num_samples, name = frame.layout.nb_channels, frame.samples, frame.format.name
    dtype = _DTYPES[name.removesuffix("p")]

    def plane(index: int, count: int) -> NDArray:
        return np.frombuffer(cast(bytes, AudioPlane(frame, index)), dtype, count)

    if num_channels > 1 and name.endswith("p"):
        return np.stack([plane(channel, num_samples) for channel in range(num_channels)])
    return plane(0, num_samples * num_channels).reshape(num_samples, num_channels).T


def _differ(first: NDArray, second: NDArray) -> bool:
    return first.dtype != second.dtype or len(first) != len(second)
