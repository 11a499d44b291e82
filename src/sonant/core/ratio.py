"""A mean that is not divided yet."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array


class Ratio(NamedTuple):
    """A total and its weight. Those of the parts of a batch add up to those of the whole."""

    total: Array
    weight: Array

    def mean(self) -> Array:
        """`total / weight`, or 0 with a gradient of 0 where the weight is 0."""
        empty = self.weight == 0
        return jnp.where(empty, 0, self.total) / jnp.where(empty, 1, self.weight)
