"""Decoding a recording into blocks of samples, at its own rate and with all its channels."""

import itertools
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sonant.audio.arrays import pcm_to_float
from sonant.audio.container import OpenTrack, open_track, undecodable
from sonant.audio.frames import CannotSeekError, FrameReader
from sonant.audio.headers import start_seconds
from sonant.audio.mixing import ChannelLayout
from sonant.audio.options import MAX_CHANNELS, Track
from sonant.audio.timeline import MAX_TRUSTED_GAP_SECONDS, Frame, silence
from sonant.errors import AudioError

_BLOCK_SAMPLES = 1 << 16
# An MP3 frame borrows bits from, and overlaps, the frames before it.
_WARM_UP_SECONDS = 2.0
# Codec delay and padding make even a whole file differ a little from its header.
_SHORTFALL_SECONDS = 0.15
# Each frame of these states its own channels.
_CHANGEABLE_CODECS = ("aac", "ac3", "dca", "eac3", "mp1", "mp2", "mp3")


class Block(NamedTuple):
    """Samples [channels, N], the first of which is `start / sample_rate` seconds in."""

    samples: NDArray[np.float32]
    start: int
    sample_rate: int
    layout: ChannelLayout

    def select(self, channels: tuple[int, ...] | None) -> "Block":
        """Only some channels. A mono block fills all of them; else a missing one is silent."""
        if channels is None:
            return self
        count = len(self.samples)
        rows = [
            self.samples[min(n, count - 1)] if n < count or count == 1 else 0 * self.samples[0]
            for n in channels
        ]
        return self._replace(samples=np.stack(rows), layout=ChannelLayout(len(rows)))


