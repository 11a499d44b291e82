"""Letting a layer that treats each frame alone take a plain array, as one step of a decoder is."""

import functools
import math
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from sonant.core import Noise, Seq

Frames = TypeVar("Frames", Seq, Array)


class _Call(Protocol):
    def __call__(self, x: Frames, noise: Noise | None = None) -> Frames: ...


def pointwise(call: Callable[[Any, Seq, Noise | None], Seq]) -> _Call:
    """The `__call__` of such a layer. An array gives an array, all of whose frames are valid.

    Its last axis has the channels, unless it holds integer ids. For noise, its first is the batch.
    """

    @functools.wraps(call)
    def on_either(self: Any, x: Any, noise: Noise | None = None) -> Any:
        if not isinstance(x, jax.Array | np.ndarray):
            return call(self, x, noise)
        channels = () if jnp.issubdtype(x.dtype, jnp.integer) else x.shape[-1:]
        frames = x.shape[: x.ndim - len(channels)]
        rows = x.reshape(math.prod(frames[:1]), math.prod(frames[1:]), *channels)
        values = call(self, Seq.from_lengths(rows), noise).values
        return values.reshape((*frames, *values.shape[2:]))

    return on_either  # type: ignore[return-value]
