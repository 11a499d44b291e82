"""A recording, or a window of it, as mono samples at a given rate.

The decoder's blocks pass through three stages: downmixing, resampling, and cropping to the window.
"""

import itertools
import math
import os
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np
import soxr

from sonant.audio.chunks import Samples
from sonant.audio.container import open_track
from sonant.audio.decoding import Block, Decoder, check_channels, most_channels
from sonant.audio.frames import FrameReader
from sonant.audio.mixing import ChannelLayout, ChannelStats, Downmix
from sonant.audio.options import Channels, Track, channel_numbers, check_rate, parse_track
from sonant.errors import AudioError, UsageError, warn
from sonant.records import Utterance

MAX_SECONDS = 2**31
"""Longer than any recording, so a window of this length reaches the end."""

# The resampler starts this long before a window, which is more than its filter reaches back.
_LEAD_IN_SECONDS = 1
# A stream decodes this much before it yields, so that a clip is decoded only once.
_HELD_SECONDS = 60


def read_audio(
    path: str | os.PathLike[str],
    sample_rate: int,
    *,
    offset: float | None = None,
    duration: float | None = None,
    channels: Channels = "mix",
    track: Track = None,
) -> Samples:
    """Read a local audio or video file as mono float32 samples.

    Sample 0 is at the time that a player shows as 0, and silence stands where the track has no
    sound. A window has the samples of the whole decode from `round(offset * sample_rate)` on, and
    only the window is kept in memory. A truncated or damaged file gives what it has, and a warning.

    Args:
        path: A file in any container, at any rate, with any number of channels.
        sample_rate: The rate of the result in Hz.
        offset: Where to start, in seconds.
        duration: The most to read, in seconds. It crops only together with `offset`, since a
            corpus often states lengths that are rounded or wrong.
        channels: "mix" for all of them, or the number from 0 of one, or of several to average.
        track: An audio track's number from 0, or its language. By default, a player's choice.

    Raises:
        AudioError: The file is missing or cannot be decoded, or lacks the window, channel or track.
    """
    channel = channel_numbers(channels)
    part = Utterance("", Path(path), offset=offset, duration=duration, channel=channel, track=track)
    return read_utterance(part, sample_rate)


def stream_audio(
    path: str | os.PathLike[str],
    sample_rate: int,
    *,
    offset: float | None = None,
    duration: float | None = None,
    channels: Channels = "mix",
    track: Track = None,
) -> Iterator[Samples]:
    """The samples of `read_audio` in blocks, in memory that does not grow with the recording."""
    channel = channel_numbers(channels)
    part = Utterance("", Path(path), offset=offset, duration=duration, channel=channel, track=track)
    yield from stream_utterance(part, sample_rate)


def read_utterance(utterance: Utterance, sample_rate: int) -> Samples:
    """The samples of an utterance: its window, of its own channel and track."""
    blocks = _WindowReader(utterance, sample_rate).read(held_seconds=math.inf)
    return np.concatenate([np.zeros(0, np.float32), *blocks])


def stream_utterance(utterance: Utterance, sample_rate: int) -> Iterator[Samples]:
    """The samples of `read_utterance` in blocks."""
    yield from _WindowReader(utterance, sample_rate).read(held_seconds=_HELD_SECONDS)


def count_channels(path: str | os.PathLike[str], track: Track = None) -> int:
    """How many channels a track has: the most, if that changes in mid-file.

    It can in MP3, AAC and other broadcast codecs, so those are decoded to find out.
    """
    return most_channels(Path(path), parse_track(track))


def stated_seconds(path: Path, track: Track = None) -> float | None:
    """Where the file's header says that a track ends, without decoding it. None if it does not.

    Raises:
        AudioError: The file is missing, or is not audio.
    """
    with open_track(Path(path), parse_track(track)) as source:
        return source.stated_seconds or None


def has_gaps_or_tracks(path: Path) -> bool:
    """Whether a recording's length depends on its timestamps, or on the choice of a track."""
    with open_track(path) as source:
        if len(source.container.streams.audio) > 1:
            return True
        reader = FrameReader(source)
        frames = reader.timeline.place(reader.frames(0), fill_start=True)
        return any(frame.is_filler for frame in frames)


def sample_range(offset: float | None, duration: float | None, *, rate: int) -> tuple[int, int]:
    """A window's first sample, and the one after its last. Only with `offset` does it crop."""
    if offset is None or duration is None:
        duration = MAX_SECONDS
    start = round(min(offset or 0, MAX_SECONDS) * rate)
    return start, start + round(min(duration, MAX_SECONDS) * rate)