class Decoder:
    """One pass over a track. `fault` describes any damage that it met."""

    def __init__(self, path: Path, track: Track = None) -> None:
        self._path, self._track = path, track
        self._sample_rate = self._position = 0
        self._silent_seconds = 0.0
        self._is_damaged = self._is_truncated = False
        self._lost: list[tuple[float, float]] = []
        self._reader: FrameReader | None = None

    @property
    def seconds(self) -> float:
        """How far into the recording decoding has come."""
        return self._position / self._sample_rate if self._sample_rate else 0.0

    @property
    def fault(self) -> str | None:
        """Why the samples so far may not be all that was recorded, if there is a reason."""
        if self._is_truncated:
            return f"is truncated: it ends after {self.seconds:.2f} s"
        if self._has_damage():
            return "is damaged or truncated: a part of it cannot be decoded"
        if self._reader and self._reader.timeline.has_false_jump:
            return "is damaged: its timestamps jump too far to be true, so later times may be off"
        return None

    def fault_between(self, start: float, stop: float) -> str | None:
        """`fault` for a decoded span. Damage elsewhere does not count if the timestamps hold."""
        timeline = self._reader.timeline if self._reader else None
        holds = timeline and timeline.is_timed and not timeline.has_false_jump
        is_whole = not any(first < stop and start < last for first, last in self._lost)
        return None if holds and self._lost and is_whole and stop <= self.seconds else self.fault

    def blocks(self, from_seconds: float = 0.0) -> Generator[Block, None, None]:
        """Yield consecutive blocks to the end, beginning at or before `from_seconds`.

        The rate and the layout may change from one to the next.
        """
        held: list[Frame] = []
        start = 0
        for frame in self._frames(from_seconds):
            is_full = self._position - start >= _BLOCK_SAMPLES
            if held and (is_full or frame.format != held[0].format):
                yield self._block(held, start)
                held = []
            if not held:
                if frame.sample_rate != self._sample_rate:
                    self._position = round(self.seconds * frame.sample_rate)
                    self._sample_rate = frame.sample_rate
                start = self._position
            held.append(frame)
            if frame.is_filler and self._has_damage():
                self._lost.append((self.seconds, self.seconds + frame.seconds))
            self._position += frame.samples.shape[1]
        if held:
            yield self._block(held, start)

    def _block(self, frames: list[Frame], start: int) -> Block:
        samples = pcm_to_float(np.concatenate([each.samples for each in frames], axis=1))
        if not np.isfinite(samples).all():
            raise AudioError(f"{self._path} holds NaN or infinite samples. Export it again.")
        return Block(samples, start, frames[0].sample_rate, frames[0].layout)

    def _frames(self, from_seconds: float) -> Iterator[Frame]:
        try:
            with open_track(self._path, self._track) as source:
                yield from self._part_frames(source, from_seconds)
                has_rate = bool(source.stream.codec_context.sample_rate)
        except CannotSeekError:
            self._reader = None
            yield from self._frames(0.0)
            return
        for part in source.later_parts:
            try:
                number = self._track if isinstance(self._track, int) else None
                with open_track(self._path, number, part) as later:
                    yield from self._part_frames(later, 0.0)
            except AudioError:  # One bad part does not cost the others.
                self._is_damaged = True
        if not self._sample_rate and (self._has_damage() or not has_rate):
            # FFmpeg opens anything whose name ends in .flac, and only then finds nothing in it.
            raise undecodable(self._path, "no audio was found in it")

    def _part_frames(self, source: OpenTrack, from_seconds: float) -> Iterator[Frame]:
        """The frames of one part of a concatenated file. Most files are one part."""
        self._is_damaged = self._has_damage()
        self._reader = reader = FrameReader(source, self._silent_seconds)
        timeline, before = reader.timeline, self.seconds
        is_seeking = from_seconds > _WARM_UP_SECONDS and _can_seek(source)
        frames = reader.frames(from_seconds - _WARM_UP_SECONDS if is_seeking else 0)
        if is_seeking:
            frames = itertools.dropwhile(lambda frame: frame.time is None, frames)
            if first := next(frames, None):
                yield from self._resume_after_seek(first, source=source, from_seconds=from_seconds)
                frames = itertools.chain([first], frames)
        fill_start = not is_seeking and source.format != "flac"
        yield from timeline.place(frames, fill_start=fill_start)
        self._silent_seconds = timeline.silent_seconds
        # The last packet of an MP4 track may be shown for longer than its samples last.
        shown = reader.end - timeline.origin if source.format == "mov" else 0
        end = max(self.seconds - before, shown)
        is_short = source.stated_seconds > end + _SHORTFALL_SECONDS
        # An excerpt of a FLAC file has the header of the whole, so only a broken frame tells.
        if source.format == "flac" and timeline.origin > 0:
            is_short &= reader.has_bad_packet
        self._is_truncated = is_short if source.is_truncated is None else source.is_truncated

    def _resume_after_seek(
        self, first: Frame, *, source: OpenTrack, from_seconds: float
    ) -> Iterator[Frame]:
        """Set the position after a seek. Damage can make the first good frame a late one."""
        rate = first.sample_rate
        landed = round(((first.time or 0) - start_seconds(source.stream)) * rate)
        self._sample_rate, self._position = rate, min(landed, int(from_seconds * rate))
        num_lost = landed - self._position
        self._is_damaged |= num_lost > 0
        if num_lost <= MAX_TRUSTED_GAP_SECONDS * rate:
            yield from silence(first, num_lost / rate)

    def _has_damage(self) -> bool:
        return self._is_damaged or (self._reader is not None and self._reader.has_damage)


def most_channels(path: Path, track: Track, enough: int = MAX_CHANNELS) -> int:
    """The most channels that any part of a track has. The search ends at a part with `enough`."""
    with open_track(path, track) as source:
        most, codec = source.stream.codec_context.channels, source.stream.codec_context.name
        if most and not source.later_parts and not codec.startswith(_CHANGEABLE_CODECS):
            return most
    found = 0
    for block in Decoder(path, track).blocks():
        if (found := max(found, len(block.samples))) >= enough:
            break
    return found or most


def check_channels(path: Path, *, track: Track, channels: tuple[int, ...]) -> None:
    """Refuse a channel that no part of a track has."""
    if (count := most_channels(path, track, enough=max(channels) + 1)) <= max(channels):
        has = "only channel 0" if count <= 1 else f"{count} channels, numbered 0 to {count - 1}"
        raise AudioError(f"{path} has no channel {max(channels)}. It has {has}.")


def _can_seek(source: OpenTrack) -> bool:
    """Whether timestamps count samples exactly, and the decoder soon forgets where it began."""
    if source.stream.codec_context.name.startswith("pcm_"):
        return source.format in {"aiff", "au", "nistsphere", "w64", "wav"}
    return source.format in {"flac", "mp3"} and not source.later_parts
