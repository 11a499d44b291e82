"""Many layers of one shape, compiled once."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from sonant import checks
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
        checks.count("count", count)
        self.layers = jax.vmap(lambda part: build(key=part))(jax.random.split(key, count))
        self.count = count

    @property
    def window(self) -> Window:
        # Each layer zeroes its padding, so the gap that one needs serves them all.
        return getattr(self.layers, "window", Window(1))

    @property
    def streams(self) -> bool:
        """Whether `init_state` and `step` can be used, as they can if its layers stream."""
        return streams(self.layers)

    def __call__(self, x: Seq, noise: Noise | None = None) -> Seq:
        return self._scan(lambda layer, x, _, noise: (layer(x, noise), None), x, None, noise)[0]

    def init_state(self, batch_size: int) -> Any:
        """The states of the layers, stacked on a first axis."""
        if not self.streams:
            raise ValueError("a Stack streams only if build makes layers that do")
        return jax.vmap(lambda layer: layer.init_state(batch_size), axis_size=self.count)(
            self.layers
        )

    def step(self, x: Seq, state: Any, noise: Noise | None = None) -> tuple[Seq, Any]:
        """Continue each row's stream with the valid frames of `x`."""
        return self._scan(lambda layer, *rest: layer.step(*rest), x, state, noise)

    def _scan(
        self, run: Callable[..., tuple[Seq, Any]], x: Seq, state: Any, noise: Noise | None
    ) -> tuple[Seq, Any]:
        checks.instance("x", x, Seq)
        panels, sliced = eqx.partition(self.layers, _is_panels, is_leaf=_is_panels)

        def apply(values: Array, item: tuple[Any, Any, Array]) -> tuple[Array, Any]:
            rest, state, index = item
            chosen = jax.tree.map(lambda each: each.at(index), panels, is_leaf=_is_panels)
            layer = eqx.combine(rest, chosen, is_leaf=_is_panels)
            y, state = run(layer, Seq(values, x.segments, x.packed), state, Noise.at(noise, index))
            checks.equal("the shape of a stacked layer's output", y.values.shape, values.shape)
            return y.values, state

        values, state = jax.lax.scan(apply, x.values, (sliced, state, jnp.arange(self.count)))
        return Seq(values, x.segments, x.packed), state


def streams(layer: Any) -> bool:
    """Whether a layer has `init_state` and `step`, and does not say that it cannot use them."""
    return getattr(layer, "streams", hasattr(layer, "init_state") and hasattr(layer, "step"))


def _is_panels(node: Any) -> bool:
    return isinstance(node, Panels)
