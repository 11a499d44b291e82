"""Live recognition: samples in, partial and final results out."""

import numbers
from collections.abc import Sequence
from typing import Literal, Protocol, runtime_checkable

import numpy as np
import soxr
from numpy.typing import ArrayLike

from sonant.audio.arrays import convert_stream_input
from sonant.decode.endpointing import Endpointer
from sonant.decode.options import DecodeOptions
from sonant.errors import UsageError
from sonant.recognition.acoustic import AcousticModel
from sonant.recognition.transcriber import Frames, Transcriber
from sonant.records import StreamEvent, Word

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.2, 30


class Stream:
    """One live recording, for one thread at a time. Make one with `Recognizer.stream`.

    Its events follow from its samples alone, however they are cut into pushes.

    Attributes:
        delay_seconds: The most audio that must follow a frame before it is computed.
    """

    def __init__(self, model: AcousticModel, endpointer: Endpointer, sample_rate: float) -> None:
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


@runtime_checkable
class Streamer(Transcriber, Protocol):
    """A head that recognises live audio."""

    def stream(self, options: DecodeOptions, *, sample_rate: float, pause_seconds: float) -> Stream:
        """Begin a stream, of which samples at `sample_rate` will be pushed."""


class QueuedStream:
    """A stream whose samples wait until `advance` computes them, in a batch with others."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self.add, self.close, self.delay_seconds = stream._add, stream._close, stream.delay_seconds

    @property
    def is_ready(self) -> bool:
        return self._stream._buffer.is_ready

    @property
    def is_done(self) -> bool:
        """Whether it is closed, and has given its last event."""
        return self._stream._buffer.is_done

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
