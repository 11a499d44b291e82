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
from sonant.training import launchers
from sonant.training.launchers import number

_JOIN_SECONDS = 300
_HEARTBEAT_SECONDS = 60
_LOST_CONTACT = re.compile("gloo|nccl|coordination|barrier|heartbeat|unavailable", re.IGNORECASE)


def join_cluster(
    coordinator: str | None = None, num_processes: int | None = None, process_id: int | None = None
) -> bool:
    """Join the other processes of this job, if it has any. Call it before JAX computes anything.

    An argument that is not given is read from `JAX_COORDINATOR_ADDRESS`, `JAX_NUM_PROCESSES` or
    `JAX_PROCESS_ID`, or else from what torchrun, an MPI launcher, Slurm's `srun` or a Cloud TPU pod
    sets. Processes that one launcher starts on a machine share its GPUs equally.

    Args:
        coordinator: `HOST:PORT` of process 0, which listens there.
        num_processes: Their number.
        process_id: This one's, from 0.

    Returns:
        Whether there are several processes.

    Raises:
        UsageError: Neither the arguments nor the launcher describe the whole job.
    """
    coordinator = coordinator or os.environ.get("JAX_COORDINATOR_ADDRESS")
    count = number("JAX_NUM_PROCESSES") if num_processes is None else num_processes
    rank = number("JAX_PROCESS_ID") if process_id is None else process_id
    launch = launchers.find_launch()
    in_tpu_pod = "," in os.environ.get("TPU_WORKER_HOSTNAMES", "")
    if launch and launch.count == 1:
        if count is None and not (coordinator or in_tpu_pod):
            return False
        launch = None
    if count is None:
        count = launch.count if launch else number("WORLD_SIZE")
    if count == 1 or not (launch or in_tpu_pod or coordinator or count or process_id is not None):
        return False
    if rank is None:
        rank = launch.rank if launch else number("RANK")
    coordinator = coordinator or launchers.master_address()
    coordinator = coordinator or (launch.coordinator if launch else None)
    address = re.fullmatch(r"(.+):(\d{1,5})", coordinator or "")
    if coordinator and not (address and 0 < int(address[2]) < 2**16):
        raise UsageError(f"The coordinator must be HOST:PORT, not {coordinator!r}.")
    if launch:
        _check_launch(launch, coordinator=coordinator, count=count, rank=rank)
    elif not in_tpu_pod and (not coordinator or count is None or rank is None):
        raise UsageError("Give all three of --coordinator, --num-processes and --process-id.")
    if count is not None and rank is not None and not 0 <= rank < count:
        raise UsageError(f"The process id must be from 0 to {count - 1}, not {rank}.")
    # It would take SIGTERM for itself.
    jax.config.update("jax_enable_preemption_service", False)
    on_loopback = address and re.fullmatch(r"localhost|127(\.\d+){3}|\[::1\]", address[1])
    if address and rank == 0:
        _check_port(int(address[2]))
    jax.distributed.initialize(
        coordinator,
        count,
        rank,
        local_device_ids=launchers.own_gpus(launch) if launch else None,
        cluster_detection_method=None if in_tpu_pod and not launch else "deactivate",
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
    except Exception:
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


def _check_launch(
    launch: launchers.Launch, *, coordinator: str | None, count: int | None, rank: int | None
) -> None:
    """Refuse a job that cannot be joined, rather than train once in each of its processes."""
    alone = "To train in each process apart, give --num-processes 1."
    if count is None or rank is None:
        raise UsageError(
            f"This process was started by {launch.launcher}, which does not describe its job. Give "
            f"all three of --coordinator, --num-processes and --process-id. {alone}"
        )
    if not coordinator:
        raise UsageError(
            f"These {count} processes were started by {launch.launcher}, which does not say where "
            "the first one runs. Give each --coordinator HOST:PORT, with the machine of rank 0 and "
            f"a free port. {alone}"
        )
    in_terminal = "SLURM_PTY_PORT" in os.environ and os.isatty(0)
    if launch.launcher == "srun" and count == launch.count and in_terminal:
        raise UsageError(
            f"This is the terminal of `srun --pty`, whose other {count - 1} tasks do not run what "
            "is typed in it. Start the command with srun, or give --num-processes 1."
        )


def _check_port(port: int) -> None:
    """JAX crashes on a port that it cannot have."""
    try:
        socket.create_server(("localhost", port)).close()
    except OSError as error:
        raise UsageError(
            f"The coordinator cannot listen on port {port}: {os.strerror(error.errno or 0)}. "
            "Give every process --coordinator HOST:PORT with a free one."
        ) from error
