"""Placing decoded frames by the container's timestamps, as a player does."""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import av
import numpy as np
from numpy.typing import NDArray

from sonant.audio.container import OpenTrack
from sonant.audio.headers import start_seconds
from sonant.audio.mixing import ChannelLayout

# A longer gap has to fit the file's stated length or, in a broadcast, have pictures in it.
MAX_TRUSTED_GAP_SECONDS = 600
# The silence that the timestamps of one file may ask for in all.
_MAX_SILENT_SECONDS = 4 * 3_600
# How far a timestamp may be from the count of samples before that means a gap or an overlap.
# Most are rounded to milliseconds or taken from a wall clock, and those of WMA are two frames
# late. In a format that is not listed, FFmpeg makes them up by counting.
_TIMED = "avi dhav flv gxf live_flv matroska mov mpeg mpegts mxf nsv nut ogg wtv"
_TOLERANCE_SECONDS = dict.fromkeys(_TIMED.split(), 0.05) | {"asf": 0.15, "rm": 0.5, "flac": 1e-7}
# These are joined byte by byte, and each part keeps its own clock.
BROADCAST_FORMATS = frozenset({"mpeg", "mpegts"})
# A damaged timestamp moves at most one Matroska cluster, which lasts up to 5 s.
_LOOKAHEAD_SECONDS, _LOOKAHEAD_FRAMES = 6, 1_000
# A longer step back is a clock that starts again, and no sound is dropped for it.
_OVERLAP_SECONDS, _BROADCAST_OVERLAP_SECONDS = 2.0, 0.2
# The tracks of one programme start within this time of each other, if they are found at all.
_PROGRAMME_SECONDS = 60
_SILENCE_SAMPLES = 1 << 16


class Frame(NamedTuple):
    """A decoded frame: samples [channels, N] in the decoder's own type, and their timestamp.

    Attributes:
        byte: Where their packet starts in the file, or 0 if that is not known.
        is_filler: Whether they are silence in the place of sound that the file lacks.
    """

    samples: NDArray
    sample_rate: int
    layout: ChannelLayout
    time: float | None
    byte: int = 0
    is_filler: bool = False

    @property
    def seconds(self) -> float:
        return self.samples.shape[1] / self.sample_rate

    @property
    def format(self) -> tuple[object, ...]:
        """Only frames of one format can be concatenated."""
        return self.sample_rate, self.layout, self.samples.dtype


def silence(like: Frame, seconds: float, time: float | None = None) -> Iterator[Frame]:
    """Zeros with the rate and channels of `like`, and a plain layout, so as not to sway its mix."""
    count = round(seconds * like.sample_rate)
    for start in range(0, count, _SILENCE_SAMPLES):
        zeros = np.zeros((len(like.samples), min(count - start, _SILENCE_SAMPLES)), np.float32)
        stamp = time if start == 0 else None
        yield Frame(zeros, like.sample_rate, ChannelLayout(len(zeros)), stamp, is_filler=True)


@dataclass
class _VideoRun:
    """Pictures stamped from `first` to `last` with no break. `first` is shown at `start`."""

    first: float
    last: float
    start: float
    byte: int
    step: float = 0.0


