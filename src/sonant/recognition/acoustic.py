"""A compiled CTC network, from chunks of audio to frames of log-probabilities.

`AcousticModel` has what any network needs. `FullContextModel` runs one that attends to both sides,
and `causal.py` one that streams.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial

import jax
import numpy as np

from sonant.audio.chunks import Chunk, Samples
from sonant.audio.loudness import find_silence, is_silent, measure_levels
from sonant.batching import map_padded
from sonant.core import Seq
from sonant.core.arrays import widened
from sonant.core.compiler import jit
from sonant.kernels.matmul import PackedWeights, Precision
from sonant.models import Network
from sonant.models.family import family_of
from sonant.nn.prepared import prepared
from sonant.recognition.long_audio import (
    CHUNK_SECONDS,
    cut_long_audio,
    find_merge_point,
    merge_chunks,
)
from sonant.recognition.stream import StreamBuffer
from sonant.recognition.transcriber import Frames
from sonant.text import Vocabulary

# A CPU is busy enough with one clip, and more at once only fall out of its caches.
_CPU_BATCH_SECONDS = 4.0
_ACCELERATOR_BATCH_SECONDS = 200.0
# A network with fewer weights than this computes padding in less time than it compiles a shape.
# So does any on the native kernels, which skip padding.
_SMALL_NETWORK = 5_000_000
_IMPOSSIBLE = -30.0

# A live stream computes its latest window after each hop. The frames are used up to a merge point,
# which is sought before the right context and lies between words if it can.
_WINDOW_SECONDS, _HOP_SECONDS, _RIGHT_SECONDS = 5.0, 1.0, 0.5
_SEARCH_SECONDS, _NEARBY_SECONDS = 0.3, 0.08


class AcousticModel(ABC):
    """Offline, audio passes through `cut`, `forward` and `merge`. A live stream takes `step`s.

    Attributes:
        batch_samples: The size of a batch, padding included.
        delay_seconds: The most audio that must follow a frame before a stream computes it.
    """

    delay_seconds: float

    def __init__(self, network: Network, batch_seconds: float | None, precision: Precision) -> None:
        self._network = prepared(network, precision)  # Unless `load` has, as it read.
        self.sample_rate, self._stride = network.config.sample_rate, network.window.stride
        on_cpu = jax.default_backend() == "cpu"
        seconds = batch_seconds or (_CPU_BATCH_SECONDS if on_cpu else _ACCELERATOR_BATCH_SECONDS)
        self.batch_samples = round(seconds * self.sample_rate)
        native = isinstance(self._network.head.weight, PackedWeights)
        small = sum(leaf.size for leaf in jax.tree.leaves(network)) < _SMALL_NETWORK
        # Two of the length buckets are those of a chunk, and of the longest uncut recording.
        self._shortest = self.sample_rate * CHUNK_SECONDS // (4 if small else 16)
        self._per_octave = 1 if small or native else 4
        self._compiled = jit(_log_probs if native or precision == "float32" else _in_bfloat16)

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

    def _log_probs(self, waveforms: Sequence[Samples]) -> list[np.ndarray]:
        return map_padded(
            partial(self._compiled, self._network),
            waveforms,
            batch_length=self.batch_samples,
            shortest=self._shortest,
            per_octave=self._per_octave,
        )


class FullContextModel(AcousticModel):
    """Long audio is computed in overlapping chunks, and live audio in a sliding window.

    A family that `mutes_silence` has long silence made blank, since its models normalise silence
    to the level of speech and then find words in it.
    """

    def __init__(
        self,
        network: Network,
        vocabulary: Vocabulary,
        *,
        batch_seconds: float | None,
        precision: Precision,
    ) -> None:
        super().__init__(network, batch_seconds, precision)
        self._vocabulary, self._mutes = vocabulary, family_of(network.config).mutes_silence
        frame_seconds = self._stride / self.sample_rate
        self._window, self._hop, self._right, self._search, self._nearby = (
            max(1, int(seconds / frame_seconds + 1e-6))
            for seconds in (
                _WINDOW_SECONDS, _HOP_SECONDS, _RIGHT_SECONDS, _SEARCH_SECONDS, _NEARBY_SECONDS,
            )
        )  # fmt: skip
        self.delay_seconds = round((self._hop + self._right + self._search) * frame_seconds, 3)

    def cut(self, blocks: Iterator[Samples]) -> Iterator[Chunk]:
        return cut_long_audio(blocks, self.sample_rate, self._stride)

    def forward(self, *, raw: bool) -> Callable[[list[Chunk]], list[Frames]]:
        return partial(self._frames, mute=self._mutes and not raw)

    def merge(self, outputs: Iterable[tuple[Chunk, Frames]]) -> Iterator[Frames]:
        def merge_point(overlap: Frames, later: Frames) -> int:
            before, blank = overlap.log_probs, self._vocabulary.blank
            return find_merge_point(before, later.log_probs[: len(before)], blank)

        return merge_chunks(outputs, self._stride, merge_point)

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
        computed = self._log_probs([chunk.samples for chunk in chunks])
        for (samples, start, _), log_probs in zip(chunks, computed, strict=True):
            framed = samples, self.sample_rate, self._stride, len(log_probs)
            if mute:
                self._mute(log_probs, find_silence(*framed))
            seconds = (start + len(samples)) / self.sample_rate
            found.append(Frames(log_probs, measure_levels(*framed), seconds))
        return found

    def _mute(self, log_probs: np.ndarray, frames: np.ndarray | slice) -> None:
        log_probs[frames] = _IMPOSSIBLE
        log_probs[frames, self._vocabulary.blank] = 0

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
        probs, (is_letter, is_space) = np.exp(log_probs), self._letters_and_spaces
        cost = probs[:, is_letter].sum(axis=1) - 0.3 * probs[:, is_space].sum(axis=1)
        nearby = np.convolve(cost, np.bartlett(2 * self._nearby + 2) ** 2)[self._nearby :]
        return int(candidates[nearby[candidates].argmin()])

    @cached_property
    def _letters_and_spaces(self) -> np.ndarray:
        spellings = map(self._vocabulary.spell, range(len(self._vocabulary)))
        return np.array([(bool(each.strip()), each.isspace()) for each in spellings]).T


def _log_probs(network: Network, waveforms: Seq) -> Seq:
    return network(waveforms).map(jax.nn.log_softmax)


def _in_bfloat16(network: Network, waveforms: Seq) -> Seq:
    """Without the native kernels: layers compute in the dtype that they are given."""
    features = network.features(waveforms).map(lambda values: values.astype("bfloat16"))
    return network.classify(features).map(lambda logits: jax.nn.log_softmax(widened(logits)))
