"""Calls the C++ attention, and its gradient, from JAX on a CPU."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from sonant.kernels.targets import call

_Heads = Float[Array, "batch time heads size"]


def native_attention(
    query: _Heads,
    key: _Heads,
    value: _Heads,
    segments: Int[Array, "batch time"],
    *,
    may_round: bool = False,
    instruction_set: str = "",
) -> _Heads:
    """Scaled dot-product attention within each utterance. Padding costs nothing, and gives 0.

    It works in float32 or, with `may_round` and on a CPU that has matrix registers, in bfloat16. It
    has a first derivative in reverse mode only.
    """
    arrays = (
        *(part.astype(jnp.float32) for part in (query, key, value)),
        segments.astype(jnp.int32),
    )
    return _attention(arrays, may_round, instruction_set).astype(value.dtype)


def _attend(arrays: tuple[Array, ...], may_round: bool, instruction_set: str) -> Array:
    options = {"may_round": may_round, "instruction_set": instruction_set}
    return call("sonant_attention", [arrays[0].shape], *arrays, **options)[0]


def _pull_back(
    may_round: bool, instruction_set: str, arrays: tuple[Array, ...], cotangent: Array
) -> tuple[tuple[Array | None, ...]]:
    name, shapes = "sonant_attention_gradient", [cotangent.shape] * 3
    return ((*call(name, shapes, *arrays, cotangent, instruction_set=instruction_set), None),)


_attention = jax.custom_vjp(_attend, nondiff_argnums=(1, 2))
_attention.defvjp(lambda arrays, *options: (_attend(arrays, *options), arrays), _pull_back)