class PacketTimeline:
    """The clock of one track, which finds its gaps and overlaps.

    Attributes:
        is_timed: Whether the file has timestamps, so that times hold after a loss.
        origin: The timestamp that a player shows as 0.
        video: The track whose packets `push_video` should get, if any.
        silent_seconds: The length of all the gaps so far.
        has_gaps: Whether silence was put in after the first frame.
        has_false_jump: Whether a gap was left out as too long to be true.
    """

    def __init__(self, source: OpenTrack, silent_seconds: float) -> None:
        container, name = source.container, source.format
        self._tolerance = _TOLERANCE_SECONDS.get(name, math.inf)
        self.is_timed = name in _TOLERANCE_SECONDS
        self._is_broadcast = name in BROADCAST_FORMATS
        self._max_overlap = _BROADCAST_OVERLAP_SECONDS if self._is_broadcast else _OVERLAP_SECONDS
        if name in {"flac", "ogg"}:  # Their timestamps count samples, so nothing overlaps.
            self._max_overlap = 0.0
        together = _programme(source) if self._is_broadcast else []
        file_start = (container.start_time or 0) / av.time_base
        self.origin = min(map(start_seconds, together), default=file_start)
        self.video = next((each for each in together if each.type == "video"), None)
        self._stated_seconds = (container.duration or 0) / av.time_base
        self._runs: deque[_VideoRun] = deque(maxlen=_LOOKAHEAD_FRAMES)
        self.silent_seconds = silent_seconds
        self.has_gaps = self.has_false_jump = False

    def push_video(self, time: float, byte: int) -> None:
        """Follow the picture, which tells where a joined part starts if its sound does not."""
        if not self._runs:
            self._runs.append(_VideoRun(first=time, last=time, start=time - self.origin, byte=0))
        run = self._runs[-1]
        if -self._max_overlap <= time - run.last <= MAX_TRUSTED_GAP_SECONDS:
            run.last, run.step = time, min(time - run.last, 1.0)
        else:
            start = run.start + run.last - run.first + run.step
            self._runs.append(_VideoRun(first=time, last=time, start=start, byte=byte))

    def place(self, frames: Iterator[Frame], *, fill_start: bool) -> Iterator[Frame]:
        """Yield contiguous frames: gaps are filled with silence, and overlaps are dropped.

        With `fill_start`, the time from `origin` to the first frame is a gap too.
        """
        if not self.is_timed:
            yield from frames
            return
        ahead: deque[Frame] = deque()
        due, position, overlap, is_first = self.origin, 0.0, 0.0, True
        while frame := ahead.popleft() if ahead else next(frames, None):
            if frame.time is not None:
                jump = frame.time - due
                if is_first and (not fill_start or jump <= self._tolerance):
                    due = frame.time
                elif abs(jump) > self._tolerance and (
                    drifts := self._persistent_drift(frame, due=due, ahead=ahead, frames=frames)
                ):
                    shift = self._shift(frame, drifts=drifts, position=position) - overlap
                    self.has_gaps |= shift > 0 and not is_first
                    yield from silence(frame, shift)
                    due, position, overlap = frame.time, position + max(shift, 0), max(-shift, 0)
                is_first = False
            seconds = frame.seconds
            due += seconds
            if overlap:
                dropped = min(overlap, seconds)
                overlap, seconds = overlap - dropped, seconds - dropped
                kept = frame.samples[:, round(dropped * frame.sample_rate) :]
                frame = frame._replace(samples=kept)
            position += seconds
            yield frame

    def _persistent_drift(
        self, frame: Frame, *, due: float, ahead: deque[Frame], frames: Iterator[Frame]
    ) -> list[float]:
        """How late `frame` and those after it are. Empty if they come back, as after jitter."""
        drifts, end = [], due + _LOOKAHEAD_SECONDS
        for index in range(_LOOKAHEAD_FRAMES):
            if frame.time is not None:
                if abs(frame.time - due) <= self._tolerance:
                    return []
                drifts.append(frame.time - due)
            due += frame.seconds
            if index == len(ahead) and due < end and (following := next(frames, None)):
                ahead.append(following)
            if index == len(ahead) or due >= end:
                break
            frame = ahead[index]
        return drifts

    def _shift(self, frame: Frame, *, drifts: list[float], position: float) -> float:
        """Seconds of silence to put in for a jump at `frame` or, if negative, of sound to drop."""
        jump = drifts[0]
        if -self._max_overlap <= jump < 0:
            # Timestamps that keep falling behind are wrong, and speech is not dropped for them.
            if drifts[-1] < drifts[len(drifts) // 2] - self._tolerance:
                self._max_overlap = 0.0
                return 0.0
            return jump
        # A step forward may be a new clock too, which shows only in the picture.
        is_in_new_part = len(self._runs) > 1 and self._runs[1].byte < frame.byte
        if self._is_broadcast and (is_in_new_part or not 0 < jump <= MAX_TRUSTED_GAP_SECONDS):
            jump = self._shown_at(frame.time or 0) - position
        elif jump > MAX_TRUSTED_GAP_SECONDS and 0 < self._stated_seconds < position + jump - 1:
            jump = math.inf
        if self.silent_seconds + jump > _MAX_SILENT_SECONDS:
            self.has_false_jump = True
            return 0.0
        jump = jump if jump > self._tolerance else 0.0
        self.silent_seconds += jump
        return jump

    def _shown_at(self, time: float) -> float:
        """When the picture is shown whose timestamp the sound has jumped to, or else 0."""
        # The first run is the one that the sound was in, so it is the least likely.
        for index in [*range(1, len(self._runs)), 0][: len(self._runs)]:
            run = self._runs[index]
            if run.first - 1 <= time <= run.last + 1:
                for _ in range(index):
                    self._runs.popleft()
                return run.start + time - run.first
        return 0.0


def _programme(source: OpenTrack) -> list[av.stream.Stream]:
    """The tracks on the clock of this one. A multiplex holds programmes with unrelated clocks."""
    tracks = [*source.container.streams.video, *source.container.streams.audio]
    started = [each for each in tracks if each.start_time is not None]
    if len(tracks) <= 2 or source.stream.start_time is None:
        return started
    start = start_seconds(source.stream)
    return [each for each in started if abs(start_seconds(each) - start) < _PROGRAMME_SECONDS]
