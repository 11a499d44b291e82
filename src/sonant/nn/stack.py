"""Many layers of one shape, compiled once."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from sonant.core import Noise, Seq
from sonant.kernels.inference import Panels
from sonant.nn.window import Window


class Stack(eqx.Module):
    """`count` layers that keep the shape of their input, applied one after another.

    Their weights are stacked on a first axis and scanned, so XLA compiles one layer, however many
    there are. `build(key=...)` makes one.
    """

    layers: Any
    count: int = eqx.field(static=True)

    def __init__(self, build: Callable[..., Any], count: int, *, key: PRNGKeyArray) -> None:
        if count < 1:
            raise ValueError(f"count must be at least 1, got {count}")
        self.layers = jax.vmap(lambda part: build(key=part))(jax.random.split(key, count))
        self.count = count

    @property
    def window(self) -> Window:
        # Each layer zeroes its padding, so the gap that one needs serves them all.
        return getattr(self.layers, "window", Window(1))

    def __call__(self, x: Seq, noise: Noise | None = None) -> Seq:
        panels, sliced = eqx.partition(self.layers, _is_panels, is_leaf=_is_panels)

        def apply(values: Array, item: tuple[Any, Array]) -> tuple[Array, None]:
            rest, index = item
            chosen = jax.tree.map(lambda each: each.at(index), panels, is_leaf=_is_panels)
            layer = eqx.combine(rest, chosen, is_leaf=_is_panels)
            return layer(Seq(values, x.segments, x.packed), Noise.at(noise, index)).values, None

        values, _ = jax.lax.scan(apply, x.values, (sliced, jnp.arange(self.count)))
        return Seq(values, x.segments, x.packed)


def _is_panels(node: Any) -> bool:
    return isinstance(node, Panels)
