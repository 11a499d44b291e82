"""Normalisation whose statistics never see padding or another utterance."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from sonant.core import Noise, Seq
from sonant.nn.linear import add_bias, along_channels, check_width


def widened(values: Array) -> Array:
    """`values` in at least float32, as statistics need."""
    return values.astype(jnp.promote_types(values.dtype, jnp.float32))


def utterance_mean(x: Seq, values: Array, axes: tuple[int, ...] = ()) -> Array:
    """The mean of `values` over each utterance of `x`, and over `axes` of its frames."""
    frames = x.utterance_sum(jnp.ones(x.segments.shape, values.dtype))
    count = jnp.maximum(frames, 1) * math.prod(values.shape[axis] for axis in axes)
    total = x.utterance_sum(values.sum(axes, keepdims=True))
    return total / jnp.expand_dims(count, range(2, values.ndim))


def standardize(x: Seq, *, axes: tuple[int, ...] = (), eps: float) -> Seq:
    """Give each utterance zero mean and unit variance, over time and over `axes`."""
    values = widened(x.cleaned())
    centred = values - utterance_mean(x, values, axes)
    scaled = centred * jax.lax.rsqrt(utterance_mean(x, centred**2, axes) + eps)
    return x.with_values(scaled.astype(x.values.dtype))


class LayerNorm(eqx.Module):
    """Normalise each frame over its last axis (Ba et al., 2016)."""

    scale: Float[Array, " size"]
    bias: Float[Array, " size"]
    eps: float = eqx.field(static=True)

    def __init__(self, size: int, *, eps: float = 1e-5) -> None:
        self.scale = jnp.ones(size, jnp.float32)
        self.bias = jnp.zeros(size, jnp.float32)
        self.eps = eps

    def __call__(self, x: Seq, noise: Noise | None = None) -> Seq:
        check_width(x, self.scale.size)
        values = widened(x.cleaned())
        centred = values - values.mean(-1, keepdims=True)
        normal = centred * jax.lax.rsqrt((centred**2).mean(-1, keepdims=True) + self.eps)
        scaled = add_bias(normal * along_channels(self.scale, normal), self.bias)
        return x.with_values(scaled.astype(x.values.dtype))


class GroupNorm(eqx.Module):
    """Normalise each utterance over time and over contiguous groups of channels (Wu and He, 2018).

    The scale is `1 + gamma`, so that weight decay pulls it towards 1.
    """

    gamma: Float[Array, " size"]
    bias: Float[Array, " size"]
    num_groups: int = eqx.field(static=True)
    eps: float = eqx.field(static=True)

    def __init__(self, size: int, *, num_groups: int = 32, eps: float = 1e-3) -> None:
        if num_groups < 1 or size % num_groups:
            raise ValueError(f"num_groups must divide size {size}, got {num_groups}")
        self.gamma = jnp.zeros(size, jnp.float32)
        self.bias = jnp.zeros(size, jnp.float32)
        self.num_groups = num_groups
        self.eps = eps

    def __call__(self, x: Seq, noise: Noise | None = None) -> Seq:
        size = self.gamma.size
        check_width(x, size)
        shape = x.values.shape
        groups = (math.prod(shape[2:-1]), self.num_groups, size // self.num_groups)
        grouped = x.with_values(widened(x.values).reshape(*shape[:2], *groups))
        normal = standardize(grouped, axes=(2, 4), eps=self.eps).values.reshape(shape)
        scaled = add_bias(normal * along_channels(1 + self.gamma, normal), self.bias)
        return x.with_values(scaled.astype(x.values.dtype))
