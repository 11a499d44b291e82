"""All that the training loop knows about what it trains."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

import jax
import numpy as np
from jaxtyping import Array, PyTree

from sonant import checks
from sonant.core import Noise, Ratio, WeightedSum


class Batch(NamedTuple):
    """One logical batch.

    Attributes:
        ids: The utterances, by row. Rows beyond them are empty. For packed rows, a list for each
            row, in the order of its segments, where "" holds a place that is empty.
        arrays: Arrays whose first axis is the row. A row of zeros must count as empty: the loop
            adds such rows to share the batch out between devices. Or a function from a `range` of
            rows, which may reach past `ids`, to their arrays: each process then loads only its own
            rows, and a resumed run loads none of the batches that it skips.
    """

    ids: Sequence[str] | Sequence[Sequence[str]]
    arrays: PyTree

    @property
    def ids_by_row(self) -> list[Sequence[str]]:
        """`ids`, as a list for each row."""
        return [[row] if isinstance(row, str) else row for row in self.ids]

    @property
    def num_rows(self) -> int:
        if callable(self.arrays):
            return len(self.ids)
        rows = len(jax.tree.leaves(self.arrays)[0])
        checks.at_most("the rows of a batch's ids", len(self.ids), rows, other_name="its arrays'")
        return rows

    def load(self, rows: range) -> PyTree:
        """The arrays of some rows."""
        if callable(self.arrays):
            return self.arrays(rows)

        def cut(array: np.ndarray) -> np.ndarray:
            part = array[rows.start : rows.stop]
            return np.pad(part, [(0, len(rows) - len(part))] + [(0, 0)] * (part.ndim - 1))

        return jax.tree.map(cut, self.arrays)


class Task(Protocol):
    """A corpus and an objective. A subclass needs only `batches` and `loss`."""

    def batches(self) -> Iterator[Batch]:
        """Training batches, without end. A run resumes exactly if every call gives the same."""

    def loss(
        self, model: Any, arrays: Any, noise: Noise
    ) -> Mapping[str, Ratio | WeightedSum | Array]:
        """Terms for some rows of a batch. It is traced.

        The one named "loss", a `Ratio` or a `WeightedSum`, is minimised. Every term is added up
        over the batch and logged.
        """

    def validate(self, model: Any) -> Mapping[str, float]:
        """Scores on held-out data; none if there is none."""
        return {}

    def diagnose(self, step: int, recent: Mapping[str, float]) -> str | None:
        """What has gone wrong, if anything, given the mean of each term over recent steps."""
        return None


@runtime_checkable
class PoolingTask(Protocol):
    """A task whose loss is not a sum over rows, since it depends on sums over the logical batch."""

    def batch_sums(self, model: Any, arrays: Any, noise: Noise) -> PyTree:
        """Those sums for some rows. Where a batch is computed in parts, they are added up first."""

    def loss(
        self, model: Any, arrays: Any, noise: Noise, whole: PyTree = None
    ) -> Mapping[str, Ratio | Array]:
        """Given those sums as `whole`; or None if the rows along `noise.axis_name` are all."""


@runtime_checkable
class CollapsingTask(Protocol):
    """A task whose model can fail in a way that its loss does not show."""

    def fatal_symptom(self, metrics: Mapping[str, float]) -> str | None:
        """What is wrong with one step, if anything.

        Such a step is neither validated nor saved, and too many in a row stop the run.
        """
