"""Makes the native library's handlers known to XLA."""

import functools

import jax

from sonant.kernels import library


@functools.cache
def registered(name: str) -> str:
    """The name of a handler, once `jax.ffi.ffi_call` can find it."""
    loaded = library.load()
    if isinstance(loaded, library.Unavailable):
        raise ValueError(f"backend 'native' cannot run, because {loaded.reason}")
    jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(loaded.symbols[name]), platform="cpu")
    return name
