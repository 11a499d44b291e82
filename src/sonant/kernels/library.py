"""Finds the compiled library and decides whether it can be used, without importing JAX."""

import ctypes
import functools
import importlib.metadata
import itertools
import os
import re
from pathlib import Path
from typing import NamedTuple

from sonant import compiled
from sonant.errors import warn


class Library(NamedTuple):
    """The loaded library, and those of its instruction sets that this CPU runs, fastest first."""

    symbols: ctypes.CDLL
    instruction_sets: tuple[str, ...]


class Unavailable(NamedTuple):
    """Why there is no library to use, and the fix."""

    reason: str


def describe_ctc() -> str:
    """Say which CTC back end runs on this machine's CPU, such as "native (AVX2)"."""
    library = load()
    if isinstance(library, Unavailable):
        return f"pure JAX ({library.reason})"
    return f"native ({library.instruction_sets[0].partition('+')[0]})"


def describe_matmul() -> str:
    """Say which instruction set the native matmul uses, such as "AVX-512+VNNI"."""
    library = load()
    return "not built" if isinstance(library, Unavailable) else library.instruction_sets[0]


@functools.cache
def load() -> Library | Unavailable:
    """Return the library that was installed with the package."""
    if path := compiled.find_library("sonant.kernels", "libsonant_kernels.so"):
        return open_library(path, importlib.metadata.version("jaxlib"))
    return Unavailable(compiled.NOT_BUILT)


def load_or_warn() -> Library | None:
    """The library or, with one warning in a process, None."""
    library = load()
    if isinstance(library, Unavailable):
        compiled.warn_of_fallback(library.reason)
        return None
    return library


def open_library(path: Path, jaxlib_version: str) -> Library | Unavailable:
    """Load the library at `path`, if the given version of jaxlib can call it."""
    try:
        symbols = ctypes.CDLL(str(path))
    except OSError as error:
        return Unavailable(compiled.cannot_load(error))
    symbols.sonant_jaxlib_version.restype = ctypes.c_char_p
    symbols.sonant_instruction_set.restype = ctypes.c_char_p

    # XLA runs handlers built on older headers. One built on newer headers can stop it starting.
    built_for = symbols.sonant_jaxlib_version().decode()
    if _release(jaxlib_version) < _release(built_for):
        return Unavailable(
            f"the native kernel was built for jaxlib {built_for}, not {jaxlib_version}: "
            "upgrade JAX or reinstall Sonant"
        )
    names = itertools.takewhile(bool, map(symbols.sonant_instruction_set, itertools.count()))
    sets = tuple(name.decode() for name in names)
    if (cap := os.environ.get("SONANT_INSTRUCTION_SET")) and cap.lower() != sets[0].lower():
        warn(f"SONANT_INSTRUCTION_SET={cap} is ignored. This CPU has: {', '.join(sets)}.")
    return Library(symbols, sets)


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]
