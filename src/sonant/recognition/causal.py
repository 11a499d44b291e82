"""Running a streaming network: on whole recordings, and on many live ones at once."""

from collections.abc import Iterable, Iterator, Sequence
from operator import itemgetter
from typing import Any

import jax
import numpy as np

from sonant.audio.loudness import measure_levels
from sonant.audio.recording import Recording
from sonant.batching import pad_rows
from sonant.core import Seq
from sonant.core.compiler import jit
from sonant.errors import AudioError
from sonant.kernels.matmul import Precision
from sonant.models import StreamingNetwork
from sonant.nn.prepared import prepared
from sonant.recognition.acoustic import AcousticModel, Frames, Job
from sonant.recognition.listening import Listener
from sonant.recognition.long_audio import WINDOW_SECONDS, Piece

# Every step has this many rows, so that a stream is rounded alike alone and among others.
_ROWS = 8


class CausalModel(AcousticModel):
    """A clip is heard in one call, as in training. A long recording carries its state along."""

    def __init__(
        self,
        network: StreamingNetwork,
        blank: int,
        batch_seconds: float | None,
        precision: Precision,
    ) -> None:
        # Only the native kernels lower the precision, since they do so alike in a call and a step.
        super().__init__(prepared(network, precision), blank, batch_seconds, "float32")
        self._chunk, self._flush = network.chunk, np.zeros(network.flush, np.float32)
        self._block = -(-WINDOW_SECONDS * self.sample_rate // self._chunk) * self._chunk
        self._step = jit(_stepped)
        shapes = jax.eval_shape(lambda each: each.init_state(1), network)
        self._fresh = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
        self.delay_seconds = self._chunk / self.sample_rate

    def listen(self) -> Listener:
        return Listener(self._chunk, self._flush, self._fresh)

    def hear_next(self, listeners: Sequence[Listener]) -> list[Frames]:
        """The next chunk of each."""
        found = []
        for first in range(0, len(listeners), _ROWS):
            group = listeners[first : first + _ROWS]
            chunks = [each.take(each.position, self._chunk) for each in group]
            states = [each.state for each in group] + [self._fresh] * (_ROWS - len(group))
            state = jax.tree.map(lambda *rows: np.concatenate(rows), *states)
            step = self._step(self._network, pad_rows(chunks, _ROWS, self._chunk), state)
            log_probs, state = jax.device_get(step)
            for row, (each, chunk) in enumerate(zip(group, chunks, strict=True)):
                each.state = jax.tree.map(itemgetter([row]), state)
                found.append(self._frames(log_probs[row], chunk, each.num_heard))
        return found

    def _pieces(self, recording: Recording) -> Iterator[Piece]:
        held, start = np.zeros(0, np.float32), 0
        for chunk in recording.blocks():
            held = np.concatenate([held, chunk]) if len(held) else chunk
            while len(held) > self._block:
                yield Piece(held[: self._block], start, is_last=False)
                held, start = held[self._block :], start + self._block
        yield Piece(np.concatenate([held, self._flush]) if len(held) else held, start, is_last=True)

    def _stands_alone(self, piece: Piece) -> bool:
        return piece.is_last and not piece.start

    def _joined(self, jobs: Iterable[Job], mute_silence: bool) -> Iterator[Frames]:
        state = self._fresh
        for _, _, piece, log_probs in jobs:
            if isinstance(piece, AudioError):
                raise piece
            samples, start, is_last = piece
            if not self._stands_alone(piece):
                block = pad_rows([samples], 1, self._block + len(self._flush))
                [log_probs], state = jax.device_get(self._step(self._network, block, state))
            num_heard = max(0, start + len(samples) - is_last * len(self._flush))
            yield self._frames(log_probs, samples, num_heard)

    def _frames(self, log_probs: np.ndarray, samples: np.ndarray, num_heard: int) -> Frames:
        """Levels are measured a chunk at a time, as a stream must."""
        chunks = np.split(samples, range(self._chunk, len(samples), self._chunk))
        levels = np.concatenate(
            [
                measure_levels(c, self.sample_rate, self._stride, len(c) // self._stride)
                for c in chunks
            ]
        )
        return Frames(log_probs[: len(levels)], levels, num_heard / self.sample_rate)


def _stepped(network: StreamingNetwork, waveforms: Seq, state: Any) -> tuple[jax.Array, Any]:
    logits, state = network.step(waveforms, state)
    return jax.nn.log_softmax(logits.values), state
