"""Finds the compiled searches."""

import ctypes
import functools

from sonant import compiled


@functools.cache
def native() -> ctypes.CDLL | None:
    """The library that was installed with the package or, with one warning, None."""
    reason = compiled.NOT_BUILT
    if path := compiled.find_library("sonant.decode", "libsonant_decode.so"):
        try:
            return ctypes.CDLL(str(path))
        except OSError as error:
            reason = compiled.cannot_load(error)
    compiled.warn_of_fallback(reason)
    return None
