"""Calls the C++ attention, and its gradient, from JAX on a CPU."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from sonant.kernels import library
from sonant.kernels.ffi import call
from sonant.kernels.matmul import PackedWeights

# The most frames that a row may have, with relative positions: 41 s of a FastConformer's.
MAX_RELATIVE_FRAMES = 512
# The distance of each column of the packed keys. native/kernels.h wants 64 to spare at each end.
DISTANCES = range(MAX_RELATIVE_FRAMES + 64, -MAX_RELATIVE_FRAMES - 64, -1)

_Heads = Float[Array, "batch time heads size"]


def native_attention(
    query: _Heads,
    key: _Heads,
    value: _Heads,
    segments: Int[Array, "batch time"],
    *,
    allow_bfloat16: bool = False,
    instruction_set: str = "",
) -> _Heads:
    """Scaled dot-product attention within each utterance. Padding costs nothing, and gives 0.

    It works in float32 or, with `allow_bfloat16` and on a CPU that multiplies it, in bfloat16.
    It has a first derivative in reverse mode only.
    """
    arrays = (
        *(part.astype(jnp.float32) for part in (query, key, value)),
        segments.astype(jnp.int32),
    )
    return _attention(arrays, allow_bfloat16, instruction_set).astype(value.dtype)


def has_bfloat16_attention() -> bool:
    """Whether attention is faster in bfloat16 on this CPU."""
    return library.describe_matmul().endswith(("BF16", "AMX"))


def relative_attention(
    query: _Heads,
    key: _Heads,
    value: _Heads,
    segments: Int[Array, "batch time"],
    *,
    relative_keys: PackedWeights,
    content_bias: Float[Array, "heads size"],
    position_bias: Float[Array, "heads size"],
    instruction_set: str = "",
) -> _Heads:
    """The same with relative positions, in the precision of their keys, and with no derivative.

    `relative_keys` has a group for each head, with a column for each of `DISTANCES`.
    """
    arrays = (
        *(part.astype(jnp.float32) for part in (query, key, value)),
        segments.astype(jnp.int32),
        *(relative_keys.matrices, jnp.asarray(relative_keys.layer), content_bias, position_bias),
    )
    name = "sonant_relative_attention"
    return call(name, [query.shape], *arrays, instruction_set=instruction_set)[0]


def _forward(arrays: tuple[Array, ...], allow_bfloat16: bool, instruction_set: str) -> Array:
    options = {"allow_bfloat16": allow_bfloat16, "instruction_set": instruction_set}
    return call("sonant_attention", [arrays[0].shape], *arrays, **options)[0]


def _backward(
    allow_bfloat16: bool, instruction_set: str, arrays: tuple[Array, ...], cotangent: Array
) -> tuple[tuple[Array | None, ...]]:
    name, shapes = "sonant_attention_gradient", [cotangent.shape] * 3
    return ((*call(name, shapes, *arrays, cotangent, instruction_set=instruction_set), None),)


_attention = jax.custom_vjp(_forward, nondiff_argnums=(1, 2))
_attention.defvjp(lambda arrays, *options: (_forward(arrays, *options), arrays), _backward)
