"""Settings of the whole process, which a command may change and a library may not."""

import ctypes
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
_MAX_CPU_DEVICES = 4


def keep_freed_memory() -> None:
    """XLA allocates its scratch memory on every call: stop glibc handing it back each time."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_ARENA_MAX, 1)


def make_cores_devices() -> None:
    """Have JAX treat CPU cores as devices, unless the user has chosen a number.

    The operations of a small model are too short for XLA to spread over cores, so a step is much
    faster when each core takes its own rows of the batch. Call this before JAX is imported.
    """
    if "xla_force_host_platform_device_count" not in os.environ.get("XLA_FLAGS", ""):
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        os.environ.setdefault("JAX_NUM_CPU_DEVICES", str(min(cores or 1, _MAX_CPU_DEVICES)))
