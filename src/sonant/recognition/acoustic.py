"""A compiled CTC network, from chunks of audio to frames of log-probabilities.

`AcousticModel` has what any network needs. `FullContextModel` runs one that attends to both sides,
and `causal.py` one that streams.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from sonant.audio.chunks import Chunk, Samples
from sonant.audio.loudness import find_silence, is_silent, measure_levels
from sonant.kernels.matmul import Precision
from sonant.models import Network
from sonant.models.family import family_of
from sonant.recognition import long_audio
from sonant.recognition.encoder import Encoder
from sonant.recognition.transcriber import Frames
from sonant.store import StoredModel

_IMPOSSIBLE = -30.0

# A live stream computes its latest window after each hop. The frames are used up to a merge point,
# which is sought before the right context and lies between words if it can.
_WINDOW_SECONDS, _HOP_SECONDS, _RIGHT_SECONDS = 5.0, 1.0, 0.5
_SEARCH_SECONDS, _NEARBY_SECONDS = 0.3, 0.08


class StreamBuffer:
    """The live samples that a model still needs. Pushes have any size, and steps `hop` samples.

    Attributes:
        state: What the model carries from step to step.
        position: The number of samples that steps have taken.
        length: The number that were pushed, without the flush.
        is_done: The last step, which is the first to fall short of a `hop`, has been taken.
    """

    def __init__(self, hop: int, *, flush: Samples, state: Any) -> None:
        self._hop, self._flush, self.state = hop, flush, state
        self._pushes = [np.zeros(0, np.float32)]
        self.position = self.length = self._first = self._num_waiting = 0
        self.is_closed = self.is_done = False

    @property
    def is_ready(self) -> bool:
        """Whether there is a step to take."""
        return not self.is_done and (self.is_closed or self._num_waiting >= self._hop)

    def add(self, samples: Samples) -> None:
        if len(samples):
            self._pushes.append(samples)
            self.length += len(samples)
            self._num_waiting += len(samples)

    def close(self) -> None:
        """The flush follows the last sample, if there was any."""
        self.is_closed = True
        if self.length:
            self._pushes.append(self._flush)
            self._num_waiting += len(self._flush)

    def take(self, start: int, count: int) -> Samples:
        """Take a step: up to `count` samples from number `start`. Earlier ones are forgotten."""
        whole = self._pushes[0] if len(self._pushes) == 1 else np.concatenate(self._pushes)
        self._pushes, self._first = [whole[start - self._first :]], start
        taken = min(self._num_waiting, self._hop)
        self.position += taken
        self._num_waiting -= taken
        self.is_done = taken < self._hop
        return self._pushes[0][:count]


class AcousticModel(ABC):
    """Offline, audio passes through `cut`, `forward` and `merge`. A live stream takes `step`s.

    Attributes:
        batch_samples: The size of a batch, padding included.
        delay_seconds: The most audio that must follow a frame before a stream computes it.
    """

    delay_seconds: float

    def __init__(self, network: Network, batch_seconds: float | None, precision: Precision) -> None:
        self._encoder = Encoder(network, batch_seconds, precision)
        self._network, self.batch_samples = self._encoder.network, self._encoder.batch_samples
        self.sample_rate, self._stride = network.config.sample_rate, network.window.stride

    @abstractmethod
    def cut(self, blocks: Iterator[Samples]) -> Iterator[Chunk]:
        """The chunks of one recording."""

    @abstractmethod
    def forward(self, *, raw: bool) -> Callable[[list[Chunk]], list[Frames]]:
        """A function for one pass over some recordings, which gets all their chunks in order."""

    @abstractmethod
    def merge(self, outputs: Iterable[tuple[Chunk, Frames]]) -> Iterator[Frames]:
        """Every frame of one recording, once."""

    @abstractmethod
    def new_buffer(self) -> StreamBuffer:
        """Begin a live stream."""

    @abstractmethod
    def step(self, buffers: Sequence[StreamBuffer]) -> list[Frames]:
        """Take a step of each of some streams, in one batch, and give its new frames."""


class FullContextModel(AcousticModel):
    """Long audio is computed in overlapping chunks, and live audio in a sliding window.

    A family that `mutes_silence` has long silence made blank, since its models normalise silence
    to the level of speech and then find words in it.
    """

    def __init__(
        self, model: StoredModel, batch_seconds: float | None, precision: Precision
    ) -> None:
        network, vocabulary, _ = model
        super().__init__(network, batch_seconds, precision)
        self._blank, self._mutes = vocabulary.blank, family_of(network.config).mutes_silence
        frame_seconds = self._stride / self.sample_rate

        def frames(seconds: float) -> int:
            return max(1, int(seconds / frame_seconds + 1e-6))

        self._window, self._hop = frames(_WINDOW_SECONDS), frames(_HOP_SECONDS)
        self._right, self._search = frames(_RIGHT_SECONDS), frames(_SEARCH_SECONDS)
        self._nearby = frames(_NEARBY_SECONDS)
        self.delay_seconds = round((self._hop + self._right + self._search) * frame_seconds, 3)
        self._is_letter = np.array(vocabulary.letter_mask())
        self._is_space = np.array([vocabulary.spell(id).isspace() for id in range(len(vocabulary))])

    def cut(self, blocks: Iterator[Samples]) -> Iterator[Chunk]:
        return long_audio.cut_long_audio(blocks, self.sample_rate, self._stride)

    def forward(self, *, raw: bool) -> Callable[[list[Chunk]], list[Frames]]:
        return partial(self._frames, mute=self._mutes and not raw)

    def merge(self, outputs: Iterable[tuple[Chunk, Frames]]) -> Iterator[Frames]:
        def merge_point(overlap: Frames, later: Frames) -> int:
            return long_audio.find_merge_point(overlap.log_probs, later.log_probs, self._blank)

        return long_audio.merge_chunks(outputs, self._stride, merge_point)

    def new_buffer(self) -> StreamBuffer:
        """Its state is the number of frames that have been given."""
        return StreamBuffer(self._hop * self._stride, flush=np.zeros(0, np.float32), state=0)

    def step(self, buffers: Sequence[StreamBuffer]) -> list[Frames]:
        windows = [self._next_window(buffer) for buffer in buffers]
        computed = self._frames(windows, mute=self._mutes)
        settled = []
        for buffer, window, frames in zip(buffers, windows, computed, strict=True):
            samples, start = window.samples, window.start // self._stride
            # `find_silence` needs more than a window to tell.
            if self._mutes and len(samples) and is_silent(samples, self.sample_rate):
                self._mute(frames.log_probs, slice(None))
            first, stop = buffer.state - start, len(frames.log_probs)
            if not window.is_last:
                stop = self._live_merge_point(frames.log_probs, first, len(samples) // self._stride)
            settled.append(frames[first:stop])
            buffer.state = start + stop
        return settled

    def _frames(self, chunks: list[Chunk], *, mute: bool) -> list[Frames]:
        found = []
        computed = self._encoder([chunk.samples for chunk in chunks])
        for (samples, start, _), log_probs in zip(chunks, computed, strict=True):
            framed = samples, self.sample_rate, self._stride, len(log_probs)
            if mute:
                self._mute(log_probs, find_silence(*framed))
            seconds = (start + len(samples)) / self.sample_rate
            found.append(Frames(log_probs, measure_levels(*framed), seconds))
        return found

    def _mute(self, log_probs: np.ndarray, frames: np.ndarray | slice) -> None:
        log_probs[frames] = _IMPOSSIBLE
        log_probs[frames, self._blank] = 0

    def _next_window(self, buffer: StreamBuffer) -> Chunk:
        end = buffer.position + self._hop * self._stride
        start = max(0, end - self._window * self._stride)
        samples = buffer.take(start, end - start)
        return Chunk(samples, start, is_last=buffer.is_done)

    def _live_merge_point(self, log_probs: np.ndarray, first: int, end: int) -> int:
        """Two windows may put a letter a frame or two apart, so the point avoids letters."""
        candidates = np.arange(end - self._right - self._search, end - self._right + 1)
        if candidates[0] <= first:
            return first
        probs = np.exp(log_probs)
        cost = probs[:, self._is_letter].sum(axis=1) - 0.3 * probs[:, self._is_space].sum(axis=1)
        nearby = np.convolve(cost, np.bartlett(2 * self._nearby + 2) ** 2)[self._nearby :]
        return int(candidates[nearby[candidates].argmin()])
