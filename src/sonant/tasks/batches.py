"""The logical batches of a run, and their layout in padded or packed rows."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from sonant import batching
from sonant.core import Ratio, Seq
from sonant.nn import Window
from sonant.tasks.dataset import Dataset
from sonant.tasks.protocol import Batch

_MAX_IN_A_ROW = 64


class Layout(NamedTuple):
    """The rows of a logical batch.

    Attributes:
        rows: For each, its utterances as (index, speed-perturbed copy). Some are empty.
        length: That of each row.
    """

    rows: list[list[tuple[int, int]]]
    length: int

    def part(self, wanted: range) -> list[list[tuple[int, int]]]:
        """Some of the rows. Those past the last are empty."""
        return [self.rows[n] if n < len(self.rows) else [] for n in wanted]


class Batches:
    """Which utterances make each batch follows from the dataset, the size and the seed alone.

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
        self,
        dataset: Dataset,
        *,
        seconds: float,
        num_shapes: int = 1,
        seed: int = 0,
        pack_for: Window | None = None,
    ) -> None:
        self.dataset, self._seed, self._window = dataset, seed, pack_for
        self.batch_length = round(seconds * dataset.inputs_per_second)
        self._buckets = self.lengths = batching.choose_buckets(dataset.lengths.ravel(), num_shapes)
        self.segments = 1
        if pack_for is not None:
            self.lengths = [self._packed_length(self._buckets[-1])]
            typical = self._packed_length(max(1, int(np.quantile(dataset.lengths, 0.1))))
            most = min(self.lengths[0] // typical, self.batch_length // self._buckets[0] + 1)
            self.segments = min(1 << (most - 1).bit_length(), _MAX_IN_A_ROW)

    @property
    def per_epoch(self) -> int:
        return len(self._plan(epoch=0)[1])

    def __iter__(self) -> Iterator[Layout]:
        for epoch in itertools.count():
            copies, plan = self._plan(epoch)
            for indices, num_rows, length in plan:
                items = list(zip(indices.tolist(), copies[indices].tolist(), strict=True))
                rows = [[item] for item in items]
                if self._window is not None:
                    [length] = self.lengths
                    sizes = [self._packed_length(int(self.dataset.lengths[item])) for item in items]
                    packed = batching.plan_rows(sizes, capacity=length, most=self.segments)
                    rows = [[items[n] for n in row] for row in packed]
                    num_rows = batching.bucket_for(len(rows), shortest=2, per_octave=2)
                yield Layout(rows + [[]] * (num_rows - len(rows)), length)

    def one_epoch(self) -> Iterator[Layout]:
        return itertools.islice(self, self.per_epoch)

    def loaded_by(self, load: Callable[[Layout, range], PyTree]) -> Iterator[Batch]:
        """The batches of a task, whose rows are loaded only when the loop asks for them."""
        return (Batch(self.ids(layout), partial(load, layout)) for layout in self)

    def ids(self, layout: Layout) -> list[list[str]]:
        """Those of each row's utterances, where "" holds a place that is empty."""
        names = ([self.dataset.utterances[index].id for index, _ in row] for row in layout.rows)
        return [row + [""] * (self.segments - len(row)) for row in names]

    def padding_terms(self, inputs: Seq) -> dict[str, Ratio | Array]:
        """Terms to log: how much of some rows is audio, and how much padding."""
        return {
            "audio_seconds": inputs.mask.sum() / self.dataset.inputs_per_second,
            "padding_share": Ratio((~inputs.mask).sum(dtype=float), jnp.float32(inputs.mask.size)),
        }

    def collate(self, rows: list[list[np.ndarray]], length: int) -> Seq:
        """The loaded inputs of some rows of a layout, as one batch."""
        empty, window = self.dataset.empty, self._window
        if window is None:
            return batching.pad_rows([row[0] if row else empty for row in rows], len(rows), length)
        return batching.pack_rows(rows, length, gap=window.gap, stride=window.stride, like=empty)

    def _packed_length(self, length: int) -> int:
        assert self._window is not None
        return batching.packed_length(length, gap=self._window.gap, stride=self._window.stride)

    def _plan(self, epoch: int) -> tuple[np.ndarray, list[batching.PlannedBatch]]:
        """Which copy of each utterance an epoch uses, and its batches."""
        rng, lengths = np.random.default_rng([self._seed, epoch]), self.dataset.lengths
        copies = rng.integers(lengths.shape[1], size=len(lengths))
        used = lengths[np.arange(len(copies)), copies]
        plan = batching.plan_epoch(used, self._buckets, batch_length=self.batch_length, rng=rng)
        return copies, plan
