"""Layer normalisation."""

from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from sonant import checks
from sonant.core import Noise, Seq
from sonant.core.arrays import widened
from sonant.kernels.layer_norm import NativeScale
from sonant.kernels.targets import trains_natively
from sonant.nn.linear import add_bias, along_channels, check_width


class LayerNorm(eqx.Module):
    """Normalise each frame over its last axis (Ba et al., 2016)."""

    scale: Float[Array, " size"] | NativeScale
    bias: Float[Array, " size"]
    eps: float = eqx.field(static=True)

    def __init__(self, size: int, *, eps: float = 1e-5) -> None:
        checks.count("size", size)
        checks.greater("eps", eps, 0)
        self.scale = jnp.ones(size, jnp.float32)
        self.bias = jnp.zeros(size, jnp.float32)
        self.eps = eps

    def __call__(self, x: Seq, noise: Noise | None = None) -> Seq:
        check_width(x, self.bias.size)
        if isinstance(self.scale, NativeScale) or trains_natively(x.values):
            return self._native(x)
        values = widened(x.cleaned())
        centred = values - values.mean(-1, keepdims=True)
        normal = centred * jax.lax.rsqrt((centred**2).mean(-1, keepdims=True) + self.eps)
        scaled = add_bias(normal * along_channels(self.scale, normal), self.bias)
        return x.with_values(scaled.astype(x.values.dtype))

    def of_sum(self, x: Seq, update: Seq) -> Seq:
        """`self(x + update)`, in one pass over the frames where a kernel can do both."""
        is_native = isinstance(self.scale, NativeScale) or trains_natively(x.values)
        if is_native and update.values.shape == x.values.shape:
            return self._native(x, update)
        return self(x + update)

    def prepared(self, precision: str = "float32") -> Self:
        """This layer on the native kernel, for inference on a CPU. It is always in float32."""
        if isinstance(self.scale, NativeScale):
            return self
        return eqx.tree_at(lambda layer: layer.scale, self, NativeScale(self.scale))

    def _native(self, x: Seq, *others: Seq) -> Seq:
        scale = self.scale if isinstance(self.scale, NativeScale) else NativeScale(self.scale)
        terms = [each.values for each in (x, *others)]
        return Seq(scale.normalize(terms, x.segments, self.bias, self.eps), x.segments, x.packed)
