"""Loading the C++ decoding library through ctypes, and owning its objects."""

import ctypes
import functools
import weakref

import numpy as np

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


class Handle:
    """An object made by `sonant_KIND_new`, whose methods are the other `sonant_KIND_` functions.

    It keeps alive the handles that it was made from, since it points into them.
    """

    def __init__(self, kind: str, *arguments: object) -> None:
        library = native()
        assert library is not None
        self._library, self._kind = library, kind
        self._needs = [each for each in arguments if isinstance(each, Handle)]
        self._as_parameter_ = ctypes.c_void_p(self._call("new", *arguments))
        # At exit another thread may still be searching.
        weakref.finalize(self, library.sonant_free, self._as_parameter_).atexit = False

    def call(self, method: str, *arguments: object) -> int:
        return self._call(method, self, *arguments)

    def read(self, method: str, *arguments: object) -> bytes:
        """Call a method that points its last argument at some bytes, and returns their number."""
        pointer = ctypes.c_void_p()
        size = self.call(method, *arguments, ctypes.byref(pointer))
        return ctypes.string_at(pointer, size)

    def _call(self, method: str, *arguments: object) -> int:
        function = getattr(self._library, f"sonant_{self._kind}_{method}")
        function.restype = ctypes.c_int64
        if (result := function(*map(to_c, arguments))) == -1:
            raise MemoryError
        return result


def to_c(value: object) -> object:
    """An int is passed as int64_t, a float as double, and a contiguous array as a pointer."""
    if isinstance(value, np.ndarray):
        return ctypes.c_void_p(value.ctypes.data)
    if isinstance(value, float):
        return ctypes.c_double(value)
    return ctypes.c_int64(value) if isinstance(value, int) else value
