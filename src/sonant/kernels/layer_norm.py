"""Calls the C++ layer norm, and its gradient, from JAX: on a CPU, in float32."""

import math
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Float32, Int

from sonant.kernels.ffi import call, registered


class NativeScale(eqx.Module):
    """The scale of a layer norm that runs on the native kernel."""

    values: Float32[Array, " size"]

    def normalize(
        self,
        terms: Sequence[Float[Array, "batch time ... size"]],
        segments: Int[Array, "batch time"],
        bias: Float32[Array, " size"],
        eps: float,
        instruction_set: str = "",
    ) -> Float32[Array, "batch time ... size"]:
        """Normalise one array, or the sum of two. Padding is not read, and gives zeros.

        There is a first derivative, in reverse mode only.
        """
        shape = terms[0].shape
        valid = jnp.repeat(segments, math.prod(shape[2:-1])).astype(jnp.int32)
        frames = [term.reshape(-1, shape[-1]).astype(jnp.float32) for term in terms]
        weights = [each.astype(jnp.float32) for each in (self.values, bias)]
        return _layer_norm((valid, *weights, *frames), eps, instruction_set).reshape(shape)

    def add_and_normalize(
        self,
        values: Float[Array, "batch time size"],
        update: Float[Array, "batch time size"],
        *,
        weight: float,
        segments: Int[Array, "batch time"],
        bias: Float32[Array, " size"],
        eps: float,
        instruction_set: str = "",
    ) -> list[Float32[Array, "batch time size"]]:
        """`values + weight * update`, and that normalised. It has no derivative."""
        frames = [jax.lax.collapse(each, 0, 2).astype(jnp.float32) for each in (values, update)]
        results = jax.ffi.ffi_call(
            registered("sonant_residual_norm"),
            [jax.ShapeDtypeStruct(frames[0].shape, jnp.float32)] * 2,
            input_output_aliases={3: 0, 4: 1},  # Each frame is read before it is written.
        )(
            *(segments.ravel().astype(jnp.int32), self.values, bias, *frames),
            added_weight=np.float32(weight),
            eps=np.float32(eps),
            instruction_set=instruction_set,
        )
        return [each.reshape(values.shape) for each in results]


def _forward(arrays: tuple[Array, ...], eps: float, instruction_set: str) -> Array:
    options = {"eps": np.float32(eps), "instruction_set": instruction_set}
    return call("sonant_layer_norm", [arrays[-1].shape], *arrays, **options)[0]


def _backward(
    eps: float, instruction_set: str, arrays: tuple[Array, ...], cotangent: Array
) -> tuple[tuple[Any, ...]]:
    valid, scale, _, *frames = arrays
    shapes = [cotangent.shape, (2, len(scale))]
    options = {"eps": np.float32(eps), "instruction_set": instruction_set}
    frames_grad, weight_grads = call(
        "sonant_layer_norm_gradient", shapes, valid, scale, cotangent, *frames, **options
    )
    return ((None, *weight_grads, *[frames_grad] * len(frames)),)


_layer_norm = jax.custom_vjp(_forward, nondiff_argnums=(1, 2))
_layer_norm.defvjp(lambda arrays, *options: (_forward(arrays, *options), arrays), _backward)
