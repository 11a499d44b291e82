"""Streaming a layer that looks a bounded way back, with no second implementation of it.

The state is the layer's latest inputs. A step puts them before the new chunk, makes the offline
call, and drops the outputs that an earlier step has given.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from sonant import checks
from sonant.core import Noise, Seq
from sonant.core.noise import is_training
from sonant.nn.window import Window


class LeftContext(NamedTuple):
    """The latest frames of each stream. Those from before its start are not `valid`."""

    values: Float[Array, "batch frames ..."]
    valid: Bool[Array, "batch frames"]

    @classmethod
    def empty(cls, batch_size: int, window: Window, *frame: int) -> "LeftContext":
        """Room for what a causal window sees before a chunk, in whole strides."""
        if not window.is_causal:
            raise ValueError(f"a layer streams only with a causal window, and not {window}")
        shape = batch_size, -(-window.padding[0] // window.stride) * window.stride
        return cls(jnp.zeros((*shape, *frame), jnp.float32), jnp.zeros(shape, bool))

    def step(
        self,
        layer: Callable[[Seq, Noise | None], Seq],
        x: Seq,
        noise: Noise | None,
        stride: int = 1,
    ) -> tuple[Seq, "LeftContext"]:
        """The outputs for the chunk `x`, whose valid frames come first, and the next state."""
        checks.instance("x", x, Seq)
        if x.packed:
            raise ValueError("a chunk must have one stream in each row, and cannot be packed")
        (rows, _, *frame), kept = x.values.shape, self.valid.shape[1]
        checks.equal("the shape of state", self.values.shape, (rows, kept, *frame))
        values = jnp.concatenate([self.values.astype(x.values.dtype), x.cleaned()], axis=1)
        valid = jnp.concatenate([self.valid, x.mask], axis=1)
        if is_training(noise) and noise.frames_before is not None:
            noise = noise.after(noise.frames_before - self.valid.sum(axis=1))
        y = layer(Seq.from_mask(values, valid), noise)
        latest = jax.vmap(lambda row, start: jax.lax.dynamic_slice_in_dim(row, start, kept))
        state = LeftContext(
            latest(values, x.lengths).astype(self.values.dtype), latest(valid, x.lengths)
        )
        return jax.tree.map(lambda each: each[:, kept // stride :], y), state


class WindowedLayer(eqx.Module):
    """A layer that sees only its `window`, and so streams if that is causal."""

    @property
    def streams(self: Any) -> bool:
        """Whether `init_state` and `step` can be used."""
        return self.window.is_causal

    def step(
        self: Any, x: Seq, state: LeftContext, noise: Noise | None = None
    ) -> tuple[Seq, LeftContext]:
        """Continue each row's stream with the frames of `x`, which are whole strides."""
        return state.step(self, x, noise, self.window.stride)


def advance(layer: Any, x: Seq, state: Any, noise: Noise | None = None) -> tuple[Seq, Any]:
    """A step or, with no state, the offline call. A layer of layers then needs one forward pass."""
    return (layer(x, noise), None) if state is None else layer.step(x, state, noise)
