"""Settings of the whole process, which a command may change and a library may not."""

import atexit
import ctypes
import errno
import gc
import logging
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from sonant.cli import terminal
from sonant.defaults import num_cores
from sonant.errors import SonantError, TrainingError

if sys.platform == "linux":
    import resource

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
_MAX_CPU_DEVICES = 4
# XLA and ONNX Runtime have no exception for a failed allocation, only a text.
_NO_MEMORY = "RESOURCE_EXHAUSTED", "bad_alloc", "Failed to allocate", os.strerror(errno.ENOMEM)
# These have other causes too, unless the address space is limited.
_NO_ADDRESS_SPACE = "failed to map segment", "can't start new thread"


def keep_freed_memory() -> None:
    """XLA allocates its scratch memory on every call: stop glibc from unmapping it each time."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_TRIM_THRESHOLD, -1)
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_ARENA_MAX, 1)


def collect_garbage_rarely() -> None:
    """Imports, tracing and large corpora make millions of objects, and almost no cycles."""
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)  # Or Python would walk them all, several times, as it exits.


def is_out_of_memory(error: BaseException | None) -> bool:
    """Whether an error, or what caused it, is a failed allocation."""
    signs = _NO_MEMORY + (_NO_ADDRESS_SPACE if _limits_address_space() else ())
    while error:
        is_ours = isinstance(error, SonantError)  # Its text may quote a user's.
        if isinstance(error, MemoryError) or (not is_ours and any(s in str(error) for s in signs)):
            return True
        error = error.__cause__
    return False


def _limits_address_space() -> bool:
    return sys.platform == "linux" and resource.getrlimit(resource.RLIMIT_AS)[0] >= 0


def quiet_checkpoint_logs() -> None:
    """Drop the traceback that Orbax logs for each array that fails, since it then raises anyway.

    Its warnings stay, since no exception follows them.
    """
    from absl.logging import get_absl_logger

    for logger in (get_absl_logger(), logging.getLogger("asyncio")):
        logger.addFilter(lambda record: record.levelno < logging.ERROR or not record.exc_info)


@contextmanager
def training_devices(
    coordinator: str | None, num_processes: int | None, process_id: int | None
) -> Iterator[None]:
    """Join the other processes of the job or, where there are none, make cores into devices."""
    from sonant.training import join_cluster

    if not join_cluster(coordinator, num_processes, process_id):
        _use_cores_as_devices()
        yield
        return
    try:
        yield
    except (TrainingError, OSError) as error:
        # An orderly exit would wait minutes for processes that are gone, or that wait for this one.
        terminal.report("error", error)
        os._exit(1)


def _use_cores_as_devices() -> None:
    """Make a JAX device of each CPU core, unless the user has set the number of devices.

    The operations of a small model are too short for XLA to spread over cores, so a step is much
    faster when each core takes its own rows of the batch.
    """
    import jax

    flagged = "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    if not flagged and jax.config.values["jax_num_cpu_devices"] < 0:
        jax.config.update("jax_num_cpu_devices", min(num_cores(), _MAX_CPU_DEVICES))
