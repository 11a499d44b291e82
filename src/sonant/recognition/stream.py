"""Live recognition: samples in, partial and final results out.

A `FrameStream` decodes a CTC head's frames as they come. `PhraseStream`, in `phrases.py`, runs any
head on each phrase.
"""

import numbers
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Protocol, Self, TypeVar, runtime_checkable

import numpy as np
import soxr
from numpy.typing import ArrayLike

from sonant.audio.arrays import convert_stream_input
from sonant.decode.endpointing import Endpointer
from sonant.decode.options import DecodeOptions
from sonant.errors import UsageError
from sonant.recognition.acoustic import AcousticModel, StreamBuffer
from sonant.recognition.scheduling import PartialBudget
from sonant.recognition.transcriber import Frames, Transcriber
from sonant.records import StreamEvent, Word, join_words

T = TypeVar("T")
Outcome = list[StreamEvent] | Exception
"""The events of a stream's step, or its fault."""

SHORTEST_PAUSE, LONGEST_PAUSE = 0.2, 30


class Stream(ABC):
    """One live recording, for one thread at a time. Make one with `Recognizer.stream`.

    Its events follow from its samples alone, however they are cut into pushes.

    Attributes:
        delay_seconds: The most audio that must follow a word before a result can have it.
    """

    delay_seconds: float

    def __init__(self, buffer: StreamBuffer, *, sample_rate: float, model_rate: int) -> None:
        self._buffer, self._shown = buffer, ""
        self._resampler = None
        if sample_rate != model_rate:
            self._resampler = soxr.ResampleStream(sample_rate, model_rate, 1)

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
            [outcome] = self._advance([self], None)
            if isinstance(outcome, Exception):
                raise outcome
            events += outcome
        return events

    @classmethod
    @abstractmethod
    def _advance(cls, streams: Sequence[Self], budget: PartialBudget | None) -> list[Outcome]:
        """Take one step of each of some streams of one model, in a batch."""

    def _final(self, words: tuple[Word, ...], seconds: float) -> list[StreamEvent]:
        """A phrase without words has an event only if that takes back a partial result."""
        shown, self._shown = self._shown, ""
        event = StreamEvent("final", join_words(words), words, round(seconds, 3), len(words))
        return [event] if words or shown else []

    def _partial(self, words: tuple[Word, ...], seconds: float, stable: int) -> list[StreamEvent]:
        """There is an event only if the text has changed."""
        event = StreamEvent("partial", join_words(words), words, round(seconds, 3), stable)
        shown, self._shown = self._shown, event.text
        return [event] if event.text != shown else []


class FrameStream(Stream):
    """Each step gives new frames, in which an `Endpointer` finds the words and the phrases."""

    def __init__(self, model: AcousticModel, endpointer: Endpointer, sample_rate: float) -> None:
        super().__init__(model.new_buffer(), sample_rate=sample_rate, model_rate=model.sample_rate)
        self._model, self._endpointer, self.delay_seconds = model, endpointer, model.delay_seconds

    @classmethod
    def _advance(cls, streams: Sequence[Self], budget: PartialBudget | None) -> list[Outcome]:
        """Its partial results cost next to nothing, so it needs no budget."""
        computed = streams[0]._model.step([each._buffer for each in streams])
        pairs = zip(streams, computed, strict=True)
        return [attempt(stream._decode, frames) for stream, frames in pairs]

    def _decode(self, frames: Frames) -> list[StreamEvent]:
        phrases = self._endpointer.push(frames.log_probs, frames.levels, frames.seconds)
        if self._buffer.is_done:
            phrases.append(self._endpointer.finish())
        events = [event for each in phrases for event in self._final(each.words, frames.seconds)]
        if self._endpointer.text() != self._shown:
            words = self._endpointer.current().words
            stable = 0 if self._endpointer.revises else len(words[:-1])
            events += self._partial(words, frames.seconds, stable)
        return events


@runtime_checkable
class Streamer(Transcriber, Protocol):
    """A head that can decode live audio frame by frame. Any other is run on each phrase."""

    def streams_frames(self, options: DecodeOptions) -> bool:
        """Whether it does so with these options."""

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

    @staticmethod
    def advance(
        ready: Sequence["QueuedStream"], budget: PartialBudget | None = None
    ) -> list[Outcome]:
        """Take one step of each of some streams of one model. A budget thins partial results."""
        streams, outcomes = [each._stream for each in ready], dict[Stream, Outcome]()
        for kind in dict.fromkeys(type(each) for each in streams):
            alike = [each for each in streams if type(each) is kind]
            outcomes.update(zip(alike, kind._advance(alike, budget), strict=True))
        return [outcomes[each] for each in streams]


def attempt(function: Callable[..., T], *arguments: object) -> T | Exception:
    """The result or the fault, which is for the one stream that caused it to raise."""
    try:
        return function(*arguments)
    except Exception as error:
        return error


def check_pause(seconds: object) -> None:
    if not (
        isinstance(seconds, numbers.Real) and SHORTEST_PAUSE <= float(seconds) <= LONGEST_PAUSE
    ):
        raise UsageError(
            f"The pause that ends a phrase must be from {SHORTEST_PAUSE} to {LONGEST_PAUSE} "
            f"seconds, not {seconds!r}."
        )
