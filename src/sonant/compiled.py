"""Finds the libraries that an install compiles, and warns once if they are missing."""

import sys
import threading
from pathlib import Path

from sonant.errors import warn

# An installer would otherwise reuse the wheel that it built without a compiler.
NOT_BUILT = (
    "the native kernel was not built: install a C++ compiler, then reinstall Sonant with "
    "--force-reinstall --no-cache-dir"
)

_first_warning = threading.Lock()


def find_library(package: str, file_name: str) -> Path | None:
    """The file of a compiled library in a package that has been imported."""
    # An editable install gives the package two folders: its sources, and what was compiled.
    paths = (Path(folder, file_name) for folder in sys.modules[package].__path__)
    return next((path for path in paths if path.is_file()), None)


def cannot_load(error: OSError) -> str:
    """The reason to give for a library that is there and does not load."""
    return f"the native kernel cannot be loaded: {error}; reinstall Sonant"


def warn_of_fallback(reason: str) -> None:
    """Warn, the first time in a process, whichever library and thread it is."""
    if _first_warning.acquire(blocking=False):
        warn(f"Recognition and training are slower, and int8 runs as float32, because {reason}.")
