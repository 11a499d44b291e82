"""Registers the native kernels as XLA custom calls, and says when training uses them."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from sonant.kernels import library

# Layers that are traced inside `with native_training(True)` use the native kernels. The training
# loop sets it on a CPU, when no row is split between devices and it needs only a first derivative.
native_training = jax.make_user_context(False)
# Inside `with bfloat16_products(True)`, their matmuls round both operands, if the CPU gains by it.
bfloat16_products = jax.make_user_context(False)


def trains_natively(values: Array) -> bool:
    """Whether a layer should give these values to its native kernel."""
    return bool(native_training.value) and values.dtype == jnp.float32


def call(
    name: str, shapes: Sequence[tuple[int, ...]], *arrays: Array, **options: Any
) -> Sequence[Array]:
    """Run a handler whose results are float32 arrays of these shapes."""
    results = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes]
    return jax.ffi.ffi_call(registered(name), results, vmap_method="sequential")(*arrays, **options)


@functools.cache
def registered(name: str) -> str:
    """The name of a handler, once `jax.ffi.ffi_call` can find it."""
    loaded = library.load()
    if isinstance(loaded, library.Unavailable):
        raise ValueError(f"backend 'native' cannot run, because {loaded.reason}")
    jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(loaded.symbols[name]), platform="cpu")
    return name
