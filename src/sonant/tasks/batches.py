"""The logical batches of a run, and their layout in padded or packed rows."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from sonant.batching import PlannedBatch, bucket_for, choose_buckets, pad_rows, plan_epoch
from sonant.batching.packing import pack_rows, plan_rows, room_for
from sonant.core import Ratio, Seq
from sonant.nn import Window
from sonant.tasks.clips import Clips

_MAX_IN_A_ROW = 64


class Layout(NamedTuple):
    """A logical batch.

    Attributes:
        rows: For each, its utterances as (index, number of the speed). Some are empty.
        length: That of each row.
    """

    rows: list[list[tuple[int, int]]]
    length: int

    def part(self, wanted: range) -> list[list[tuple[int, int]]]:
        """Some of the rows. Those past the last are empty."""
        return [self.rows[n] if n < len(self.rows) else [] for n in wanted]


class Batches:
    """Which utterances make each batch follows from the clips, the size and the seed alone.

    Packing only lays the same utterances out in another way.

    Args:
        seconds: The audio in a batch, with the padding that it has when it is not packed.
        num_shapes: The number of padded lengths.
        pack_for: To pack, the window of the network, which decides the gap between utterances.

    Attributes:
        batch_length: `seconds`, in inputs.
        lengths: Those that a row can have.
        segments: The most utterances in a row.
    """

    def __init__(
        self, clips: Clips, *, seconds: float, num_shapes: int, seed: int, pack_for: Window | None
    ) -> None:
        self.clips, self._seed, self._window = clips, seed, pack_for
        self.batch_length = round(seconds * clips.inputs_per_second)
        self._rungs = self.lengths = choose_buckets(clips.lengths.ravel(), num_shapes)
        self.segments = 1
        if pack_for is not None:
            self.lengths = [self._room(self._rungs[-1])]
            typical = self._room(max(1, int(np.quantile(clips.lengths, 0.1))))
            most = min(self.lengths[0] // typical, self.batch_length // self._rungs[0] + 1)
            self.segments = min(1 << (most - 1).bit_length(), _MAX_IN_A_ROW)

    @property
    def per_epoch(self) -> int:
        return len(self._plan(epoch=0)[1])

    def __iter__(self) -> Iterator[Layout]:
        for epoch in itertools.count():
            speeds, plan = self._plan(epoch)
            for indices, num_rows, length in plan:
                takes = list(zip(indices.tolist(), speeds[indices].tolist(), strict=True))
                rows = [[take] for take in takes]
                if self._window is not None:
                    [length] = self.lengths
                    rooms = [self._room(int(self.clips.lengths[take])) for take in takes]
                    rows = [
                        [takes[n] for n in row] for row in plan_rows(rooms, length, self.segments)
                    ]
                    num_rows = bucket_for(len(rows), shortest=2, per_octave=2)
                yield Layout(rows + [[]] * (num_rows - len(rows)), length)

    def ids(self, layout: Layout) -> list[list[str]]:
        """Those of each row's utterances, where "" holds a place that is empty."""
        names = ([self.clips.utterances[index].id for index, _ in row] for row in layout.rows)
        return [row + [""] * (self.segments - len(row)) for row in names]

    def fill(self, inputs: Seq) -> dict[str, Ratio | Array]:
        """Terms to log: how much of some rows is audio, and how much padding."""
        return {
            "audio_seconds": inputs.mask.sum() / self.clips.inputs_per_second,
            "padding_share": Ratio((~inputs.mask).sum(dtype=float), jnp.float32(inputs.mask.size)),
        }

    def lay_out(self, rows: list[list[np.ndarray]], length: int) -> Seq:
        """The loaded inputs of some rows of a layout, as one batch."""
        empty, window = self.clips.empty, self._window
        if window is None:
            return pad_rows([row[0] if row else empty for row in rows], len(rows), length)
        return pack_rows(rows, length, window.gap, window.stride, empty)

    def _room(self, length: int) -> int:
        assert self._window is not None
        return room_for(length, self._window.gap, self._window.stride)

    def _plan(self, epoch: int) -> tuple[np.ndarray, list[PlannedBatch]]:
        """Each utterance's speed in an epoch, and the batches."""
        rng, lengths = np.random.default_rng([self._seed, epoch]), self.clips.lengths
        speeds = rng.integers(lengths.shape[1], size=len(lengths))
        played = lengths[np.arange(len(speeds)), speeds]
        return speeds, plan_epoch(played, self._rungs, self.batch_length, rng)
