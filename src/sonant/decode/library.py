"""Finds the compiled searches."""

import ctypes
import functools
import sys
from pathlib import Path

from sonant.errors import warn


@functools.cache
def native() -> ctypes.CDLL | None:
    """The library that was installed with the package or, with one warning, None."""
    # An editable install gives the package two folders: its sources, and what was compiled.
    for folder in sys.modules["sonant.decode"].__path__:
        if (path := Path(folder, "libsonant_decode.so")).is_file():
            return ctypes.CDLL(str(path))
    warn("Searching in Python, which is slow. Reinstall Sonant with a C++ compiler.")
    return None
