"""The sizes that a model's config may ask for. They lie far above any published model."""

import math
from collections.abc import Callable
from typing import Annotated, TypeVar

import jax
from msgspec import Meta

Count = Annotated[int, Meta(ge=1, le=512)]
Width = Annotated[int, Meta(ge=1, le=32_768)]
Rate = Annotated[float, Meta(ge=0, lt=1)]
Durations = Annotated[tuple[Annotated[int, Meta(ge=0, le=64)], ...], Meta(max_length=64)]
SampleRate = Annotated[int, Meta(ge=4_000, le=96_000)]

MAX_WEIGHTS = 10_000_000_000  # XLS-R 2B has 2.2 billion.

_Model = TypeVar("_Model")


def within_limit(model: _Model) -> _Model:
    """A model that is being traced. Sizes that are each in range may multiply to terabytes."""
    count = sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(model))
    if count > MAX_WEIGHTS:
        raise ValueError(
            f"it has {count:,} weights, and the limit is {MAX_WEIGHTS:,}. Lower its sizes"
        )
    return model


def weight_shapes(build: Callable[..., _Model]) -> _Model:
    """What `build(key=...)` would make, with a shape for each weight. Nothing is allocated."""
    return within_limit(jax.eval_shape(lambda: build(key=jax.random.key(0))))
