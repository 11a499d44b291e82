"""Dropout, keyed by utterance and position."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array

from sonant import checks
from sonant.core import Noise, Seq
from sonant.core.noise import is_training
from sonant.nn.pointwise import pointwise


class Dropout(eqx.Module):
    """In training, zero each value with probability `rate`, and scale up the rest."""

    rate: float = eqx.field(static=True)

    def __check_init__(self) -> None:
        checks.between("rate", self.rate, 0, 1, open_high=True)

    @pointwise
    def __call__(self, x: Seq, noise: Noise | None = None) -> Seq:
        checks.instance("x", x, Seq)
        if not is_training(noise) or self.rate == 0:
            return x.with_values(x.values)
        x = noise.flag_missing_ids(x)
        return x.with_values(self.drop(x.values, noise.per_frame(x, *x.values.shape[2:])))

    def drop(self, values: Array, draws: Array) -> Array:
        """Apply dropout with the given uniform draws."""
        return jnp.where(draws < self.rate, 0, values * (1 / (1 - self.rate)))
