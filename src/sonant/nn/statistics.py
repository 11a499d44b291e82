"""Means and variances that never see padding, and lose no digits to a large mean."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool

from sonant import checks
from sonant.core import Seq
from sonant.core.arrays import AxisName, axis_index, common_shape, prefix_scan, upcast


class PartialMoments(NamedTuple):
    """The moments of a set of values, in a form that can be joined to others (Chan et al., 1979).

    The mean is `anchor + offset`. The anchor is near it, so that differences of means are exact
    where a single float would have rounded each. `scatter` is the sum of squared deviations.
    """

    count: Array  # type: ignore[assignment]  # It hides a tuple's own `count`.
    anchor: Array
    offset: Array
    scatter: Array

    @classmethod
    def of(cls, values: Array, mask: Bool[Array, "..."], axes: tuple[int, ...]) -> "PartialMoments":
        """The moments of the valid values over `axes`, which stay with size 1."""
        values, mask = upcast(values), jnp.broadcast_to(mask, values.shape)
        zero = jnp.zeros((), values.dtype)
        singles = cls(mask.astype(values.dtype), jnp.where(mask, values, 0), zero, zero)
        return singles.pooled(lambda part: part.sum(axes, keepdims=True))

    @property
    def mean(self) -> Array:
        return self.anchor + self.offset

    @property
    def variance(self) -> Array:
        return self.scatter / jnp.maximum(self.count, 1)

    def centred(self, values: Array) -> Array:
        """`values - mean`, without rounding the mean first."""
        return (values - self.anchor) - self.offset

    def pooled(self, total: Callable[[Array], Array]) -> "PartialMoments":
        """Join the sets that `total` adds up: along an axis, in an utterance or across devices."""
        count = total(self.count)
        divisor = jnp.maximum(count, 1)
        anchor = jax.lax.stop_gradient(total(self.count * self.mean) / divisor)
        # Any anchor will do if every use sees the same one. Unless it is rounded explicitly, XLA
        # fuses the unrounded quotient into some of them.
        floats = jnp.finfo(anchor.dtype)
        anchor = jax.lax.reduce_precision(anchor, floats.nexp, floats.nmant - 1)
        distance = jnp.where(self.count > 0, (self.anchor - anchor) + self.offset, 0)
        offset = total(self.count * distance) / divisor
        between = jnp.where(self.count > 0, distance - offset, 0)
        return PartialMoments(count, anchor, offset, total(self.scatter + self.count * between**2))

    def joined(self, later: "PartialMoments") -> "PartialMoments":
        """Join two sets."""
        first = select(self.count > 0, self, later._replace(count=self.count, scatter=self.scatter))
        count = first.count + later.count
        share = later.count / jnp.maximum(count, 1)
        step = jnp.where(share > 0, first.centred(later.anchor) + later.offset, 0)
        scatter = first.scatter + later.scatter + first.count * share * step**2
        return PartialMoments(count, first.anchor, first.offset + share * step, scatter)

    def accumulated(
        self, axis: int, restarts: Bool[Array, "..."] | bool = False
    ) -> "PartialMoments":
        """At each index of `axis`, the sets up to it, since the last of `restarts`."""

        def join(
            earlier: tuple[PartialMoments, Array], later: tuple[PartialMoments, Array]
        ) -> tuple[PartialMoments, Array]:
            return select(later[1], later[0], earlier[0].joined(later[0])), earlier[1] | later[1]

        flags = jnp.broadcast_to(restarts, self.count.shape)
        return prefix_scan(join, (self, flags), axis)[0]


def select(condition: Array, chosen: PartialMoments, otherwise: PartialMoments) -> PartialMoments:
    """`jnp.where` of every field."""
    return jax.tree.map(partial(jnp.where, condition), chosen, otherwise)


def moments(
    x: ArrayLike,
    mask: ArrayLike | None,
    axes: int | Sequence[int],
    *,
    cumulative_axis: int | None = None,
    keepdims: bool = False,
    axis_name: AxisName | None = None,
    return_count: bool = False,
) -> tuple[Array, ...]:
    """The mean and the population variance of the valid entries, in at least float32.

    Both are 0 where no entry is valid.

    Args:
        x: Any array. Entries that are not valid may hold anything.
        mask: Nonzero on valid entries. It has the rank of `x`, and broadcasts to it.
        axes: The axes to reduce.
        cumulative_axis: Another axis, along which step t pools steps 0 to t.
        keepdims: Keep the reduced axes, with size 1.
        axis_name: A `shard_map` or `vmap` axis whose shards are pooled too.
        return_count: Return the number of valid entries as a third array.
    """
    x, valid = jnp.asarray(x), jnp.asarray(True if mask is None else mask) != 0
    checks.equal("the shape of mask and x", common_shape(mask=valid.shape, x=x.shape), x.shape)
    reduced = tuple(axis_index("axes", axis, x.ndim) for axis in np.atleast_1d(axes).tolist())
    if len(set(reduced)) < len(reduced):
        raise ValueError(f"axes ({axes}) must not name an axis twice")
    stats = PartialMoments.of(x, valid, reduced)
    if axis_name is not None:
        stats = stats.pooled(partial(jax.lax.psum, axis_name=axis_name))
    if cumulative_axis is not None:
        along = axis_index("cumulative_axis", cumulative_axis, x.ndim)
        if along in reduced:
            raise ValueError(f"cumulative_axis ({cumulative_axis}) must not be among axes ({axes})")
        stats = stats.accumulated(along)
    results = (stats.mean, stats.variance, stats.count)[: 2 + return_count]
    return results if keepdims else tuple(result.squeeze(reduced) for result in results)


def utterance_mean(x: Seq, values: Array) -> Array:
    """The mean of `values` over each utterance of `x`. It broadcasts against their frames."""
    frames = jnp.maximum(x.utterance_sum(jnp.ones(x.segments.shape, values.dtype)), 1)
    return x.utterance_sum(values) / jnp.expand_dims(frames, range(2, values.ndim))


def standardize(x: Seq, *, eps: float) -> Seq:
    """Give each utterance zero mean and unit variance over time."""
    values = upcast(x.cleaned())
    centred = values - utterance_mean(x, values)
    scaled = centred * jax.lax.rsqrt(utterance_mean(x, centred**2) + eps)
    return x.with_values(scaled.astype(x.values.dtype))
