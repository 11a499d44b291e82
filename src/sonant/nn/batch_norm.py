"""Batch normalisation, and how a pure function updates its running statistics."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any, Self, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from sonant import checks
from sonant.core import Noise, Seq
from sonant.core.arrays import AxisName, upcast, varying_like
from sonant.core.noise import is_training
from sonant.nn.linear import add_bias, along_channels, check_width
from sonant.nn.statistics import PartialMoments

_Model = TypeVar("_Model")

BatchStatistics = Float[Array, "*layers 3 size"]
"""The count, count x mean and count x variance of a batch."""


class BatchNorm(eqx.Module):
    """Normalise each channel over the valid frames of the batch (Ioffe and Szegedy, 2015).

    Training uses the moments of the batch, and evaluation the running ones. A call changes
    nothing: the running moments move through `apply`, through `update_statistics`, or in
    `sonant.training.fit`. They get no gradient, and must be kept from weight decay.

    Args:
        size: The number of channels, on the last axis.
        decay: A batch makes each running moment `decay * running + (1 - decay) * batch`.
        eps: Added to the variance.
        axis_name: A `shard_map` axis whose devices pool their moments. The default is that of the
            `Noise`, which `fit` sets.
        zero_padding: If false, padding gets what a frame of zeros would.
        use_running: Normalise with the running moments in training too, with no scale or bias.
    """

    gamma: Float[Array, " size"] | None
    bias: Float[Array, " size"] | None
    running_mean: Float[Array, " size"]
    running_variance: Float[Array, " size"]
    dummy: BatchStatistics | None
    decay: float = eqx.field(static=True)
    eps: float = eqx.field(static=True)
    axis_name: AxisName | None = eqx.field(static=True)
    zero_padding: bool = eqx.field(static=True)
    use_running: bool = eqx.field(static=True)

    def __init__(
        self,
        size: int,
        *,
        decay: float = 0.999,
        eps: float = 1e-3,
        axis_name: AxisName | None = None,
        zero_padding: bool = True,
        use_running: bool = False,
    ) -> None:
        checks.count("size", size)
        checks.between("decay", decay, 0, 1)
        checks.greater("eps", eps, 0)
        self.gamma = None if use_running else jnp.zeros(size, jnp.float32)
        self.bias = None if use_running else jnp.zeros(size, jnp.float32)
        self.running_mean = jnp.zeros(size, jnp.float32)
        self.running_variance = jnp.ones(size, jnp.float32)
        self.dummy = None
        self.decay, self.eps, self.axis_name = decay, eps, axis_name
        self.zero_padding, self.use_running = zero_padding, use_running

    def __call__(self, x: Seq, noise: Noise | None = None) -> Seq:
        check_width(x, self.running_mean.size)
        mask = jnp.expand_dims(x.mask, range(2, x.values.ndim))
        axis_name = self.axis_name or (noise.axis_name if is_training(noise) else None)
        values, _ = self._forward(x.values, mask, is_training(noise), axis_name)
        return Seq(values, x.segments, x.packed)

    def apply(
        self, x: ArrayLike, mask: ArrayLike | None = None, *, training: bool
    ) -> tuple[Array, Self]:
        """Normalise a plain `[..., size]` array. Returns it, and the layer after this batch.

        `mask` is nonzero on valid frames. It has the shape of `x` without its last axis, or with
        a last axis of 1; other axes of 1 broadcast.
        """
        x = jnp.asarray(x)
        checks.at_least("the rank of x", x.ndim, 2)
        checks.equal("the last axis of x", x.shape[-1], self.running_mean.size, other_name="size")
        valid = jnp.ones(x.shape[:-1], bool) if mask is None else jnp.asarray(mask) != 0
        valid = valid[..., None] if valid.ndim == x.ndim - 1 else valid
        wanted = (*x.shape[:-1], 1)
        sizes = zip(valid.shape, wanted, strict=False)
        if valid.ndim != x.ndim or any(size not in (1, full) for size, full in sizes):
            raise ValueError(f"mask must have one value for each frame of x {list(x.shape)}")
        values, statistics = self._forward(x, valid, training, self.axis_name)
        return values, self if statistics is None else self._updated(statistics)

    def affine(self) -> tuple[Float[Array, " size"], Float[Array, " size"]]:
        """The gain and the shift that this layer amounts to in evaluation."""
        gain = jax.lax.rsqrt(self.running_variance + self.eps)
        gain = gain if self.gamma is None else gain * (1 + self.gamma)
        return gain, add_bias(-self.running_mean * gain, self.bias)

    def _forward(
        self, x: Array, mask: Array, training: bool, axis_name: AxisName | None
    ) -> tuple[Array, BatchStatistics | None]:
        values, statistics = upcast(jnp.where(mask, x, 0)), None
        if training:
            batch = PartialMoments.of(values, mask, tuple(range(x.ndim - 1)))
            if axis_name is not None:
                batch = batch.pooled(partial(jax.lax.psum, axis_name=axis_name))
            parts = (batch.count, batch.count * batch.mean, batch.scatter)
            statistics = jax.lax.stop_gradient(jnp.stack([part.ravel() for part in parts]))
        if training and not self.use_running:
            centred, variance = batch.centred(values), batch.variance
        else:
            running = jax.lax.stop_gradient((self.running_mean, self.running_variance))
            mean, variance = (along_channels(moment, values) for moment in running)
            centred = values - mean
        normal = centred * jax.lax.rsqrt(variance + self.eps)
        if self.gamma is not None:
            normal = add_bias(normal * along_channels(1 + self.gamma, normal), self.bias)
        if statistics is not None and self.dummy is not None:
            dummy = varying_like(self.dummy, statistics)
            normal = _emit_statistics(normal, dummy, statistics.astype(dummy.dtype))
        normal = jnp.where(mask, normal, 0) if self.zero_padding else normal
        return normal.astype(x.dtype if jnp.issubdtype(x.dtype, jnp.floating) else None), statistics

    def _updated(self, *statistics: BatchStatistics) -> Self:
        count, total, scatter = jnp.unstack(jnp.stack(statistics), axis=-2)
        parts = PartialMoments(count, total / jnp.maximum(count, 1), jnp.zeros_like(total), scatter)
        batch = parts.pooled(lambda each: each.sum(axis=0))
        pairs = ((self.running_mean, batch.mean), (self.running_variance, batch.variance))
        share = jnp.where(batch.count > 0, 1 - self.decay, 0)
        moved = tuple(old + share * (new - old) for old, new in pairs)
        return eqx.tree_at(lambda norm: (norm.running_mean, norm.running_variance), self, moved)


# A layer inside scans and `shard_map` cannot return a second result, but gradients pass through
# both. So a batch's statistics are returned as the gradient of a dummy input that is never read.
@jax.custom_vjp
def _emit_statistics(values: Array, dummy: Array, statistics: Array) -> Array:
    return values


_emit_statistics.defvjp(
    lambda values, dummy, statistics: (values, statistics),
    lambda statistics, cotangent: (cotangent, statistics, None),
)


def gradient_and_statistics(
    loss: Callable[[_Model], tuple[Array, Any]], model: _Model
) -> tuple[_Model, list[BatchStatistics], Any]:
    """Differentiate a loss, and collect what each `BatchNorm` in the model saw, in one pass.

    A norm that no gradient reaches, as behind `stop_gradient`, reports nothing.

    Args:
        loss: Returns a scalar, and anything else.
        model: A pytree of float arrays.

    Returns:
        The gradient, the statistics for `update_statistics`, and that second result of `loss`.
    """

    def with_dummies(model: _Model, dummies: list[BatchStatistics]) -> tuple[Array, Any]:
        attached = [
            eqx.tree_at(lambda n: n.dummy, norm, dummy, is_leaf=lambda node: node is None)
            for norm, dummy in zip(batch_norms(model), dummies, strict=True)
        ]
        return loss(eqx.tree_at(batch_norms, model, attached))

    means = [upcast(norm.running_mean) for norm in batch_norms(model)]
    dummies = [jnp.stack([jnp.zeros_like(mean)] * 3, axis=-2) for mean in means]
    (gradient, statistics), rest = jax.grad(with_dummies, (0, 1), has_aux=True)(model, dummies)
    return gradient, statistics, rest


def update_statistics(model: _Model, *statistics: list[BatchStatistics]) -> _Model:
    """Move the running moments of each `BatchNorm`. One that saw no valid frame keeps its own.

    The statistics of several micro-batches, given together, count as those of one batch.
    """
    norms = batch_norms(model)
    checks.equal("the lengths of statistics", {len(each) for each in statistics}, {len(norms)})
    updated = [norm._updated(*parts) for norm, *parts in zip(norms, *statistics, strict=True)]
    return eqx.tree_at(batch_norms, model, updated)


def batch_norms(model: Any) -> list[BatchNorm]:
    """Those in a pytree, in its order."""
    return list(filter(_is_norm, jax.tree.leaves(model, is_leaf=_is_norm)))


def with_frozen_statistics(model: _Model) -> _Model:
    """Each norm uses its running moments in training too, so that no utterance affects another."""

    def frozen(node: Any) -> Any:
        if _is_norm(node):
            node = copy.copy(node)
            object.__setattr__(node, "use_running", True)  # A new layer would lose its weights.
        return node

    return jax.tree.map(frozen, model, is_leaf=_is_norm)


def _is_norm(node: Any) -> bool:
    return isinstance(node, BatchNorm)
