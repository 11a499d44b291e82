"""Layers that treat each frame alone."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from sonant import checks
from sonant.core import Noise, Seq
from sonant.kernels.activation import activated_sum
from sonant.kernels.dense import dense, suits_dense
from sonant.kernels.matmul import (
    PANEL_WIDTH,
    FrozenWeights,
    NativeActivation,
    PackedWeights,
    Precision,
)
from sonant.nn.dropout import Dropout
from sonant.nn.pointwise import pointwise

Activation = Callable[[Array], Array]

_MIN_QUANTIZED_WEIGHTS = 50_000


def gelu(x: Array) -> Array:
    """The exact GELU, which pretrained models were trained with. JAX's default is approximate."""
    return 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5))


# Those that the native matmul applies, by its names for them.
NATIVE_ACTIVATIONS: dict[Activation | None, NativeActivation] = {
    gelu: "gelu",
    jax.nn.relu: "relu",
    jax.nn.silu: "silu",
}


def fan_in_uniform(key: PRNGKeyArray, shape: tuple[int, ...], fan_in: int) -> Array:
    """Initial weights, uniform within 1 / sqrt(fan_in)."""
    return jax.random.uniform(key, shape, jnp.float32, -1, 1) * fan_in**-0.5


def check_width(x: Seq, size: int, rank: int | None = None) -> None:
    """Refuse anything but a `Seq` of float frames as wide as the layer was built for."""
    checks.instance("x", x, Seq, description=f"x, of type {type(x).__name__},")
    shape = x.values.shape
    if len(shape) < 3 or shape[-1] != size or rank not in (None, len(shape)):
        wanted = f"[batch, time, {'' if rank else '..., '}{size}]"
        raise ValueError(f"x must be {wanted}, got shape {shape}")
    if not jnp.issubdtype(x.values.dtype, jnp.floating):
        raise ValueError(f"x must be floating point, not {x.values.dtype}")


def add_bias(values: Array, bias: Array | None) -> Array:
    """Add a vector along the last axis, keeping the dtype of `values`."""
    return values if bias is None else values + along_channels(bias, values)


def along_channels(vector: Array, values: Array) -> Array:
    """A per-channel parameter in the rank and dtype of `values`."""
    return jnp.expand_dims(vector.astype(values.dtype), range(values.ndim - 1))


def precision_for_size(precision: Precision, shape: tuple[int, ...]) -> Precision:
    """A small layer, such as a head, stays in float32: quantising it would save nothing."""
    return precision if math.prod(shape) >= _MIN_QUANTIZED_WEIGHTS else "float32"


def project(
    x: Seq,
    weight: Array | PackedWeights | FrozenWeights,
    bias: Array | None = None,
    activation: Activation | None = None,
) -> Seq:
    """`activation(x @ weight + bias)` on the last axis, by the kernel that suits the weight."""
    in_size, out_size = weight.shape
    check_width(x, in_size)
    shape = (*x.values.shape[:-1], out_size)
    # One matrix of frames, so that the matmul and both its gradients are plain 2-D ones.
    frames, fused = x.values.reshape(-1, in_size), ""
    valid = jnp.repeat(x.segments, math.prod(x.values.shape[2:-1]))
    if isinstance(weight, PackedWeights):
        fused = NATIVE_ACTIVATIONS.get(activation, "")
        values = weight.matmul(frames[None], valid[None], bias=bias, activation=fused)
    elif isinstance(weight, FrozenWeights):
        y = Seq(weight.matmul(frames, valid, bias).reshape(shape), x.segments, x.packed)
        return activate_natively([y], activation)
    elif suits_dense(frames, in_size, out_size):
        values = dense(frames, weight, bias, valid)
    else:
        product = x.cleaned().reshape(frames.shape) @ weight.astype(frames.dtype)
        values = x.with_values(add_bias(product, bias).reshape(shape)).values
    y = Seq(values.reshape(shape), x.segments, x.packed)
    return y if fused or activation is None else y.map(activation)


def activate_natively(terms: Sequence[Seq], activation: Activation | None) -> Seq:
    """The activation of the sum of float32 outputs that are zero on padding."""
    x, values = terms[0], [each.values for each in terms]
    if activation in (gelu, jax.nn.silu) and x.values.shape[-1] % PANEL_WIDTH == 0:
        return Seq(activated_sum(values, NATIVE_ACTIVATIONS[activation]), x.segments, x.packed)
    y = Seq(functools.reduce(jnp.add, values), x.segments, x.packed)
    return y if activation is None else y.map(activation)


class Linear(eqx.Module):
    """`x @ weight + bias` on the last axis."""

    weight: Float[Array, "in_size out_size"] | PackedWeights | FrozenWeights
    bias: Float[Array, " out_size"] | None

    def __init__(
        self, in_size: int, out_size: int, *, use_bias: bool = True, key: PRNGKeyArray
    ) -> None:
        checks.count("in_size", in_size)
        checks.count("out_size", out_size)
        self.weight = fan_in_uniform(key, (in_size, out_size), in_size)
        self.bias = jnp.zeros(out_size, jnp.float32) if use_bias else None

    @pointwise
    def __call__(self, x: Seq, noise: Noise | None = None) -> Seq:
        return self.activated(x, None)

    def activated(self, x: Seq, activation: Activation | None) -> Seq:
        """`self(x).map(activation)`, in one pass over the frames where a kernel can do both."""
        return project(x, self.weight, self.bias, activation)

    def for_inference(self, precision: Precision = "float32") -> Self:
        """This layer on the native matmul, for inference on a CPU."""
        precision = precision_for_size(precision, self.weight.shape[-2:])
        weight = self.weight.forward if isinstance(self.weight, FrozenWeights) else self.weight
        packed = PackedWeights.pack(weight, rank=2, precision=precision)
        return eqx.tree_at(lambda layer: layer.weight, self, packed)


class FeedForward(eqx.Module):
    """Two linear layers around an activation, with dropout on the hidden one."""

    expand: Linear
    dropout: Dropout
    contract: Linear
    activation: Activation = eqx.field(static=True)

    def __init__(
        self,
        size: int,
        hidden_size: int,
        *,
        activation: Activation = gelu,
        dropout: float = 0.0,
        use_bias: bool = True,
        key: PRNGKeyArray,
    ) -> None:
        checks.count("size", size)
        checks.count("hidden_size", hidden_size)
        checks.between("dropout", dropout, 0, 1, open_high=True)
        checks.instance("activation", activation, Callable)  # type: ignore[arg-type]
        expand_key, contract_key = jax.random.split(key)
        self.expand = Linear(size, hidden_size, use_bias=use_bias, key=expand_key)
        self.dropout = Dropout(dropout)
        self.contract = Linear(hidden_size, size, use_bias=use_bias, key=contract_key)
        self.activation = activation

    @pointwise
    def __call__(self, x: Seq, noise: Noise | None = None) -> Seq:
        hidden = self.expand.activated(x, self.activation)
        drops = noise is not None and self.dropout.rate
        return self.contract(self.dropout(hidden, noise) if drops else hidden)
