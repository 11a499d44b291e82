"""Checks the arguments of the CTC and transducer losses, and turns them into arrays of one form.

Shapes, dtypes and options are always checked here, and values whenever they are concrete. A bad
value that is traced passes through, and the back ends give NaN for its row.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int32

from sonant.core import Seq
from sonant.core.arrays import as_array, is_concrete, numeric, upcast

Values: TypeAlias = Array | np.ndarray | Sequence[Any]

_INT32_MAX = np.iinfo(np.int32).max


class LabelledBatch(NamedTuple):
    """Arguments whose shapes agree, with logits of at least float32. Under `vmap`, one row."""

    logits: Float[Array, "... K"]
    lengths: Int32[Array, "*B"]
    labels: Int32[Array, "*B U"]
    label_lengths: Int32[Array, "*B"]


def checked_batch(
    logits: Values,
    lengths: Values | None,
    labels: Values,
    label_lengths: Values | None,
    blank: int,
    axes: tuple[str, ...] = ("batch", "frames"),
) -> tuple[LabelledBatch, int]:
    """Return the batch, and the blank's index from the start. `axes` come before the classes."""
    logits = checked_logits("logits", logits, (*axes, "classes"))
    num_rows, num_frames, *_, num_classes = logits.shape
    if num_classes == 0:
        raise ValueError(f"logits of shape {logits.shape} have no class, not even the blank")
    if isinstance(blank, bool) or not isinstance(blank, int | np.integer):
        raise ValueError(f"blank must be a Python integer (static under jit), not {blank!r}")
    if not -num_classes <= blank < num_classes:
        raise ValueError(f"blank is {blank}, but logits have {num_classes} classes")
    blank = int(blank) % num_classes

    labels = _integers("labels", labels, (num_rows, "labels"))
    lengths = _lengths("lengths", lengths, num_rows, num_frames)
    label_lengths = _lengths("label_lengths", label_lengths, num_rows, labels.shape[1])
    if is_concrete((labels, label_lengths)):
        _check_labels(np.asarray(labels), np.asarray(label_lengths), num_classes, blank)

    return LabelledBatch(
        upcast(logits), _int32(lengths), _int32(labels), _int32(label_lengths)
    ), blank


def checked_logits(name: str, values: Values, shape: tuple[int | str, ...]) -> Array | np.ndarray:
    """A named axis of `shape` may have any size."""
    logits = _array(name, values, shape)
    if not jnp.issubdtype(logits.dtype, jnp.floating):
        raise ValueError(f"{name} must be floating point, not {logits.dtype}")
    return logits


def checked_targets(
    lengths: Values, labels: Values, label_lengths: Values | None
) -> tuple[Int32[Array, " B"], Int32[Array, "B U"], Int32[Array, " B"]]:
    """Check the same arguments without the logits, and so without their sizes."""
    labels = _integers("labels", labels, ("batch", "labels"))
    num_rows, num_labels = labels.shape
    if lengths is None:
        raise ValueError("lengths must be given: there are no logits to take them from")
    lengths = _lengths("lengths", lengths, num_rows, _INT32_MAX)
    label_lengths = _lengths("label_lengths", label_lengths, num_rows, num_labels)
    return _int32(lengths), _int32(labels), _int32(label_lengths)


def _array(name: str, values: Values, shape: tuple[int | str, ...]) -> Array | np.ndarray:
    """Convert, and compare with `shape`, in which a named axis may have any size."""
    wanted = f"{name} must have shape [{', '.join(map(str, shape))}]"
    if not isinstance(values, jax.Array | np.ndarray):
        if isinstance(values, Seq):
            raise ValueError(f"{name} must be an array, not a Seq: pass its values, or its lengths")
        numeric(name, values)
        try:
            values = as_array(values)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{wanted}: pad its rows to one length") from error
    if values.ndim != len(shape) or any(
        isinstance(size, int) and size != found
        for size, found in zip(shape, values.shape, strict=True)
    ):
        raise ValueError(f"{wanted}, not {list(values.shape)}")
    return values


def _integers(name: str, values: Values, shape: tuple[int | str, ...]) -> Array | np.ndarray:
    array = _array(name, values, shape)
    if array.size == 0:  # An empty list becomes an array of floats.
        return array.astype(np.int32)
    if not jnp.issubdtype(array.dtype, jnp.integer):
        raise ValueError(f"{name} must be integers, not {array.dtype}")
    return array


def _lengths(name: str, values: Values | None, num_rows: int, limit: int) -> Array | np.ndarray:
    if values is None:
        return np.full(num_rows, limit)
    lengths = _integers(name, values, (num_rows,))
    if is_concrete(lengths):
        for row, length in enumerate(np.asarray(lengths).tolist()):
            if not 0 <= length <= limit:
                raise ValueError(f"{name}[{row}] is {length}, outside 0 to {limit}")
    return lengths


def _check_labels(labels: np.ndarray, lengths: np.ndarray, num_classes: int, blank: int) -> None:
    valid = np.arange(labels.shape[1]) < lengths[:, None]
    bad = valid & ((labels < 0) | (labels >= num_classes) | (labels == blank))
    if bad.any():
        row, position = np.argwhere(bad)[0]
        label = labels[row, position]
        fault = (
            "which is the blank: leave it out, or give label_lengths if it is padding"
            if label == blank
            else f"but logits have classes 0 to {num_classes - 1}"
        )
        raise ValueError(f"labels[{row}, {position}] is {label}, {fault}")


def _int32(array: Array | np.ndarray) -> Int32[Array, "..."]:
    if array.dtype.itemsize > 4:  # A plain cast could wrap a bad value round to a good one.
        array = array.clip(max(np.iinfo(array.dtype).min, -1), _INT32_MAX)
    return jnp.asarray(array, jnp.int32)
