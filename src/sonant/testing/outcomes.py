"""What a layer gave, sorted by utterance so that layouts can be compared."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from sonant.core import Seq
from sonant.testing.layouts import Layout


class InvarianceError(AssertionError):
    """A layer's result depends on something other than its utterance."""


class Outcome(NamedTuple):
    """Arrays in float64, by the name of what they are.

    Attributes:
        utterances: Outputs and input gradients, for each utterance.
        padding: The same for the whole batch, with its valid frames zeroed.
        totals: What is summed over the batch: the gradients of weights, and a loss's `Ratio`.
    """

    utterances: dict[str, dict[int, np.ndarray]]
    padding: dict[str, np.ndarray]
    totals: dict[str, np.ndarray]

    @classmethod
    def of(cls, layout: Layout, frames: Mapping[str, Seq], totals: Mapping[str, Any]) -> "Outcome":
        outcome = cls({}, {}, {name: np.asarray(a, np.float64) for name, a in totals.items()})
        # Outputs first, since a wrong output explains a wrong gradient.
        for name in sorted(frames, key=lambda name: name != "output"):
            values, segments = np.array(frames[name].values, np.float64), frames[name].segments
            outcome.utterances[name] = {
                index: values[row, segments[row] == segment]
                for index, (row, segment, _) in layout.places.items()
            }
            for row, segment, _ in layout.places.values():
                values[row, segments[row] == segment] = 0
            outcome.padding[name] = values
        return outcome

    @classmethod
    def of_nothing(cls, like: "Outcome") -> "Outcome":
        """What a batch of empty rows must give."""
        totals = {name: np.zeros_like(total) for name, total in like.totals.items()}
        return cls({name: {} for name in like.utterances}, {}, totals)

    def first_nan(self) -> str | None:
        """What holds NaN, if anything does."""
        arrays = {
            f"the {name} of utterance {index}": array
            for name, each in self.utterances.items()
            for index, array in each.items()
        } | {f"the {name}": total for name, total in self.totals.items()}
        return next((name for name, array in arrays.items() if np.isnan(array).any()), None)


def combined(parts: Sequence[Outcome]) -> Outcome:
    """What one batch must give, if it holds the utterances of all these."""
    utterances = {
        name: {index: array for part in parts for index, array in part.utterances[name].items()}
        for name in parts[0].utterances
    }
    totals = {name: np.sum([part.totals[name] for part in parts], 0) for name in parts[0].totals}
    return Outcome(utterances, {}, totals)


def assert_same(actual: Outcome, expected: Outcome, layout: Layout, tolerance: float) -> None:
    """Raise `InvarianceError` at the first difference."""
    gradients = [name for name in expected.totals if name.startswith("gradient")]
    for name in sorted(expected.totals.keys() - gradients):
        # Its terms may cancel, and leave only their rounding error.
        allowed = tolerance * _largest([expected.totals[name], 0.01 * expected.totals["weight"]])
        _assert_close(actual.totals[name], expected.totals[name], f"the loss's {name}", allowed)
    for name, references in expected.utterances.items():
        allowed = tolerance * _largest(list(references.values()))
        for index, reference in references.items():
            what = f"the {name} of utterance {index} (row {layout.places[index].row})"
            _assert_close(actual.utterances[name][index], reference, what, allowed)
        padding = actual.padding[name]
        _assert_close(padding, np.zeros_like(padding), f"the {name} on padding", 0)
    # A gradient that is 0 in theory is rounding error in practice, on the scale of the others.
    floor = 0.1 * _largest([expected.totals[name] for name in gradients])
    for name in gradients:
        allowed = tolerance * max(floor, _largest([expected.totals[name]]))
        _assert_close(actual.totals[name], expected.totals[name], f"the {name}", allowed)


def _largest(arrays: Sequence[np.ndarray]) -> float:
    return max((np.abs(a).max(initial=0, where=np.isfinite(a)) for a in arrays), default=0)


def _assert_close(actual: np.ndarray, expected: np.ndarray, what: str, allowed: float) -> None:
    if actual.shape != expected.shape:
        raise InvarianceError(f"{what} has shape {actual.shape}, and should have {expected.shape}")
    with np.errstate(invalid="ignore"):
        error = np.where(actual == expected, 0, np.abs(actual - expected))
    error = np.nan_to_num(error, nan=np.inf, posinf=np.inf)
    if error.max(initial=0) > allowed:
        index = tuple(int(axis) for axis in np.unravel_index(error.argmax(), error.shape))
        where = f" at index {index}" if index else ""
        raise InvarianceError(
            f"{what} is {actual[index]:.6g}{where}, and should be {expected[index]:.6g}"
        )
