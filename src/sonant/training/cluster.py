"""Several processes that train as one, through `jax.distributed`."""

import os
import re
import socket
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import jax
import numpy as np
from jax.experimental import multihost_utils

from sonant.errors import SonantError, TrainingError, UsageError

_JOIN_SECONDS = 300
_HEARTBEAT_SECONDS = 60
_LOST_CONTACT = re.compile("gloo|nccl|coordination|barrier|heartbeat|unavailable", re.IGNORECASE)


def join_cluster(
    coordinator: str | None = None, num_processes: int | None = None, process_id: int | None = None
) -> bool:
    """Join the other processes of this job, if it has any. Call it before JAX computes anything.

    Without arguments, it reads `JAX_COORDINATOR_ADDRESS`, `JAX_NUM_PROCESSES` and `JAX_PROCESS_ID`;
    or `MASTER_ADDR`, `MASTER_PORT`, `WORLD_SIZE` and `RANK`; or what Slurm's `srun`, Open MPI or a
    Cloud TPU pod sets.

    Args:
        coordinator: `HOST:PORT` of process 0, which listens there.
        num_processes: Their number.
        process_id: This one's, from 0.

    Returns:
        Whether there are several processes.
    """
    env = os.environ
    master = env.get("MASTER_ADDR") and f"{env['MASTER_ADDR']}:{env.get('MASTER_PORT', 29500)}"
    coordinator = coordinator or env.get("JAX_COORDINATOR_ADDRESS")
    count = _number(num_processes, "JAX_NUM_PROCESSES", "WORLD_SIZE")
    rank = _number(process_id, "JAX_PROCESS_ID", "RANK")
    launched = _is_launched()
    if count == 1 or not (launched or coordinator or count or process_id is not None):
        return False
    coordinator = coordinator or master
    address = re.fullmatch(r"(.+):(\d{1,5})", coordinator or "")
    if coordinator and not (address and 0 < int(address[2]) < 2**16):
        raise UsageError(f"The coordinator must be HOST:PORT, not {coordinator!r}.")
    if not launched and (not coordinator or count is None or rank is None):
        raise UsageError("Give all three of --coordinator, --num-processes and --process-id.")
    if count is not None and rank is not None and not 0 <= rank < count:
        raise UsageError(f"The process id must be from 0 to {count - 1}, not {rank}.")
    # It would take SIGTERM for itself.
    jax.config.update("jax_enable_preemption_service", False)
    on_loopback = address and re.fullmatch(r"localhost|127(\.\d+){3}|\[::1\]", address[1])
    if address and rank == 0:
        _check_port(int(address[2]))
    shares_a_host = (_number(None, "LOCAL_WORLD_SIZE") or 1) > 1
    jax.distributed.initialize(
        coordinator,
        count,
        rank,
        local_device_ids=_number(None, "LOCAL_RANK") if shares_a_host else None,
        cluster_detection_method=None if launched else "deactivate",
        coordinator_bind_address=coordinator if on_loopback else None,
        initialization_timeout=_JOIN_SECONDS,
        heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
    )
    return True


def is_first_process() -> bool:
    """Whether this is the process that writes what all of them share."""
    return jax.process_index() == 0


def sum_over_processes(values: np.ndarray) -> np.ndarray:
    """Add up 32-bit values. Every process must call it, and it returns once all have."""
    if jax.process_count() == 1:
        return values
    return np.asarray(multihost_utils.process_allgather(values)).sum(axis=0)


def in_any_process(flag: bool) -> bool:
    """Whether any process holds `flag`. Every process must call it."""
    return bool(sum_over_processes(np.array(flag, np.int32)))


def check_same_in_all(what: str, content: bytes) -> None:
    """Refuse a job whose processes were given different things. Every process must call it."""
    if jax.process_count() > 1:
        checksums = multihost_utils.process_allgather(np.array(zlib.crc32(content), np.uint32))
        if len(np.unique(checksums)) > 1:
            raise UsageError(
                f"The processes of this job differ in {what}. Give each the same command and files."
            )


@contextmanager
def together() -> Iterator[None]:
    """No process goes on until all have finished this block, and none if it fails in one."""
    try:
        yield
    except (SonantError, OSError):
        in_any_process(True)
        raise
    if in_any_process(False):
        raise TrainingError("Another process of this job cannot go on. Its message says why.")


@contextmanager
def explaining_lost_processes() -> Iterator[None]:
    """Turn the error of a collective whose other end has died into one that says so."""
    try:
        yield
    except (RuntimeError, ValueError, TimeoutError) as error:
        lost = jax.distributed.is_initialized() and _LOST_CONTACT.search(str(error))
        if isinstance(error, SonantError) or not lost:
            raise
        raise TrainingError(
            "Lost contact with another process of this job. Start them all again with the same "
            "command, and they resume from the last checkpoint."
        ) from error


def _number(given: int | None, *variables: str) -> int | None:
    for name in variables if given is None else ():
        if value := os.environ.get(name):
            if not value.isdecimal():
                raise UsageError(f"{name} must be a whole number, not {value!r}.")
            return int(value)
    return given


def _check_port(port: int) -> None:
    """JAX crashes on a port that it cannot have."""
    try:
        socket.create_server(("localhost", port)).close()
    except OSError as error:
        raise UsageError(
            f"The coordinator cannot listen on port {port}: {os.strerror(error.errno or 0)}."
        ) from error


def _is_launched() -> bool:
    """Whether a launcher that JAX can read started several processes."""
    # A batch script has SLURM_NTASKS too, but only the tasks of `srun` have a step.
    slurm = "SLURM_STEP_NODELIST" in os.environ and _number(None, "SLURM_NTASKS")
    counts = (slurm, _number(None, "OMPI_COMM_WORLD_SIZE"))
    return any((count or 0) > 1 for count in counts) or "," in os.getenv("TPU_WORKER_HOSTNAMES", "")
