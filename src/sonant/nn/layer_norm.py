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


def utterance_moments(x: Seq, axes: tuple[int, ...] = ()) -> tuple[Array, Array]:
    """Each utterance's mean and variance, over time and over `axes`."""
    values = widened(x.cleaned())
    mean = utterance_mean(x, values, axes)
    return mean, utterance_mean(x, (values - mean) ** 2, axes)


def standardize(x: Seq, *, eps: float) -> Seq:
    """Give each utterance zero mean and unit variance over time."""
    mean, variance = utterance_moments(x)
    scaled = (x.cleaned() - mean) * jax.lax.rsqrt(variance + eps)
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
        check_width(x, self.gamma.size)
        shape, group_size = x.values.shape, self.gamma.size // self.num_groups
        groups = (math.prod(shape[2:-1]), self.num_groups, group_size)
        grouped = x.with_values(x.values.reshape(*shape[:2], *groups))
        mean, variance = (
            jnp.expand_dims(
                jnp.repeat(moment[:, :, 0, :, 0], group_size, 2), range(2, len(shape) - 1)
            )
            for moment in utterance_moments(grouped, axes=(2, 4))
        )
        return self.normalize(x, mean, variance)

    def normalize(self, x: Seq, mean: Array, variance: Array) -> Seq:
        """Apply given moments, which broadcast against the values of `x`."""
        scale = jax.lax.rsqrt(variance + self.eps) * along_channels(1 + self.gamma, variance)
        scaled = add_bias((widened(x.cleaned()) - mean) * scale, self.bias)
        return x.with_values(scaled.astype(x.values.dtype))
