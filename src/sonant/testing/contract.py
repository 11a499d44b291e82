"""Compare a layer in every layout of a batch with the same layer on each utterance alone."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, PyTree

from sonant.core import Noise, Seq
from sonant.nn import Window
from sonant.testing.layouts import Layout, alone, layouts

Layer = Callable[[Seq, Noise | None], Seq]

_TOLERANCES = {"float64": 1e-9, "float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2}


class InvarianceError(AssertionError):
    """A layer's result depends on something other than its utterance."""


class _Result(NamedTuple):
    output: Seq
    input_gradient: Any
    weight_gradients: PyTree


def check_invariance(
    layer: Layer, utterances: Sequence[ArrayLike], *, tolerance: float | None = None
) -> None:
    """Check that each utterance gets the same answer however it is laid out in a batch.

    Outputs, and the gradients of inputs and weights under a random cotangent, are compared with
    those of each utterance alone, with noise off and on. Padded outputs and gradients must be 0.

    Args:
        layer: Called as `layer(x, noise)`. If it is a pytree, its float arrays are its weights. If
            it strides, or reads frames beside its utterance, its `window` must say so.
        utterances: At least two `[time, ...]` arrays, best of different lengths.
        tolerance: The largest difference allowed, as a share of the largest reference value.
            The default follows the dtype.

    Raises:
        InvarianceError: Says which layout changed which value, and where.
    """
    arrays = [np.asarray(jnp.asarray(utterance)) for utterance in utterances]
    if len(arrays) < 2 or len({(array.shape[1:], array.dtype) for array in arrays}) > 1:
        raise ValueError("utterances must be two or more arrays that differ only in length")
    if tolerance is None:
        tolerance = _TOLERANCES.get(arrays[0].dtype.name, _TOLERANCES["float32"])
    weights, rest = eqx.partition(layer, eqx.is_inexact_array)
    for noisy in (False, True):
        # These programs run once, so optimising them would cost more than it saves.
        run = jax.jit(
            partial(_run, rest, noisy), compiler_options={"xla_backend_optimization_level": 0}
        )
        singles = [alone(arrays, index) for index in range(len(arrays))]
        references = [jax.device_get(run(weights, each.x, each.ids)) for each in singles]
        for layout in layouts(arrays, getattr(layer, "window", Window(1))):
            result = jax.device_get(run(weights, layout.x, layout.ids))
            try:
                _compare(layout, result, references, tolerance)
            except InvarianceError as error:
                name = getattr(layer, "__name__", type(layer).__name__)
                noise = "on" if noisy else "off"
                message = f"{name} is not invariant to {layout.name}, with noise {noise}: {error}."
                raise InvarianceError(message) from None


def _run(rest: PyTree, noisy: bool, weights: PyTree, x: Seq, ids: jax.Array) -> _Result:
    def forward(weights: PyTree, values: jax.Array) -> tuple[jax.Array, Seq]:
        noise = Noise.create(0, 0, ids) if noisy else None
        output = eqx.combine(weights, rest)(Seq(values, x.segments, x.packed), noise)
        return output.values, output

    values, pull_back, output = jax.vjp(forward, weights, x.values, has_aux=True)
    cotangent = 2 * Noise.create(1, 0, ids).per_frame(output, *values.shape[2:]) - 1
    weight_gradients, input_gradient = pull_back(cotangent.astype(values.dtype))
    differentiable = jnp.issubdtype(x.values.dtype, jnp.inexact)
    return _Result(output, input_gradient if differentiable else None, weight_gradients)


def _compare(layout: Layout, result: _Result, references: list[_Result], tolerance: float) -> None:
    """Outputs first, since a wrong output explains a wrong gradient."""
    expected = {number: references[number % len(references)] for number in layout.places}
    sequences = [("output", result.output.segments, lambda each: each.output.values)]
    if result.input_gradient is not None:
        sequences.append(("input gradient", layout.x.segments, lambda each: each.input_gradient))
    for what, segments, values_of in sequences:
        values = values_of(result)
        for number, (row, segment, _) in layout.places.items():
            reference = values_of(expected[number])[0]
            if what == "output":
                reference = reference[expected[number].output.mask[0]]
            where = f"the {what} of utterance {number % len(references)} (row {row})"
            _assert_close(values[row, segments[row] == segment], reference, where, tolerance)
        padding = np.where(np.expand_dims(segments == 0, tuple(range(2, values.ndim))), values, 0)
        _assert_close(padding, np.zeros(padding.shape), f"the {what} on padding", 0)

    leaves = [jax.tree.leaves(each.weight_gradients) for each in expected.values()]
    named = jax.tree.leaves_with_path(result.weight_gradients)
    totals = [
        sum((np.asarray(each[at], np.float64) for each in leaves), np.zeros(gradient.shape))
        for at, (_, gradient) in enumerate(named)
    ]
    # A gradient that is 0 in theory is rounding error in practice, on the scale of the others.
    floor = 0.1 * max((np.abs(total).max(initial=0) for total in totals), default=0)
    for (path, gradient), total in zip(named, totals, strict=True):
        name = jax.tree_util.keystr(path, simple=True, separator=".")
        _assert_close(gradient, total, f"the gradient of the weight {name}", tolerance, floor)


def _assert_close(
    actual: ArrayLike, expected: ArrayLike, what: str, tolerance: float, floor: float = 0
) -> None:
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    if actual.shape != expected.shape:
        raise InvarianceError(f"{what} has shape {actual.shape}, and {expected.shape} alone")
    error = np.nan_to_num(np.abs(actual - expected), nan=np.inf, posinf=np.inf)
    scale = np.abs(expected).max(initial=floor, where=np.isfinite(expected))
    if error.max(initial=0) > tolerance * scale:
        index = tuple(int(axis) for axis in np.unravel_index(error.argmax(), error.shape))
        raise InvarianceError(
            f"{what} is {actual[index]:.6g} at index {index}, and should be {expected[index]:.6g}"
        )