class _WindowReader:
    """Reads the samples of one utterance, in one pass over its window or in two."""

    def __init__(self, utterance: Utterance, sample_rate: int) -> None:
        if not check_rate(sample_rate, "sample_rate").is_integer():
            raise UsageError(f"sample_rate={sample_rate} must be a whole number of Hz.")
        path, offset, duration = Path(utterance.audio), utterance.offset, utterance.duration
        self._path, self._rate = path, int(sample_rate)
        self._channels = self._unchecked_channels = channel_numbers(utterance.channel)
        self._track = parse_track(utterance.track)
        for name, seconds in (("offset", offset), ("duration", duration)):
            if offset is not None and seconds is not None and not 0 <= seconds < MAX_SECONDS:
                fault = f"{name}={seconds} is not a time. Give seconds, from 0 up."
                raise AudioError(f"{path}: {fault}")
        self._start, self._stop = sample_range(offset, duration, rate=self._rate)
        self._stats: dict[ChannelLayout, ChannelStats] = {}
        self._mixes: dict[ChannelLayout, Downmix] = {}

    def read(self, *, held_seconds: float) -> Iterator[Samples]:
        """Decode with the layout's usual downmix, and again if the sound calls for another.

        Only the whole window tells whether a channel is inverted or a centre is empty. Such files
        are rare, so they are decoded twice, as are those with several channels that outlast
        `held_seconds`. In return, no file's channels have to be kept apart in memory.
        """
        decoder = Decoder(self._path, self._track)
        blocks, held, count = self._one_pass(decoder), [], 0
        while count < held_seconds * self._rate and (block := next(blocks, None)) is not None:
            held.append(block)
            count += len(block)
        if self._stats:
            is_long = sum(1 for _ in blocks) > 0
            self._mixes = {layout: each.choose_downmix() for layout, each in self._stats.items()}
            if is_long or self._mixes != {each: Downmix.expected(each) for each in self._mixes}:
                decoder = Decoder(self._path, self._track)
                held, blocks = [], self._one_pass(decoder)
        yield from held
        yield from blocks
        if decoder.fault:
            warn(f"{self._path} {decoder.fault}. Copy or download it again.")
        elif count == 0 and self._stop > self._start:
            warn(f"{self._path} holds no samples.")

    def _one_pass(self, decoder: Decoder) -> Iterator[Samples]:
        start, stop, rate = self._start, self._stop, self._rate
        # Resampling starts on a whole second, since there any two rates share a sample.
        second = max(start // rate - _LEAD_IN_SECONDS, 0)
        position = second * rate
        with closing(decoder.blocks(second)) as blocks:
            mono = map(self._downmix, _from_second(blocks, second))
            for samples in _resample(mono, sample_rate=rate, position=position):
                if position + len(samples) > start:
                    yield samples[max(start - position, 0) : stop - position]
                position += len(samples)
                if position > stop:
                    break
        if position <= start > 0:
            raise AudioError(
                f"{self._path} ends before the offset of {start / rate:g} s. "
                "Check that the offset is in seconds, and that the file is whole. If it is cut "
                "to the utterance already, give no offset, start or end."
            )

    def _downmix(self, block: Block) -> Block:
        """A layout that has no mix yet gets the expected one, and its statistics are gathered."""
        if self._unchecked_channels and max(self._unchecked_channels) >= len(block.samples):
            check_channels(self._path, track=self._track, channels=self._unchecked_channels)
        self._unchecked_channels = None
        samples, _, rate, layout = block = block.select(self._channels)
        if len(samples) == 1:
            return block._replace(samples=samples[0])
        if layout not in self._mixes:
            if layout not in self._stats:
                self._stats[layout] = ChannelStats(layout)
            self._stats[layout].push(samples, rate)
        downmix = self._mixes.get(layout) or Downmix.expected(layout)
        return block._replace(samples=downmix(samples))


def _from_second(blocks: Iterator[Block], second: int) -> Iterator[Block]:
    """Drop what comes before `second`, since a seek lands early."""
    for block in blocks:
        num_early = max(second * block.sample_rate - block.start, 0)
        if num_early < block.samples.shape[1]:
            samples = block.samples[:, num_early:]
            yield block._replace(samples=samples, start=block.start + num_early)


def _resample(blocks: Iterator[Block], *, sample_rate: int, position: int) -> Iterator[Samples]:
    """Bring mono blocks of any rates to `sample_rate`. The result starts at sample `position`."""
    for rate, part in itertools.groupby(blocks, key=lambda block: block.sample_rate):
        # Each part is resampled from a whole second, so that a window has the samples of the whole.
        second, num_early = divmod(position, sample_rate)
        for samples in _resample_part(part, rates=(rate, sample_rate), second=second):
            kept, num_early = samples[num_early:], max(num_early - len(samples), 0)
            position += len(kept)
            if len(kept):
                yield kept


def _resample_part(
    blocks: Iterator[Block], *, rates: tuple[int, int], second: int
) -> Iterator[Samples]:
    first = next(blocks)
    lead = np.zeros(max(first.start - second * rates[0], 0), np.float32)
    inputs = itertools.chain([lead, first.samples], (block.samples for block in blocks))
    if rates[0] == rates[1]:
        yield from inputs
        return
    resampler = soxr.ResampleStream(*rates, num_channels=1)
    yield from map(resampler.resample_chunk, inputs)
    yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)
