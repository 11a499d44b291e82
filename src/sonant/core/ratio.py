"""Means that are not divided yet, so that the parts of a batch add up to the whole exactly."""

import numbers
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike


class _Fraction(NamedTuple):
    total: Array
    weight: Array


class Ratio(_Fraction):
    """A total and its weight.

    `a + b` pools two parts of one mean. `0.3 * a + 0.7 * b` is a `WeightedSum` of two means.
    `a + b + 0.1 * c` could mean either for `a + b`, so it raises `TypeError`.
    """

    # Not a field, so that a pooled ratio is the same pytree as any other.
    _is_pooled = False

    def mean(self) -> Array:
        """`total / weight`, or 0 with a gradient of 0 where the weight is 0."""
        empty = self.weight == 0
        return jnp.where(empty, 0, self.total) / jnp.where(empty, 1, self.weight)

    def __add__(self, other: Any) -> Any:
        if isinstance(other, Ratio):
            pooled = Ratio(self.total + other.total, self.weight + other.weight)
            pooled._is_pooled = True
            return pooled
        if isinstance(other, WeightedSum):
            _refuse_pooled(self)
        return self if _starts_a_sum(other) else WeightedSum((self,)) + other

    def __mul__(self, factor: ArrayLike) -> "WeightedSum":  # type: ignore[override]
        return WeightedSum((self,)) * factor

    def __radd__(self, other: Any) -> Any:
        return self + other

    def __rmul__(self, factor: ArrayLike) -> "WeightedSum":  # type: ignore[override]
        return self * factor


class WeightedSum(NamedTuple):
    """A sum of means that each keep their own denominator. A term's factor is in its total."""

    terms: tuple[Ratio, ...]

    def mean(self) -> Array:
        return sum((term.mean() for term in self.terms[1:]), self.terms[0].mean())

    def __add__(self, other: Any) -> "WeightedSum":
        if isinstance(other, Ratio | WeightedSum):
            _refuse_pooled(other)
            return WeightedSum(self.terms + getattr(other, "terms", (other,)))
        if _starts_a_sum(other):
            return self
        raise TypeError(
            f"only a Ratio can be added to a Ratio, not {type(other).__name__}. A loss gives one "
            "from .ratio(...), and Ratio(total, count) makes one"
        )

    def __mul__(self, factor: ArrayLike) -> "WeightedSum":  # type: ignore[override]
        if not isinstance(factor, numbers.Real | jax.Array | np.ndarray) or np.ndim(factor):
            raise TypeError(f"the factor of a Ratio must be a scalar, not {factor!r}")
        return WeightedSum(tuple(Ratio(total * factor, weight) for total, weight in self.terms))

    def __radd__(self, other: Any) -> Any:
        return self + other

    def __rmul__(self, factor: ArrayLike) -> "WeightedSum":  # type: ignore[override]
        return self * factor


# Or a NumPy factor would take them for sequences.
Ratio.__array_ufunc__ = WeightedSum.__array_ufunc__ = None  # type: ignore[attr-defined]


def _refuse_pooled(term: Ratio | WeightedSum) -> None:
    """Or `a + b + 0.1 * c` would silently differ from `0.1 * c + a + b`."""
    if isinstance(term, Ratio) and term._is_pooled:
        raise TypeError(
            "a + b pools two Ratios into one mean, which is ambiguous in a weighted sum. Write "
            "1 * a + 1 * b + 0.1 * c to add their means, or 1 * (a + b) + 0.1 * c to pool them"
        )


def _starts_a_sum(value: object) -> bool:
    """Python's `sum` starts from 0."""
    return type(value) is int and value == 0
