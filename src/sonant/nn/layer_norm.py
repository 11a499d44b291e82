"""Layer normalisation."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from sonant import checks
from sonant.core import Noise, Seq
from sonant.core.arrays import widened
from sonant.nn.linear import add_bias, along_channels, check_width


class LayerNorm(eqx.Module):
    """Normalise each frame over its last axis (Ba et al., 2016)."""

    scale: Float[Array, " size"]
    bias: Float[Array, " size"]
    eps: float = eqx.field(static=True)

    def __init__(self, size: int, *, eps: float = 1e-5) -> None:
        checks.count("size", size)
        checks.greater("eps", eps, 0)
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
