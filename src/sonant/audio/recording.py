"""What a recogniser is given: a file, a window of one or an array, with its channels and track."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple, Self

import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike

from sonant.audio.arrays import convert_samples, is_list_of_recordings, split_samples
from sonant.audio.container import probe
from sonant.audio.given import GivenFile, as_given
from sonant.audio.options import Track, channel_numbers, parse_channels, parse_time, parse_track
from sonant.audio.reading import count_channels, sample_range, stated_seconds, stream_utterance
from sonant.errors import AudioError, UsageError
from sonant.records import Utterance

Audio = str | os.PathLike[str] | bytes | IO[bytes] | GivenFile | ArrayLike


class Recording(NamedTuple):
    """A source of mono samples at `sample_rate`, which can be read more than once.

    Attributes:
        source: An array that is no waveform has its error here, which reading it raises.
        split_channel: Which channel this is, if the channels are transcribed apart.
        num_split: How many channels are transcribed apart. Their recordings are consecutive.
        array_offset: Where an array starts, if it is a part of the one that was given.
        given: What must be kept for `source` to be read, if it has no path of its own.
    """

    source: Utterance | np.ndarray | AudioError
    sample_rate: int
    split_channel: int | None = None
    num_split: int = 1
    array_offset: float | None = None
    given: GivenFile | None = None

    @property
    def path(self) -> str | None:
        """Absolute, or None for an array, bytes or an open file. A link keeps its own name."""
        if not isinstance(self.source, Utterance) or self.given:
            return None
        path = Path(self.source.audio)
        return str(path.parent.resolve() / path.name)

    @property
    def offset(self) -> float:
        return self.stated_offset or 0

    @property
    def stated_offset(self) -> float | None:
        """None if the whole recording is read."""
        return getattr(self.source, "offset", self.array_offset)

    @property
    def channel(self) -> int | tuple[int, ...] | None:
        """What was chosen of a file's channels."""
        return getattr(self.source, "channel", None)

    @property
    def track(self) -> Track:
        return getattr(self.source, "track", None)

    def stated_seconds(self) -> float | None:
        """The length without decoding, if it is known. A file's header may be wrong."""
        if isinstance(self.source, Utterance):
            if self.source.duration:
                return self.source.duration
            whole = stated_seconds(Path(self.source.audio), self.track)
            return whole and max(whole - self.offset, 0)
        return None if isinstance(self.source, AudioError) else len(self.source) / self.sample_rate

    def source_rate(self) -> int:
        """That of a file before it is resampled, if its header tells."""
        if not isinstance(self.source, Utterance):
            return self.sample_rate
        return probe(self.source.audio, self.track).sample_rate or self.sample_rate

    def blocks(self) -> Iterator[np.ndarray]:
        if isinstance(self.source, AudioError):
            raise self.source
        if isinstance(self.source, Utterance):
            return stream_utterance(self.source, self.sample_rate)
        return iter([self.source])


class AudioSelection(NamedTuple):
    """The arguments `channels`, `track`, `start` and `end`: which sound of a source is read."""

    channels: Literal["mix", "split"] | int
    track: Track
    offset: float | None = None
    duration: float | None = None

    @classmethod
    def parse(
        cls, channels: object, track: object, start: object = None, end: object = None
    ) -> Self:
        first, last = parse_time(start, "--start"), parse_time(end, "--end")
        if last is None:
            return cls(parse_channels(channels), parse_track(track), first)
        if last <= (first := first or 0.0):
            raise UsageError(f"--end, at {last:g} s, must be after --start, at {first:g} s.")
        return cls(parse_channels(channels), parse_track(track), first, round(last - first, 6))

    def refuse_split(self, reason: str) -> Self:
        """Refuse "split" in work that takes one waveform, for the given reason."""
        if self.channels == "split":
            raise UsageError(
                f"--channels split cannot be used here: {reason}. Give mix, or the number of one "
                "channel, counted from 0."
            )
        return self

    def apply(self, utterance: Utterance) -> Utterance:
        """An utterance's own channel and track come first, since its text belongs to them."""
        chosen = self.channels if isinstance(self.channels, int) else None
        if self.offset is not None:
            if utterance.offset is not None:
                raise UsageError(
                    f"--start and --end cannot be honoured: {utterance.id} is a part already."
                )
            utterance = replace(utterance, offset=self.offset, duration=self.duration)
        return replace(
            utterance,
            channel=chosen if utterance.channel is None else utterance.channel,
            track=self.track if utterance.track is None else utterance.track,
        )

    def open(self, audio: Any, *, array_rate: int | None, sample_rate: int) -> list[Recording]:
        """What a user gave, a file or samples, as one recording or as one for each channel."""
        if isinstance(given := as_given(audio), GivenFile):
            opened = self.open_utterance(Utterance(str(given.path), given.path), sample_rate)
            return [each._replace(given=given) for each in opened]
        if isinstance(audio, str | os.PathLike):
            return self.open_utterance(Utterance(os.fspath(audio), Path(audio)), sample_rate)
        if isinstance(audio, Utterance):
            raise UsageError(
                "Give a path or an array. To transcribe an Utterance, use transcribe_all; for its "
                "samples, sonant.audio.read_utterance."
            )
        if is_list_of_recordings(audio):
            raise UsageError(
                "Give one path or one array, and not a list of them. For several recordings, use "
                "transcribe_all. If they are the channels of one, pass numpy.stack(channels)."
            )
        if self.track is not None:
            raise UsageError(f"An array has no tracks. Leave out track={self.track!r}.")
        if self.channels != "split":
            samples = convert_samples(audio, array_rate, sample_rate, channels=self.channels)
            return [self._part_of(samples, sample_rate)]
        rows = [
            self._part_of(x, sample_rate) for x in split_samples(audio, array_rate, sample_rate)
        ]
        return [x._replace(split_channel=n, num_split=len(rows)) for n, x in enumerate(rows)]

    def _part_of(self, samples: np.ndarray, sample_rate: int) -> Recording:
        start, stop = sample_range(self.offset, self.duration, rate=sample_rate)
        if start and start >= len(samples):
            raise AudioError(f"The array ends before start={self.offset:g}, which is in seconds.")
        return Recording(samples[start:stop], sample_rate, array_offset=self.offset)

    def open_utterance(self, utterance: Utterance, sample_rate: int) -> list[Recording]:
        utterance = self.apply(utterance)
        if self.channels != "split":
            return [Recording(utterance, sample_rate)]
        numbers = _channels_to_split(utterance)
        return [
            Recording(replace(utterance, channel=n), sample_rate, n, num_split=len(numbers))
            for n in numbers
        ]


def _channels_to_split(utterance: Utterance) -> Sequence[int]:
    if utterance.channel is not None:
        return channel_numbers(utterance.channel) or [0]
    try:
        return range(max(1, count_channels(utterance.audio, utterance.track)))
    except AudioError:  # Reading the first channel raises it again, in its place among the results.
        return [0]
