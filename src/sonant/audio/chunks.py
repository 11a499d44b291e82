"""Cutting audio into chunks, spans and frames.

A block is what the decoder yields, and has any size. A chunk is what a model gets.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Samples = NDArray[np.float32]
"""Mono audio, as [samples]."""


class Chunk(NamedTuple):
    """Consecutive samples of a recording, of which the first is number `start`."""

    samples: Samples
    start: int
    is_last: bool

    @property
    def stop(self) -> int:
        return self.start + len(self.samples)


def cut_chunks(
    blocks: Iterable[Samples], size: int, *, hop: int | None = None, whole: int | None = None
) -> Iterator[Chunk]:
    """Chunks of `size` samples, one every `hop`. The last may be shorter, and there is always one.

    A recording of at most `whole` samples is not cut. Both options are `size` by default, and
    `hop <= size <= whole` must hold. Memory does not grow with the recording.
    """
    hop, whole = hop or size, whole or size
    held, start = np.zeros(0, np.float32), 0
    for block in blocks:
        held = np.concatenate([held, block]) if len(held) else block
        while len(held) > (size if start else whole):
            yield Chunk(held[:size], start, is_last=False)
            held, start = held[hop:], start + hop
    yield Chunk(held, start, is_last=True)


def cut_spans(blocks: Iterator[Samples], spans: Iterable[tuple[int, int]]) -> Iterator[Samples]:
    """The samples from each start to its stop, or to the end. The starts must be in order."""
    held, position = np.zeros(0, np.float32), 0
    for start, stop in spans:
        while position + len(held) < stop and (block := next(blocks, None)) is not None:
            passed = min(len(held), max(0, start - position))
            held, position = np.concatenate([held[passed:], block]), position + passed
        yield held[max(0, start - position) : stop - position]


def cut_frames(samples: np.ndarray, size: int) -> np.ndarray:
    """Samples [channels, N] as frames [channels, N // size, size]. The remainder is dropped."""
    count = samples.shape[1] // size
    return samples[:, : count * size].reshape(len(samples), count, size)
