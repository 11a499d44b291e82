"""Compare a layer in every layout of a batch with the same layer on each utterance alone."""

from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike

from sonant import checks
from sonant.core import Ratio, Seq, WeightedSum
from sonant.nn import Window
from sonant.nn.batch_norm import batch_norms
from sonant.nn.stack import streams
from sonant.testing import layouts
from sonant.testing.layouts import Layout
from sonant.testing.runner import Results, Runner

Layer = Callable[..., Seq | Ratio | WeightedSum]

_TOLERANCES = {"float64": 1e-9, "float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2}


class InvarianceError(AssertionError):
    """A layer's result depends on something other than its utterance."""


def check_invariance(
    layer: Layer,
    utterances: Sequence[ArrayLike | tuple[ArrayLike, ...]],
    *,
    tolerance: float | None = None,
    devices: Sequence[int] = (1, 2, 4, 8),
    packing: bool = True,
    holes: bool = False,
    pools_batch: bool | None = None,
    training: bool | None = None,
) -> None:
    """Check that each utterance gets the same answer however it is laid out.

    Outputs, and the gradients of inputs and weights under a random cotangent, are compared with
    those of each utterance alone, with noise off and on. The layouts are padding with zeros, junk,
    NaN and inf, another order, empty rows, packing, streaming and several devices. Padded outputs
    and gradients must be 0.

    Args:
        layer: Called as `layer(x, noise)`. It returns a `Seq` or, if it is a loss, a `Ratio`. If it
            is a pytree, its float arrays are its weights; a function has none. If it strides, or
            reads frames beside its utterance, its `window` must say so. If it has `init_state` and
            `step`, and no false `streams`, it is streamed too: in multiples of its `chunk` or its
            stride, and with noise on unless it has a false `streams_in_training`.
        utterances: At least two `[time, ...]` arrays, best of different lengths. Or as many tuples
            of them, such as (audio, labels), for `layer(*inputs, noise)`. Such a layer is not
            streamed, and its `window` is that of its first input, or a tuple of one for each.
        tolerance: The largest difference allowed, as a share of the largest reference value.
            The default follows the dtype.
        devices: The numbers of devices to share the rows between, under `shard_map`. A number
            that this process lacks is simulated, by `vmap` over a named axis.
        packing: False for a layer that takes only one utterance a row.
        holes: Put padding inside the utterances too, for a layer that takes any mask.
        pools_batch: Whether training mixes utterances on purpose. With noise on, the reference is
            then the batch with the least padding. By default, whether it holds a `BatchNorm`.
        training: Check only with noise on, or only with it off, in half the time.

    Raises:
        InvarianceError: Says which layout changed which value, and where.
    """
    inputs = _by_input(utterances)
    for count in devices:
        checks.count("each of devices", count)
    if tolerance is None:
        tolerance = _TOLERANCES.get(inputs[0][0].dtype.name, _TOLERANCES["float32"])
    checks.at_least("tolerance", tolerance, 0)
    if pools_batch is None:
        pools_batch = any(not norm.use_running for norm in batch_norms(layer))

    windows, runner = _windows(layer, len(inputs)), Runner(layer)
    unit = getattr(layer, "chunk", None) or windows[0].stride
    streams_in_training = getattr(layer, "streams_in_training", True)

    def offline(arrays: list[np.ndarray], window: Window) -> list[Layout]:
        return [
            *layouts.padded(arrays, window),
            *([layouts.with_holes(arrays)] if holes else []),
            *layouts.sharded(arrays, window, devices),
            *([layouts.packed(arrays, window)] if packing else []),
        ]

    for noisy in (False, True) if training is None else (training,):
        pooled = noisy and pools_batch
        cases = layouts.together(*map(offline, inputs, windows))
        is_streamed = streams(layer) and not pooled and (streams_in_training or not noisy)
        if is_streamed and len(inputs) == 1:
            cases.append(layouts.streamed(inputs[0], unit))
        references = layouts.together(
            *([layouts.tight(arrays)] if pooled else layouts.alone(arrays) for arrays in inputs)
        )
        reference = _combined([runner.run(layout, noisy) for layout in references])
        name, noise = getattr(layer, "__name__", type(layer).__name__), "on" if noisy else "off"
        if nan := reference.first_nan():
            raise InvarianceError(
                f"{name} gives NaN before any padding, with noise {noise}: in {nan}."
            )
        for layout in cases:
            try:
                expected = reference if layout.places else reference.of_empty_batch()
                _assert_same(runner.run(layout, noisy), expected, layout, tolerance)
            except InvarianceError as error:
                message = f"{name} is not invariant to {layout.name}, with noise {noise}: {error}."
                raise InvarianceError(message) from None


def _by_input(utterances: Sequence[Any]) -> list[list[np.ndarray]]:
    """For each input of the layer, the array of each utterance."""
    # A tuple of numbers is one array.
    rows = [x if isinstance(x, tuple) and x and np.ndim(x[0]) else (x,) for x in utterances]
    if len({len(row) for row in rows}) > 1:
        raise ValueError("utterances must all have the same number of inputs")
    inputs = [[np.asarray(jnp.asarray(x)) for x in each] for each in zip(*rows, strict=True)]
    for arrays in inputs or [[]]:
        kinds = {(array.shape[1:], array.dtype) for array in arrays}
        if len(arrays) < 2 or len(kinds) > 1 or not all(x.ndim and x.size for x in arrays):
            raise ValueError(
                "utterances must be two or more non-empty arrays that differ only in length"
            )
    return inputs


def _windows(layer: Layer, count: int) -> list[Window]:
    """That of each input."""
    given = getattr(layer, "window", Window(1))
    windows = list(given) if type(given) is tuple else [given, *[Window(1)] * (count - 1)]
    for window in windows:
        checks.instance("the layer's window", window, Window)
    checks.equal("the number of the layer's windows", len(windows), count)
    return windows


def _combined(parts: Sequence[Results]) -> Results:
    """What one batch must give, if it holds the utterances of all these."""
    utterances = {
        name: {index: array for part in parts for index, array in part.utterances[name].items()}
        for name in parts[0].utterances
    }
    totals = {name: np.sum([part.totals[name] for part in parts], 0) for name in parts[0].totals}
    return Results(utterances, {}, totals)


def _assert_same(actual: Results, expected: Results, layout: Layout, tolerance: float) -> None:
    """Raise `InvarianceError` at the first difference."""
    gradients = [name for name in expected.totals if name.startswith("gradient")]
    for name in sorted(expected.totals.keys() - gradients):
        # Its terms may cancel, and leave only their rounding error.
        parts = actual.totals[name], expected.totals[name], expected.totals["weight"]
        for found, wanted, weight in np.broadcast(*parts):
            allowed = tolerance * _largest([wanted, 0.01 * weight])
            _assert_close(np.array(found), np.array(wanted), f"the loss's {name}", allowed)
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
