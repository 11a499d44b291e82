"""Losses that are a weighted mean. An entry of weight 0 is ignored, whatever it holds."""

import functools
from collections.abc import Callable
from typing import Generic, ParamSpec

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from sonant import checks
from sonant.core import Ratio, Seq
from sonant.core.arrays import Lengths, axis_index, common_shape, is_concrete, numeric, upcast

_P = ParamSpec("_P")


class MeanLoss(Generic[_P]):
    """A loss that gives a scalar when it is called, and an undivided `Ratio` from `.ratio`."""

    def __init__(self, ratio: Callable[_P, Ratio]) -> None:
        functools.update_wrapper(self, ratio)
        self.ratio = ratio

    def __call__(self, *arguments: _P.args, **options: _P.kwargs) -> Array:
        return self.ratio(*arguments, **options).mean()


@MeanLoss
def weighted_mean(
    x: Seq | ArrayLike, weights: ArrayLike | None = None, *, lengths: Lengths | None = None
) -> Ratio:
    """Σ w x / Σ w, in at least float32, once both are broadcast to their common shape.

    It is 0, with a gradient of 0, if the weights total 0.

    Args:
        x: An array, or a `Seq`, whose padding has weight 0.
        weights: A scalar, or an array of the rank of `x`. The default is 1.
        lengths: For an array `[batch, time, ...]`: frames beyond them have weight 0.
    """
    return _ratio(*_weighted("x", x, lengths, weights, weights_name="weights"))


@MeanLoss
def masked_l1(
    prediction: Seq | ArrayLike,
    target: Seq | ArrayLike,
    mask: ArrayLike | None = None,
    *,
    lengths: Lengths | None = None,
) -> Ratio:
    """The weighted mean of |prediction - target|.

    Args:
        prediction: An array, or a `Seq`, whose padding has weight 0.
        target: A scalar, or of the same rank. It broadcasts.
        mask: Weights, likewise. `[batch, time, 1]` averages over frames and channels.
        lengths: For an array `[batch, time, ...]`: frames beyond them have weight 0.
    """
    wanted, target_weights = _weighted("target", target)
    values = upcast(_values("prediction", prediction))
    shape = common_shape(prediction=values.shape, target=wanted.shape)
    values = jnp.broadcast_to(values, shape)
    broadcast = prediction.with_values(values) if isinstance(prediction, Seq) else values
    values, weights = _weighted("prediction", broadcast, lengths, mask)
    weights = jnp.where(target_weights == 0, 0, weights)
    difference = jnp.where(weights == 0, 0, values) - jnp.where(weights == 0, 0, wanted)
    # At a difference of 0, `abs` has a gradient of 1, and this has 0.
    return _ratio(difference * jnp.sign(difference), weights)


@MeanLoss
def masked_cross_entropy(
    logits: Seq | ArrayLike,
    labels: Seq | ArrayLike,
    mask: ArrayLike | None = None,
    *,
    lengths: Lengths | None = None,
    axis: int = -1,
    label_smoothing: float = 0.0,
) -> Ratio:
    """The weighted mean of -log softmax(logits)[label].

    Args:
        logits: An array, or a `Seq`, whose padding has weight 0.
        labels: Integers in the shape of `logits`, without the class axis or with it at size 1.
            One that is out of range where its weight is not 0 raises, or gives NaN if traced.
        mask: Weights, in either of those forms. Its axes of size 1 broadcast.
        lengths: For an array whose other axes start `[batch, time]`: the valid frames.
        axis: The class axis.
        label_smoothing: The share of each target that is spread evenly over all the classes
            (Szegedy et al., 2016).
    """
    checks.between("label_smoothing", label_smoothing, 0, 1)
    scores = jnp.asarray(_values("logits", logits))
    axis, rank = axis_index("axis", axis, scores.ndim), scores.ndim
    if isinstance(logits, Seq):
        checks.at_least("the class axis of a Seq", axis, 2)
    scores = upcast(jnp.moveaxis(scores, axis, -1))
    checks.count("the number of classes in logits", scores.shape[-1])

    def per_item(array: ArrayLike) -> Array:
        with jax.ensure_compile_time_eval():
            array = jnp.asarray(array)
            return array.squeeze(axis) if array.ndim == rank and array.shape[axis] == 1 else array

    classes = per_item(_values("labels", labels))
    checks.equal("the shape of labels", classes.shape, scores.shape[:-1])
    if classes.size and not jnp.issubdtype(classes.dtype, jnp.integer):
        raise ValueError(f"labels must be integers, not {classes.dtype}")
    zeros = jnp.zeros(classes.shape)
    items = logits.with_values(zeros) if isinstance(logits, Seq) else zeros
    # Zeros, or NaN in a row whose traced length is bad.
    mask = None if mask is None else per_item(numeric("mask", mask))
    faults, weights = _weighted("labels", items, lengths, mask)
    checks.equal("the shape of mask and labels", weights.shape, classes.shape)
    if isinstance(labels, Seq):
        weights = labels.with_values(weights).values

    classes = jnp.where(weights == 0, 0, classes).astype(jnp.int32)
    if is_concrete(classes):
        checks.between("labels", np.unique(classes), 0, scores.shape[-1], open_high=True)
    log_probs = jax.nn.log_softmax(jnp.where(weights[..., None] == 0, 0, scores))
    chosen = jnp.take_along_axis(log_probs, classes[..., None], -1, mode="clip")[..., 0]
    if label_smoothing:
        chosen = (1 - label_smoothing) * chosen + label_smoothing * log_probs.mean(axis=-1)
    in_range = (classes >= 0) & (classes < scores.shape[-1])
    return _ratio(jnp.where(in_range, faults - chosen, jnp.nan), weights)


def _values(name: str, x: Seq | ArrayLike) -> ArrayLike:
    return x.values if isinstance(x, Seq) else numeric(name, x)


def _weighted(
    name: str,
    x: Seq | ArrayLike,
    lengths: Lengths | None = None,
    weights: ArrayLike | None = None,
    weights_name: str = "mask",
) -> tuple[Array, Array]:
    """The values, and weights of the common shape that are 0 on padding."""
    values = upcast(_values(name, x))
    weights = upcast(1 if weights is None else numeric(weights_name, weights))
    shape = common_shape(**{name: values.shape, weights_name: weights.shape})
    if lengths is not None:
        if isinstance(x, Seq):
            raise ValueError(f"lengths are for a plain array, and {name} is a Seq")
        x = Seq.from_lengths(jnp.broadcast_to(values, shape), lengths)
        values = x.values
    if isinstance(x, Seq):
        weights = jnp.where(jnp.expand_dims(x.mask, range(2, values.ndim)), weights, 0)
    return values, jnp.broadcast_to(weights, shape)


def _ratio(values: Array, weights: Array) -> Ratio:
    values, weights = jnp.broadcast_arrays(values, weights)
    values, weights = (jnp.where(weights == 0, 0, each) for each in (values, weights))
    return Ratio((weights * values).sum(), weights.sum())
