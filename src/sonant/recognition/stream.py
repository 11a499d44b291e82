"""Live recognition: samples in, partial and final results out."""

import numbers
from collections.abc import Sequence
from typing import Any, Literal, Protocol, runtime_checkable

import numpy as np
import soxr
from numpy.typing import ArrayLike

from sonant.audio.arrays import convert_stream_input
from sonant.audio.chunks import Samples
from sonant.decode.endpointing import Endpointer
from sonant.decode.options import DecodeOptions
from sonant.errors import UsageError
from sonant.recognition.transcriber import Frames, Transcriber
from sonant.records import StreamEvent, Word

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.2, 30


class StreamBuffer:
    """The samples that a model still needs. It takes pushes of any size, and gives equal steps.

    Args:
        hop: The new samples in a step.
        flush: Added after the last sample.

    Attributes:
        state: What the model carries from step to step.
        position: The number of samples that steps have taken.
        is_done: The last step, which is the first to fall short of a `hop`, has been taken.
    """

    def __init__(self, hop: int, *, flush: Samples, state: Any) -> None:
        self._hop, self._flush, self.state = hop, flush, state
        self._pushes, self._first, self._end = [np.zeros(0, np.float32)], 0, 0
        self._length: int | None = None
        self.position, self.is_done = 0, False

    @property
    def num_waiting(self) -> int:
        return self._end - self.position

    @property
    def num_read(self) -> int:
        """`position`, without the flush."""
        return self.position if self._length is None else min(self.position, self._length)

    @property
    def is_closed(self) -> bool:
        return self._length is not None

    @property
    def is_ready(self) -> bool:
        """Whether there is a step to take."""
        return not self.is_done and (self.is_closed or self.num_waiting >= self._hop)

    def add(self, samples: Samples) -> None:
        if len(samples):
            self._pushes.append(samples)
            self._end += len(samples)

    def close(self) -> None:
        self._length = self._end
        if self._length:
            self.add(self._flush)

    def take(self, start: int, count: int) -> Samples:
        """Take a step: up to `count` samples from number `start`. Earlier ones are forgotten."""
        whole = self._pushes[0] if len(self._pushes) == 1 else np.concatenate(self._pushes)
        self._pushes, self._first = [whole[start - self._first :]], start
        self.is_done = self.num_waiting < self._hop
        self.position += min(self.num_waiting, self._hop)
        return self._pushes[0][:count]


@runtime_checkable
class Streamer(Transcriber, Protocol):
    """A head that recognises live audio."""

    def stream(
        self, options: DecodeOptions, *, sample_rate: float, pause_seconds: float
    ) -> "Stream":
        """Begin a stream, of which samples at `sample_rate` will be pushed."""


class LiveModel(Protocol):
    """The part of an `AcousticModel` that a stream needs."""

    sample_rate: int
    delay_seconds: float

    def new_buffer(self) -> StreamBuffer: ...

    def step(self, buffers: Sequence[StreamBuffer]) -> list[Frames]: ...


class Stream:
    """One live recording, for one thread at a time. Make one with `Recognizer.stream`.

    Its events follow from its samples alone, however they are cut into pushes.

    Attributes:
        delay_seconds: The most audio that must follow a frame before it is computed.
    """

    def __init__(self, model: LiveModel, endpointer: Endpointer, sample_rate: float) -> None:
        self._model, self._endpointer, self._buffer = model, endpointer, model.new_buffer()
        self._resampler = None
        if sample_rate != model.sample_rate:
            self._resampler = soxr.ResampleStream(sample_rate, model.sample_rate, 1)
        self._shown = ""
        self.delay_seconds = model.delay_seconds

    def push(self, samples: ArrayLike) -> list[StreamEvent]:
        """Add any number of mono samples, as floats or 16-bit integers.

        Raises:
            AudioError: They are not a finite waveform. The stream goes on without them.
        """
        self._add(samples)
        return self._catch_up()

    def finish(self) -> list[StreamEvent]:
        """End the stream, and give all that was still to come."""
        self._close()
        return self._catch_up()

    def _add(self, samples: ArrayLike) -> None:
        if self._buffer.is_closed:
            raise UsageError("This stream is finished. Start another with model.stream().")
        floats = convert_stream_input(samples)
        self._buffer.add(self._resampler.resample_chunk(floats) if self._resampler else floats)

    def _close(self) -> None:
        if self._buffer.is_closed:
            return
        if self._resampler:
            self._buffer.add(self._resampler.resample_chunk(np.zeros(0, np.float32), last=True))
        self._buffer.close()

    def _catch_up(self) -> list[StreamEvent]:
        events = []
        while self._buffer.is_ready:
            events += self._decode(*self._model.step([self._buffer]))
        return events

    def _decode(self, frames: Frames) -> list[StreamEvent]:
        phrases = self._endpointer.push(frames.log_probs, frames.levels, frames.seconds)
        events = []
        if self._buffer.is_done:
            phrases.append(self._endpointer.finish())
        for phrase in phrases:
            if phrase.words or self._shown:
                events.append(_event("final", phrase.words, frames.seconds))
            self._shown = ""
        if (text := self._endpointer.text()) != self._shown:
            events.append(_event("partial", self._endpointer.current().words, frames.seconds))
            self._shown = text
        return events


class QueuedStream:
    """A stream whose samples wait until `advance` computes them, in a batch with others."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self.add, self.close, self.delay_seconds = stream._add, stream._close, stream.delay_seconds

    @property
    def is_ready(self) -> bool:
        """Whether `advance` has a step to take."""
        return self._stream._buffer.is_ready

    @property
    def is_done(self) -> bool:
        """Whether it is closed, and has given its last event."""
        return self._stream._buffer.is_done

    @property
    def waiting_seconds(self) -> float:
        return self._stream._buffer.num_waiting / self._stream._model.sample_rate

    @staticmethod
    def advance(ready: Sequence["QueuedStream"]) -> list[list[StreamEvent]]:
        """Take one step of each of some streams of one model, and give the events of each."""
        streams = [each._stream for each in ready]
        computed = streams[0]._model.step([each._buffer for each in streams])
        return [stream._decode(frames) for stream, frames in zip(streams, computed, strict=True)]


def check_pause(seconds: object) -> None:
    if not (
        isinstance(seconds, numbers.Real) and _SHORTEST_PAUSE <= float(seconds) <= _LONGEST_PAUSE
    ):
        raise UsageError(
            f"The pause that ends a phrase must be from {_SHORTEST_PAUSE} to {_LONGEST_PAUSE} "
            f"seconds, not {seconds!r}."
        )


def _event(
    kind: Literal["partial", "final"], words: tuple[Word, ...], seconds: float
) -> StreamEvent:
    return StreamEvent(kind, " ".join(word.word for word in words), words, round(seconds, 3))
