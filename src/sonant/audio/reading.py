"""A recording, or a window of it, as mono samples at a given rate."""

import itertools
import math
import os
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import soxr
from numpy.typing import NDArray

from sonant.audio.channels import Layout
from sonant.audio.container import open_source
from sonant.audio.decoding import Block, Decoder, check_channels, most_channels
from sonant.audio.frames import FrameReader
from sonant.audio.limits import check_rate
from sonant.audio.mixing import ChannelSurvey, Mix
from sonant.audio.selection import Channels, Track, channel_numbers, parse_track
from sonant.audio.timeline import Timeline
from sonant.errors import AudioError, UsageError, warn
from sonant.records import Utterance

# The resampler starts this long before a window, which is more than its filter reaches back.
_LEAD_IN_SECONDS = 1
# A stream decodes this much before it yields, so that a clip is decoded only once.
_HELD_SECONDS = 60


class _Request(NamedTuple):
    """Samples `start` to `stop` at `sample_rate`. `stop` is infinite for "to the end"."""

    path: Path
    sample_rate: int
    channels: tuple[int, ...] | None
    track: Track
    start: int = 0
    stop: float = math.inf

    @property
    def origin_seconds(self) -> int:
        """Where resampling starts: on a whole second, since there any two rates share a sample."""
        return max(self.start // self.sample_rate - _LEAD_IN_SECONDS, 0)


def read_audio(
    path: str | os.PathLike[str],
    sample_rate: int,
    *,
    offset: float | None = None,
    duration: float | None = None,
    channels: Channels = "mix",
    track: Track = None,
) -> NDArray[np.float32]:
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
    request = _request(
        path, sample_rate, offset=offset, duration=duration, channels=channels, track=track
    )
    chunks = _chunks(request, held_seconds=math.inf)
    return np.concatenate([np.zeros(0, np.float32), *chunks])


def stream_audio(
    path: str | os.PathLike[str],
    sample_rate: int,
    *,
    offset: float | None = None,
    duration: float | None = None,
    channels: Channels = "mix",
    track: Track = None,
) -> Iterator[NDArray[np.float32]]:
    """The samples of `read_audio` in chunks, in memory that does not grow with the recording."""
    request = _request(
        path, sample_rate, offset=offset, duration=duration, channels=channels, track=track
    )
    yield from _chunks(request, _HELD_SECONDS)


def read_utterance(utterance: Utterance, sample_rate: int) -> NDArray[np.float32]:
    """The samples of an utterance: its window, of its own channel and track."""
    return read_audio(utterance.audio, sample_rate, **_options(utterance))


def stream_utterance(utterance: Utterance, sample_rate: int) -> Iterator[NDArray[np.float32]]:
    """The samples of `read_utterance` in chunks."""
    return stream_audio(utterance.audio, sample_rate, **_options(utterance))


def count_channels(path: str | os.PathLike[str], track: Track = None) -> int:
    """How many channels a track has: the most, if that changes in mid-file.

    It can in MP3, AAC and other broadcast codecs, so those are decoded to find out.
    """
    return most_channels(Path(path), parse_track(track))


def _options(utterance: Utterance) -> dict[str, Any]:
    return {
        "offset": utterance.offset,
        "duration": utterance.duration,
        "channels": "mix" if utterance.channel is None else utterance.channel,
        "track": utterance.track,
    }


def _request(
    path: str | os.PathLike[str],
    sample_rate: int,
    *,
    offset: float | None,
    duration: float | None,
    channels: Channels,
    track: Track,
) -> _Request:
    if not check_rate(sample_rate, "sample_rate").is_integer():
        raise UsageError(f"sample_rate={sample_rate} must be a whole number of Hz.")
    rate = int(sample_rate)
    whole = _Request(Path(path), rate, channel_numbers(channels), parse_track(track))
    if offset is None:
        return whole
    for name, seconds in (("offset", offset), ("duration", duration)):
        if seconds is not None and not 0 <= seconds < 2**31:
            raise AudioError(f"{path}: {name}={seconds} is not a time. Give seconds, from 0 up.")
    start = round(offset * rate)
    stop = math.inf if duration is None else start + round(duration * rate)
    return whole._replace(start=start, stop=stop)


def _chunks(request: _Request, held_seconds: float) -> Iterator[NDArray[np.float32]]:
    reading, held, count = _Reading(request, mixes={}), [], 0
    chunks = iter(reading)
    while count < held_seconds * request.sample_rate and (chunk := next(chunks, None)) is not None:
        held.append(chunk)
        count += len(chunk)
    # Only the whole tells whether a channel is inverted, or a centre empty. Decoding those rare
    # kinds twice, and long files, spares the rest from keeping their channels apart.
    if reading.surveys:
        is_long = sum(1 for _ in chunks) > 0
        mixes = {layout: survey.mix() for layout, survey in reading.surveys.items()}
        if is_long or any(mix != Mix.expected(layout) for layout, mix in mixes.items()):
            reading = _Reading(request, mixes)
            held, chunks = [], iter(reading)
    yield from held
    yield from chunks
    if reading.fault:
        warn(f"{request.path} {reading.fault}. Copy or download it again.")
    elif count == 0 and request.stop > request.start:
        warn(f"{request.path} holds no samples.")


class _Reading:
    """One pass over a window. It leaves `surveys` of the layouts without a mix, and a `fault`."""

    def __init__(self, request: _Request, mixes: dict[Layout, Mix]) -> None:
        self._request, self._mixes = request, mixes
        self._are_channels_checked = False
        self.surveys: dict[Layout, ChannelSurvey] = {}
        self.fault: str | None = None

    def __iter__(self) -> Iterator[NDArray[np.float32]]:
        request = self._request
        second, rate = request.origin_seconds, request.sample_rate
        position = second * rate
        decoder = Decoder(request.path, request.track)
        with closing(decoder.blocks(second)) as blocks:
            mono = map(self._mixed, _from_second(blocks, second))
            for chunk in _resampled(mono, sample_rate=rate, position=position):
                if position + len(chunk) > request.start:
                    stop = int(min(request.stop - position, len(chunk)))
                    yield chunk[max(request.start - position, 0) : stop]
                position += len(chunk)
                if position > request.stop:
                    break
        if position <= request.start > 0:
            raise AudioError(
                f"{request.path} ends before the offset of {request.start / rate:g} s. "
                "Check that the offset is in seconds, and that the file is whole. If it is cut "
                "to the utterance already, give no offset, start or end."
            )
        self.fault = decoder.fault

    def _mixed(self, block: Block) -> Block:
        path, track, channels = self._request.path, self._request.track, self._request.channels
        if channels and not self._are_channels_checked:
            if max(channels) >= len(block.samples):
                check_channels(path, track=track, channels=channels)
            self._are_channels_checked = True
        samples, _, rate, layout = block = block.select(channels)
        if len(samples) == 1:
            return block._replace(samples=samples[0])
        if layout not in self._mixes:
            if layout not in self.surveys:
                self.surveys[layout] = ChannelSurvey(layout)
            self.surveys[layout].push(samples, rate)
        return block._replace(samples=(self._mixes.get(layout) or Mix.expected(layout))(samples))


def _from_second(blocks: Iterator[Block], second: int) -> Iterator[Block]:
    for block in blocks:
        num_early = max(second * block.sample_rate - block.start, 0)
        if num_early < block.samples.shape[1]:
            samples = block.samples[:, num_early:]
            yield block._replace(samples=samples, start=block.start + num_early)


def _resampled(
    blocks: Iterator[Block], *, sample_rate: int, position: int
) -> Iterator[NDArray[np.float32]]:
    """Mono blocks of any rates as chunks at one, the first of which is sample `position`."""
    for rate, part in itertools.groupby(blocks, key=lambda block: block.sample_rate):
        # Each part is resampled from a whole second, so that a window has the samples of the whole.
        second, num_early = divmod(position, sample_rate)
        for chunk in _resampled_part(part, rates=(rate, sample_rate), second=second):
            kept, num_early = chunk[num_early:], max(num_early - len(chunk), 0)
            position += len(kept)
            if len(kept):
                yield kept


def _resampled_part(
    blocks: Iterator[Block], *, rates: tuple[int, int], second: int
) -> Iterator[NDArray[np.float32]]:
    first = next(blocks)
    lead = np.zeros(max(first.start - second * rates[0], 0), np.float32)
    chunks = itertools.chain([lead, first.samples], (block.samples for block in blocks))
    if rates[0] == rates[1]:
        yield from chunks
        return
    resampler = soxr.ResampleStream(*rates, num_channels=1)
    yield from map(resampler.resample_chunk, chunks)
    yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)


def stated_seconds(path: Path, track: Track = None) -> float | None:
    """Where the file's header says that a track ends, without decoding it. None if it does not.

    Raises:
        AudioError: The file is missing, or is not audio.
    """
    with open_source(Path(path), parse_track(track)) as source:
        return source.stated_seconds or None


def has_gaps_or_tracks(path: Path) -> bool:
    """Whether a recording's length depends on its timestamps, or on the choice of a track."""
    with open_source(path) as source:
        if len(source.container.streams.audio) > 1:
            return True
        timeline = Timeline(source.container, source.stream)
        frames = FrameReader(path, source, timeline).frames(0)
        return any(frame.is_filler for frame in timeline.place(frames, has_lead=True))
