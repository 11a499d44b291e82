"""The logical batches of a run, and their layout in padded or packed rows."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PyTree

from sonant.batching.buckets import (
    PlannedBatch,
    bucket_for,
    choose_buckets,
    draw_mixture,
    plan_epoch,
)
from sonant.batching.padding import fill_rows, packed_length, pad_rows, plan_rows
from sonant.core import Ratio, Seq
from sonant.corpus.mixture import Share
from sonant.nn import Window
from sonant.tasks.dataset import Dataset
from sonant.tasks.protocol import Batch

NO_LABELS = np.zeros(0, np.int32)
_MAX_IN_A_ROW = 64


class Layout(NamedTuple):
    """The rows of a logical batch, some empty, as lists of (index, speed-perturbed copy)."""

    rows: list[list[tuple[int, int]]]
    length: int
    epoch: int = 0

    def select(self, wanted: range) -> list[list[tuple[int, int]]]:
        """Some of its rows. One past the last is empty."""
        return [self.rows[n] if n < len(self.rows) else [] for n in wanted]


class Batches:
    """Which utterances make each batch follows from the dataset, the size and the seed alone.

    Packing only lays the same utterances out in another way.

    Args:
        seconds: The audio in a batch, with the padding that it has when it is not packed.
        num_shapes: The number of padded lengths.
        pack_for: To pack, the window of the network, which decides the gap between utterances.
        shares: To mix corpora by weight, the utterances of each and its share of the draws.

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
        shares: Sequence[Share] = (),
    ) -> None:
        self._shares = shares
        self.dataset, self._seed, self.packed = dataset, seed, pack_for is not None
        self._spacing = {"gap": pack_for.gap, "stride": pack_for.stride} if pack_for else {}
        self.batch_length = round(seconds * dataset.inputs_per_second)
        self._buckets = self.lengths = choose_buckets(dataset.lengths.ravel(), num_shapes)
        self.segments = 1
        if self.packed:
            self.lengths = [packed_length(self._buckets[-1], **self._spacing)]
            typical = packed_length(max(1, int(np.quantile(dataset.lengths, 0.1))), **self._spacing)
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
                if self.packed:
                    [length], own = self.lengths, self.dataset.lengths
                    sizes = [packed_length(int(own[item]), **self._spacing) for item in items]
                    packed = plan_rows(sizes, capacity=length, most=self.segments)
                    rows = [[items[n] for n in row] for row in packed]
                    num_rows = bucket_for(len(rows), shortest=2, per_octave=2)
                yield Layout(rows + [[]] * (num_rows - len(rows)), length, epoch)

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

    def load(
        self,
        layout: Layout,
        wanted: range,
        labels_of: Callable[[int, np.ndarray], np.ndarray] = lambda index, inputs: NO_LABELS,
    ) -> tuple[Seq, list[list[np.ndarray]]]:
        """The inputs of some rows, and the labels of each row's utterances.

        An unusable utterance has neither frames nor labels.
        """
        empty = self.dataset.empty

        def example(index: int, copy: int) -> tuple[np.ndarray, np.ndarray]:
            inputs = self.dataset.load(index, copy, layout.epoch)
            return (empty, NO_LABELS) if inputs is None else (inputs, labels_of(index, inputs))

        loaded = [[example(*item) for item in row] for row in layout.select(wanted)]
        batch = self.fill([[x for x, _ in row] for row in loaded], layout, like=empty)
        return batch, [[y for _, y in row] for row in loaded]

    def fill(
        self, rows: Sequence[Sequence[np.ndarray]], layout: Layout, *, like: np.ndarray
    ) -> Seq:
        """Rows of arrays that are no longer than the inputs of the layout's utterances."""
        return fill_rows(rows, layout.length, like=like, packed=self.packed, **self._spacing)

    def most_labels(self, counts: Int[np.ndarray, " utterances"]) -> dict[int, int]:
        """For each length of a row, the highest count among the utterances that it may hold."""
        shortest = self.dataset.lengths.min(axis=1)
        return {n: int(counts[shortest <= n].max(initial=1)) for n in self.lengths}

    def load_labelled(
        self,
        layout: Layout,
        wanted: range,
        *,
        labels_of: Callable[[int, np.ndarray], np.ndarray],
        widths: Mapping[int, int],
    ) -> tuple[Seq, Seq]:
        """Inputs, and labels that are padded to the same width for each segment of a row."""
        (inputs, rows), width = self.load(layout, wanted, labels_of), widths[layout.length]
        places = [y[:width] for row in rows for y in row + [NO_LABELS] * (self.segments - len(row))]
        labels = pad_rows(places, len(places), width)
        values, valid = (array.reshape(len(rows), -1) for array in (labels.values, labels.segments))
        return inputs, Seq(values, valid, packed=False)

    def _plan(self, epoch: int) -> tuple[np.ndarray, list[PlannedBatch]]:
        """Which copy of each utterance an epoch uses, and its batches."""
        rng, lengths = np.random.default_rng([self._seed, epoch]), self.dataset.lengths
        copies = rng.integers(lengths.shape[1], size=len(lengths))
        used = lengths[np.arange(len(copies)), copies]
        drawn = np.arange(len(used))
        if self._shares:
            drawn = draw_mixture(self._shares, seed=self._seed, epoch=epoch)
        plan = plan_epoch(used[drawn], self._buckets, batch_length=self.batch_length, rng=rng)
        return copies, [each._replace(indices=drawn[each.indices]) for each in plan]
