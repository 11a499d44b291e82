"""Refusing a model that cannot fit in memory, and giving back memory that is no longer used."""

import contextlib
import ctypes
import platform
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp

from sonant.errors import ModelError
from sonant.weights.tensors import count_weights

# The least that compiling and running any large model takes, beside its weights.
_WORKING_BYTES = 200_000_000
_SMALLEST_CHECKED_BYTES = 50_000_000
_PROCESS_CGROUPS, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


class _Room(NamedTuple):
    """The bytes that one limit leaves, and how to say so."""

    num_bytes: int
    where: str
    fix: str


def check_memory(name: object, folder: Path, precision: str) -> None:
    """Raise `ModelError` if the weights in a folder cannot be held in this precision, on a CPU."""
    weight_bytes = count_weights(folder) * jnp.dtype(precision).itemsize
    if weight_bytes < _SMALLEST_CHECKED_BYTES or jax.default_backend() != "cpu":
        return
    needed, room = weight_bytes + _WORKING_BYTES, min(_rooms())
    if needed > room.num_bytes:
        lower = "" if precision == "int8" else ", or give --precision int8 to recognise"
        raise ModelError(
            f"There is not enough memory for {name}: in {precision} it needs at least "
            f"{needed / 1e9:.2f} GB more, and {max(room.num_bytes, 0) / 1e9:.2f} GB is "
            f"{room.where}. {room.fix}, or use a smaller model{lower}."
        )


def release_freed_memory() -> None:
    """glibc keeps what each thread has freed for that thread alone, which adds up over an hour."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _rooms() -> Iterator[_Room]:
    import psutil  # A small model starts sooner without it.

    free = psutil.virtual_memory().available + psutil.swap_memory().free
    yield _Room(free, "free", "Close other programs")
    if sys.platform != "linux":
        return
    if (limit := psutil.Process().rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
        left = limit - psutil.Process().memory_info().vms
        yield _Room(left, "left of this process's address space", "Raise ulimit -v")
    for left in _left_in_cgroups():
        yield _Room(left, "left of this container's or job's limit", "Raise that limit")


def _left_in_cgroups() -> Iterator[int]:
    """For this process's control group and those above it. Cached files can be dropped."""
    lines = _PROCESS_CGROUPS.read_text().splitlines() if _PROCESS_CGROUPS.exists() else []
    for _, controllers, path in (line.split(":", 2) for line in lines):
        if not controllers:
            root, limit_file, used = _CGROUPS, "memory.max", "anon"
        elif "memory" in controllers.split(","):  # Version 1.
            root, limit_file, used = _CGROUPS / "memory", "memory.limit_in_bytes", "total_rss"
        else:
            continue
        own = Path(path.lstrip("/"))
        for group in (own, *own.parents):
            # A container sees only its own group, and a group with no limit has the word "max".
            with contextlib.suppress(OSError, ValueError):
                limit = int((root / group / limit_file).read_text())
                counts = (root / group / "memory.stat").read_text().split()
                yield limit - int(counts[counts.index(used) + 1])
