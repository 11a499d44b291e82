"""Calls the C++ depthwise convolutions from JAX: on a CPU, in float32."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Float32, Int

from sonant.kernels.ffi import call


def gated_conv(
    values: Float[Array, "batch time 2*size"],
    segments: Int[Array, "batch time"],
    weight: Float32[Array, "taps size"],
    *,
    taps_before: int,
    gain: Float32[Array, " size"],
    shift: Float32[Array, " size"],
    instruction_set: str = "",
) -> Float32[Array, "batch time size"]:
    """silu(depthwise(glu(values)) * gain + shift), for a `size` of whole panels.

    Padding is not read, and gives zeros. Only `values` has a derivative, in reverse mode.
    """
    fixed = segments.astype(jnp.int32), weight, gain, shift
    return _gated_conv(values.astype(jnp.float32), fixed, taps_before, instruction_set)


def _call_gated(
    values: Array, fixed: tuple, taps_before: int, instruction_set: str, *cotangent: Array
) -> Array:
    shape = values.shape if cotangent else (*values.shape[:2], values.shape[2] // 2)
    options = {"taps_before": np.int64(taps_before), "instruction_set": instruction_set}
    return call("sonant_gated_conv", [shape], values, *fixed, *cotangent, **options)[0]


@partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def _gated_conv(values: Array, fixed: tuple, taps_before: int, instruction_set: str) -> Array:
    return _call_gated(values, fixed, taps_before, instruction_set)


def _gated_backward(
    taps_before: int, instruction_set: str, saved: tuple[Array, tuple], cotangent: Array
) -> tuple[Array, Any]:
    return _call_gated(*saved, taps_before, instruction_set, cotangent), None


_gated_conv.defvjp(lambda *arguments: (_call_gated(*arguments), arguments[:2]), _gated_backward)


def strided_conv(
    values: Float[Array, "batch time bands channels"],
    segments: Int[Array, "batch time"],
    *filters: Float32[Array, "10 size"],
    instruction_set: str = "",
) -> Float32[Array, "batch shorter fewer size"]:
    """A depthwise 3 x 3 convolution of stride 2, whose filter is its nine taps and its bias.

    With two filters, the input has one channel, and there is a ReLU between them. `size` is whole
    panels. Padding is not read, and gives zeros. There is no derivative.
    """
    (rows, time, bands, _), stride = values.shape, 2 ** len(filters)
    shape = rows, -(-time // stride), -(-bands // stride), filters[0].shape[1]
    arrays = values.astype(jnp.float32), segments.astype(jnp.int32), *reversed(filters)
    return call("sonant_strided_conv", [shape], *arrays, instruction_set=instruction_set)[0]
