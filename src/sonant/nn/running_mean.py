"""Taking the level of a recording, and the colour of its microphone, out of a stream."""

import math
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from sonant import checks
from sonant.core import Noise, Seq
from sonant.core.arrays import prefixes, widened
from sonant.nn.linear import check_width


class FadedSums(NamedTuple):
    """Sums over a stream, in which older frames have faded."""

    total: Float[Array, "batch 1 size"]
    weight: Float[Array, "batch 1 1"]


class RunningMeanNorm(eqx.Module):
    """Subtract from each frame the mean of those up to it, in which older ones fade.

    Attributes:
        size: The number of channels.
        memory: The number of frames over which a frame's weight falls to 1 / e.
        silence: A frame with no value above this is digital silence. It leaves the mean as it is,
            and gives zeros if nothing has been heard.
        emphasis: A frame weighs `exp(emphasis * its mean)`. Of log-mels, loud ones then count for
            more, so that a long quiet does not drag the mean down.
    """

    size: int = eqx.field(static=True)
    memory: float = eqx.field(static=True)
    silence: float = eqx.field(static=True, default=-math.inf)
    emphasis: float = eqx.field(static=True, default=0.0)

    def __check_init__(self) -> None:
        checks.count("size", self.size)
        checks.greater("memory", self.memory, 0)

    def __call__(self, x: Seq, noise: Noise | None = None) -> Seq:
        check_width(x, self.size, rank=3)
        return self.step(x, self.init_state(len(x.segments)))[0]

    def init_state(self, batch_size: int) -> FadedSums:
        """The state of streams that have heard nothing."""
        return FadedSums(*(jnp.zeros((batch_size, 1, n), jnp.float32) for n in (self.size, 1)))

    def step(self, x: Seq, state: FadedSums, noise: Noise | None = None) -> tuple[Seq, FadedSums]:
        """Continue each row's stream with the valid frames of `x`."""
        check_width(x, self.size, rank=3)
        checks.equal("the shape of state", state.total.shape, (len(x.segments), 1, self.size))
        values = widened(x.cleaned())
        counts = x.mask[..., None] & ~(values <= self.silence).all(-1, keepdims=True)
        fading = jnp.where(counts, math.exp(-1 / self.memory), 1).astype(values.dtype)
        fading = jnp.where(x.restarts[..., None], 0, fading)
        weights = jnp.where(counts, jnp.exp(self.emphasis * values.mean(-1, keepdims=True)), 0)
        terms = FadedSums(weights * jnp.where(counts, values, 0), weights)
        sums = jax.tree.map(lambda *parts: jnp.concatenate(parts, axis=1), state, terms)
        fading = jnp.pad(fading, ((0, 0), (1, 0), (0, 0)))
        _, sums = prefixes(_joined, (fading, sums), axis=1)
        total, weight = (each[:, 1:] for each in sums)
        centred = jnp.where(weight > 0, values - total / jnp.where(weight > 0, weight, 1), 0)
        last = jax.tree.map(lambda new, old: new[:, -1:].astype(old.dtype), sums, state)
        return x.with_values(centred.astype(x.values.dtype)), last


def _joined(
    earlier: tuple[Array, FadedSums], later: tuple[Array, FadedSums]
) -> tuple[Array, FadedSums]:
    def add(old: Array, new: Array) -> Array:  # By selection, so that no NaN passes a restart.
        return jnp.where(later[0] > 0, later[0] * old, 0) + new

    return earlier[0] * later[0], jax.tree.map(add, earlier[1], later[1])
