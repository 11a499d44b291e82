"""Calls the C++ layer norm from JAX: on a CPU, in float32, with no derivative."""

import math
from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Float32, Int

from sonant.kernels.targets import registered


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
        """Normalise one array, or the sum of two. Padding is not read, and gives zeros."""
        shape = terms[0].shape
        valid = jnp.repeat(segments, math.prod(shape[2:-1])).astype(jnp.int32)
        frames = [term.reshape(-1, shape[-1]).astype(jnp.float32) for term in terms]
        result = jax.ShapeDtypeStruct(frames[0].shape, jnp.float32)
        return jax.ffi.ffi_call(registered("sonant_layer_norm"), result)(
            valid, self.values, bias, *frames, eps=np.float32(eps), instruction_set=instruction_set
        ).reshape(shape)
