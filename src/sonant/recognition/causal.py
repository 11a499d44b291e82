"""Running a streaming network: on whole recordings, and on many live ones at once."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import itemgetter
from typing import Any, cast

import jax
import numpy as np

from sonant.audio.chunks import Chunk, Samples, cut_chunks
from sonant.audio.loudness import measure_levels
from sonant.batching import pad_rows
from sonant.core import Seq
from sonant.core.compiler import jit
from sonant.kernels.matmul import Precision
from sonant.models.family import CausalNetwork
from sonant.nn.inference import for_inference
from sonant.recognition.acoustic import AcousticModel, StreamBuffer
from sonant.recognition.long_audio import CHUNK_SECONDS
from sonant.recognition.transcriber import Frames
from sonant.store import StoredModel

# Every step has this many rows, so that a stream is rounded alike alone and among others.
_ROWS = 8


class CausalModel(AcousticModel):
    """A clip is computed in one call, as in training. Long audio carries its state along."""

    def __init__(
        self, model: StoredModel, batch_seconds: float | None, precision: Precision
    ) -> None:
        network = cast(CausalNetwork, model.network)
        # Only the native kernels lower the precision, since they do so alike in a call and a step.
        super().__init__(for_inference(network, precision), batch_seconds, "float32")
        self._hop, self._flush = network.chunk, np.zeros(network.flush, np.float32)
        self._chunk_size = -(-CHUNK_SECONDS * self.sample_rate // self._hop) * self._hop
        self._step = jit(_stepped)
        shapes = jax.eval_shape(lambda each: each.init_state(1), network)
        self._fresh = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
        self.delay_seconds = self._hop / self.sample_rate

    def cut(self, blocks: Iterator[Samples]) -> Iterator[Chunk]:
        return cut_chunks(blocks, self._chunk_size)

    def forward(self, *, raw: bool) -> Callable[[list[Chunk]], list[Frames]]:
        state = self._fresh

        def compute(chunks: list[Chunk]) -> list[Frames]:
            nonlocal state
            clips = iter(self._encoder([self._flushed(c) for c in chunks if _is_whole(c)]))
            found = []
            for chunk in chunks:
                samples = self._flushed(chunk)
                if _is_whole(chunk):
                    log_probs = next(clips)
                else:
                    row = pad_rows([samples], 1, self._chunk_size + len(self._flush))
                    step = self._step(self._network, row, state if chunk.start else self._fresh)
                    [log_probs], state = jax.device_get(step)
                found.append(self._frames(log_probs, samples, chunk.start + len(chunk.samples)))
            return found

        return compute

    def merge(self, outputs: Iterable[tuple[Chunk, Frames]]) -> Iterator[Frames]:
        return (frames for _, frames in outputs)  # The chunks do not overlap.

    def new_buffer(self) -> StreamBuffer:
        return StreamBuffer(self._hop, flush=self._flush, state=self._fresh)

    def step(self, buffers: Sequence[StreamBuffer]) -> list[Frames]:
        found = []
        for first in range(0, len(buffers), _ROWS):
            group = buffers[first : first + _ROWS]
            hops = [each.take(each.position, self._hop) for each in group]
            states = [each.state for each in group] + [self._fresh] * (_ROWS - len(group))
            state = jax.tree.map(lambda *rows: np.concatenate(rows), *states)
            step = self._step(self._network, pad_rows(hops, _ROWS, self._hop), state)
            log_probs, state = jax.device_get(step)
            for row, (each, samples) in enumerate(zip(group, hops, strict=True)):
                each.state = jax.tree.map(itemgetter([row]), state)
                found.append(self._frames(log_probs[row], samples, min(each.position, each.length)))
        return found

    def _flushed(self, chunk: Chunk) -> Samples:
        """Zeros after the last sample bring out the tokens that the network emits late."""
        ends_audio = chunk.is_last and len(chunk.samples)
        return np.concatenate([chunk.samples, self._flush]) if ends_audio else chunk.samples

    def _frames(self, log_probs: np.ndarray, samples: Samples, num_read: int) -> Frames:
        """Levels are measured a hop at a time, as a stream must."""
        hops = np.split(samples, range(self._hop, len(samples), self._hop))
        rate, stride = self.sample_rate, self._stride
        levels = np.concatenate([measure_levels(h, rate, stride, len(h) // stride) for h in hops])
        return Frames(log_probs[: len(levels)], levels, num_read / rate)


def _is_whole(chunk: Chunk) -> bool:
    return chunk.is_last and not chunk.start


def _stepped(network: CausalNetwork, waveforms: Seq, state: Any) -> tuple[jax.Array, Any]:
    logits, state = network.step(waveforms, state)
    return jax.nn.log_softmax(logits.values), state
