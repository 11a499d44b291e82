"""Calls the C++ GELU and SiLU from JAX: on a CPU, in float32, with a derivative in reverse mode."""

from collections.abc import Sequence
from functools import partial

import jax
from jaxtyping import Array, Float32

from sonant.kernels.ffi import call


@partial(jax.custom_vjp, nondiff_argnums=(1, 2))
def activated_sum(
    terms: Sequence[Float32[Array, "... size"]], activation: str, instruction_set: str = ""
) -> Float32[Array, "... size"]:
    """The activation of one array, or of the sum of two, for a `size` of whole panels."""
    return _forward(terms, activation, instruction_set)[0]


def _forward(terms: Sequence[Array], activation: str, instruction_set: str) -> tuple[Array, list]:
    options = {"activation": activation, "instruction_set": instruction_set}
    values, slopes = call("sonant_activation", [terms[0].shape] * 2, *terms, **options)
    return values, [slopes] * len(terms)


activated_sum.defvjp(_forward, lambda _, __, slopes, grad: ([each * grad for each in slopes],))
