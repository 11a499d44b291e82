"""Calls the C++ attention from JAX: on a CPU, with no derivative."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float32, Int32

from sonant.kernels.targets import registered


def native_attention(
    query: Float32[Array, "batch time heads size"],
    key: Float32[Array, "batch time heads size"],
    value: Float32[Array, "batch time heads size"],
    segments: Int32[Array, "batch time"],
    *,
    may_round: bool = False,
    instruction_set: str = "",
) -> Float32[Array, "batch time heads size"]:
    """Scaled dot-product attention within each utterance. Padding costs nothing, and gives 0.

    With `may_round`, its products are in bfloat16 on a CPU that has matrix registers.
    """
    result = jax.ShapeDtypeStruct(query.shape, jnp.float32)
    return jax.ffi.ffi_call(registered("sonant_attention"), result)(
        query, key, value, segments, may_round=may_round, instruction_set=instruction_set
    )
