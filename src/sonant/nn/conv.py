"""Convolutions along time."""

import functools
import math
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from sonant import checks
from sonant.core import Noise, Seq
from sonant.core.arrays import varying_like
from sonant.kernels.dense import dense, suits_dense
from sonant.kernels.matmul import PackedWeights, Precision
from sonant.nn.linear import (
    NATIVE_ACTIVATIONS,
    Activation,
    add_bias,
    along_channels,
    check_width,
    fan_in_uniform,
    precision_for_size,
)
from sonant.nn.streaming import LeftContext, WindowedLayer
from sonant.nn.window import Window

Affine = tuple[Float[Array, "batch #time size"], Float[Array, "batch #time size"]]

_TAPS_AT_ONCE = 16


class Conv(WindowedLayer):
    """A 1-D convolution of `[batch, time, in_size]` frames: dense, grouped or depthwise."""

    weight: Float[Array, "window in_size_per_group out_size"] | PackedWeights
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
        return self.activated(x, None)

    def init_state(self, batch_size: int) -> LeftContext:
        """The state at the start of each stream."""
        return LeftContext.empty(batch_size, self.window, self.weight.shape[-2] * self.groups)

    def activated(self, x: Seq, activation: Activation | None, affine: Affine | None = None) -> Seq:
        """`self(x).map(activation)`, in one pass over the frames where a kernel can do both.

        `affine` is a gain and a shift that broadcast against the output, before the activation.
        """
        check_width(x, self.weight.shape[1] * self.groups, rank=3)
        if isinstance(self.weight, PackedWeights):
            if affine is None or affine[0].shape[1] == 1:
                return self._packed_conv(self.weight, x, activation, affine)
            y = self._packed_conv(self.weight, x, None, None)
        else:
            y = self._trainable_conv(x)
        if affine is not None:
            gain, shift = affine
            y = y.with_values((y.values * gain + shift).astype(y.values.dtype))
        return y if activation is None else y.map(activation)

    def matrix(self) -> Float[Array, "window_times_in_size out_size"]:
        """What a dense convolution multiplies each window by."""
        if isinstance(self.weight, PackedWeights):
            depth = math.prod(self.weight.shape[:2])
            return self.weight.matmul(jnp.eye(depth)[None], jnp.ones((1, depth), jnp.int32))[0]
        return jax.lax.collapse(self.weight, 0, 2)

    def for_inference(self, precision: Precision = "float32") -> Self:
        """This layer on the native matmul, for inference on a CPU."""
        if self.groups > 1 and self.weight.shape[-2] == 1:  # Too little work for each value.
            return self
        precision = precision_for_size(precision, self.weight.shape[-3:])
        packed = PackedWeights.pack(self.weight, rank=3, groups=self.groups, precision=precision)
        return eqx.tree_at(lambda conv: conv.weight, self, packed)

    def _packed_conv(
        self, weight: PackedWeights, x: Seq, activation: Activation | None, affine: Affine | None
    ) -> Seq:
        window, gain, bias = self.window, None, self.bias
        fused = NATIVE_ACTIVATIONS.get(activation, "")
        if affine is not None:
            gain, shift = (part[:, 0] for part in affine)
            bias = shift if bias is None else shift + gain * bias[None]
        # The kernel reads only windows that lie inside an utterance, or reach into its zeros.
        frames, valid = window.padded(x) if window.gap else x.values, window.segments(x)
        values = weight.matmul(frames, valid, window.stride, gain=gain, bias=bias, activation=fused)
        y = Seq(values, valid, x.packed)
        return y if fused or activation is None else y.map(activation)

    def _trainable_conv(self, x: Seq) -> Seq:
        assert not isinstance(self.weight, PackedWeights)
        window, groups, weight = self.window, self.groups, self.weight.astype(x.values.dtype)
        size, group_size, out_size = weight.shape
        if window.stride == 1 and suits_dense(x.values, group_size, out_size // groups):
            values = _native_conv(window.padded(x), window.segments(x), weight, groups)
        elif groups == 1 and suits_dense(x.values, group_size, out_size):
            values = _native_strided(window.padded(x), window.segments(x), weight, window.stride)
        elif groups == 1:
            windows = window.unfold(x)
            product = windows.reshape(-1, size * group_size) @ weight.reshape(-1, out_size)
            values = product.reshape(*windows.shape[:2], out_size)
        elif window.stride == 1 and groups == out_size and group_size == 1:
            padded = window.padded(x)
            values = _depthwise(padded, varying_like(weight[:, 0], padded))
        elif window.stride == 1 and size % _TAPS_AT_ONCE == 0 and jax.default_backend() == "cpu":
            values = _grouped(window.padded(x), weight, groups)
        else:
            values = jax.lax.conv_general_dilated(
                window.padded(x),
                weight,
                (window.stride,),
                "VALID",
                dimension_numbers=("NWC", "WIO", "NWC"),
                feature_group_count=groups,
            )
        return window.output(x, add_bias(values, self.bias))


def _native_conv(values: Array, valid: Array, weight: Array, groups: int) -> Array:
    """A convolution on the training kernel. Rows lie end to end, and no valid window spans two."""
    (rows, time, _), (size, group_size, out_size) = values.shape, weight.shape
    frames = jnp.pad(values.reshape(-1, groups, group_size), [(0, size - 1), (0, 0), (0, 0)])
    starts = jnp.pad(valid, [(0, 0), (0, time - valid.shape[1])]).ravel()
    by_group = jax.vmap(lambda x, matrix: dense(x, matrix, None, starts), 1, 1)
    outputs = by_group(frames, weight.reshape(size * group_size, groups, -1))
    return outputs.reshape(rows, time, out_size)[:, : valid.shape[1]]


def _native_strided(values: Array, valid: Array, weight: Array, stride: int) -> Array:
    """With `stride` frames folded into one, a window starts at each, and nothing is unfolded."""
    (rows, time, in_size), (size, _, out_size) = values.shape, weight.shape
    folded = -(-time // stride)
    frames = jnp.pad(values, [(0, 0), (0, folded * stride - time), (0, 0)])
    frames = jnp.pad(frames.reshape(-1, stride * in_size), [(0, (size - 1) // stride), (0, 0)])
    starts = jnp.pad(valid, [(0, 0), (0, folded - valid.shape[1])]).ravel()
    outputs = dense(frames, weight.reshape(-1, out_size), None, starts)
    return outputs.reshape(rows, folded, out_size)[:, : valid.shape[1]]


def _grouped(values: Array, weight: Array, groups: int) -> Array:
    """A long grouped convolution as matmuls, whose gradients are matmuls too.

    On a CPU, the gradient of XLA's own is many times slower. Unfolding whole windows would copy
    each frame once for every tap, so a matmul takes a few taps, and the results are added shifted.
    """
    (rows, time, _), (size, group_size, out_size) = values.shape, weight.shape
    starts, count = max(0, time - _TAPS_AT_ONCE + 1), max(0, time - size + 1)
    parts = size // _TAPS_AT_ONCE
    depth, width = _TAPS_AT_ONCE * group_size, out_size // groups
    by_group = jnp.moveaxis(values.reshape(rows, time, groups, group_size), 2, 0)
    taps = [by_group[:, :, tap : tap + starts] for tap in range(_TAPS_AT_ONCE)]
    windows = jnp.concatenate(taps, axis=3).reshape(groups, rows * starts, depth)
    matrices = weight.reshape(parts, depth, groups, width).transpose(2, 1, 0, 3)
    outputs = windows @ matrices.reshape(groups, depth, parts * width)
    outputs = outputs.reshape(groups, rows, starts, parts, width)
    shifted = (outputs[:, :, n * _TAPS_AT_ONCE :, n][:, :, :count] for n in range(parts))
    return jnp.moveaxis(functools.reduce(jnp.add, shifted), 0, 2).reshape(rows, count, out_size)


def _sum_of_taps(values: Array, weight: Array) -> Array:
    count = max(0, values.shape[1] - len(weight) + 1)
    outputs = (
        values[:, tap : tap + count] * along_channels(weight[tap], values)
        for tap in range(len(weight))
    )
    return functools.reduce(jnp.add, outputs)


def _depthwise_backward(saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    values, weight = saved
    size, count = len(weight), cotangent.shape[1]
    padded = jnp.pad(cotangent, ((0, 0), (size - 1, values.shape[1] - count), (0, 0)))
    weight_grad = [(values[:, tap : tap + count] * cotangent).sum((0, 1)) for tap in range(size)]
    return _sum_of_taps(padded, weight[::-1]), jnp.stack(weight_grad)


# On a CPU, XLA's own depthwise convolution and its gradient are several times slower than these.
_depthwise = jax.custom_vjp(_sum_of_taps)
_depthwise.defvjp(lambda *inputs: (_sum_of_taps(*inputs), inputs), _depthwise_backward)
