"""Convolutions along time."""

import functools
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from sonant import checks
from sonant.core import Noise, Seq
from sonant.core.arrays import varying_like
from sonant.kernels.inference import Panels
from sonant.nn.linear import add_bias, along_channels, check_width, fan_in_uniform
from sonant.nn.window import Window


class Conv(eqx.Module):
    """A 1-D convolution of `[batch, time, in_size]` frames: dense, grouped or depthwise."""

    weight: Float[Array, "window in_size_per_group out_size"] | Panels
    bias: Float[Array, " out_size"] | None
    window: Window = eqx.field(static=True)
    groups: int = eqx.field(static=True)

    def __init__(
        self,
        in_size: int,
        out_size: int,
        window: Window,
        *,
        groups: int = 1,
        use_bias: bool = True,
        key: PRNGKeyArray,
    ) -> None:
        for name, size in (("in_size", in_size), ("out_size", out_size)):
            checks.count(name, size)
            checks.divides("groups", groups, size, other_name=name)
        checks.instance("window", window, Window)
        shape = (window.size, in_size // groups, out_size)
        self.weight = fan_in_uniform(key, shape, shape[0] * shape[1])
        self.bias = jnp.zeros(out_size, jnp.float32) if use_bias else None
        self.window = window
        self.groups = groups

    def __call__(self, x: Seq, noise: Noise | None = None) -> Seq:
        size, group_size, out_size = self.weight.shape
        check_width(x, group_size * self.groups, rank=3)
        if isinstance(self.weight, Panels):
            padded, valid = self.window.padded(x), self.window.segments(x)
            values = self.weight.product(padded, valid, self.window.stride)
            return self.window.output(x, add_bias(values, self.bias))
        weight = self.weight.astype(x.values.dtype)
        if self.groups == 1:
            windows = self.window.unfold(x)
            product = windows.reshape(-1, size * group_size) @ weight.reshape(-1, out_size)
            values = product.reshape(*windows.shape[:2], out_size)
        elif self.groups == out_size and group_size == 1 and self.window.stride == 1:
            padded = self.window.padded(x)
            values = _depthwise(padded, varying_like(weight[:, 0], padded))
        else:
            values = jax.lax.conv_general_dilated(
                self.window.padded(x),
                weight,
                (self.window.stride,),
                "VALID",
                dimension_numbers=("NWC", "WIO", "NWC"),
                feature_group_count=self.groups,
            )
        return self.window.output(x, add_bias(values, self.bias))

    def prepared(self) -> Self:
        """This layer on the native product, for inference on a CPU."""
        if self.weight.shape[-2] == 1:  # Too little work for each value to gain anything.
            return self
        panels = Panels.of(self.weight, rank=3, groups=self.groups)
        return eqx.tree_at(lambda conv: conv.weight, self, panels)


def _shifted_products(values: Array, weight: Array) -> Array:
    count = max(0, values.shape[1] - len(weight) + 1)
    products = (
        values[:, tap : tap + count] * along_channels(weight[tap], values)
        for tap in range(len(weight))
    )
    return functools.reduce(jnp.add, products)


# On a CPU, XLA's own depthwise convolution and its gradient are several times slower than these.
_depthwise = jax.custom_vjp(_shifted_products)


def _depthwise_forward(values: Array, weight: Array) -> tuple[Array, tuple[Array, Array]]:
    return _shifted_products(values, weight), (values, weight)


def _depthwise_backward(saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    values, weight = saved
    size, count = len(weight), cotangent.shape[1]
    padded = jnp.pad(cotangent, ((0, 0), (size - 1, values.shape[1] - count), (0, 0)))
    weight_grad = [(values[:, tap : tap + count] * cotangent).sum((0, 1)) for tap in range(size)]
    return _shifted_products(padded, weight[::-1]), jnp.stack(weight_grad)


_depthwise.defvjp(_depthwise_forward, _depthwise_backward)
