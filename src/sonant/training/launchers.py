"""What the launcher of a job says about this process: its rank, its coordinator and its GPUs.

JAX's own detection gives every process one GPU however many are idle, and knows neither torchrun
nor MPICH nor, in JAX 0.10, Open MPI 5.
"""

import os
import re
import zlib
from collections.abc import Iterable
from pathlib import Path

import msgspec

from sonant.errors import UsageError, warn

# Linux gives none of these to outgoing connections.
_FIRST_PORT, _NUM_PORTS = 61_440, 4_096
# Slurm numbers a batch script and the shell of `salloc` from here up.
_FIRST_SPECIAL_STEP = 0xFFFFFFF0
# Launchers that set one of these, and none of the others, do not give the number of processes.
_LONE_RANKS = ("PMIX_RANK", "PMI_ID", "PALS_RANKID", "ALPS_APP_PE")
_MPI_VARIABLES = ("SIZE", "RANK", "LOCAL_SIZE", "LOCAL_RANK")
_VISIBLE_GPUS = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")


class Launch(msgspec.Struct, frozen=True):
    """This process's place in a job. What the launcher does not say is None.

    Attributes:
        launcher: Its name, for messages.
        local_count: The number of the job's processes on this machine.
        local_rank: This one's number among them.
        coordinator: `HOST:PORT` for process 0 to listen on.
    """

    launcher: str
    count: int | None
    rank: int | None
    local_count: int | None = None
    local_rank: int | None = None
    coordinator: str | None = None


def find_launch() -> Launch | None:
    """The innermost launcher, since torchrun and mpirun often run under Slurm themselves."""
    variables = "WORLD_SIZE", "RANK", "LOCAL_WORLD_SIZE", "LOCAL_RANK"
    torch = _launch("a launcher in PyTorch's style", variables)
    if "TORCHELASTIC_RUN_ID" in os.environ:
        return torch
    outer = _mpi_or_slurm()
    if torch.rank is None or (torch.count or 1) == 1:
        return outer
    if outer and outer.count == torch.count:  # A script copied RANK and WORLD_SIZE from it.
        return msgspec.structs.replace(outer, rank=torch.rank)
    return torch


def master_address() -> str | None:
    """The coordinator that `MASTER_ADDR` and `MASTER_PORT` name."""
    if not (host := os.environ.get("MASTER_ADDR")):
        return None
    port = number("MASTER_PORT") or 29_500
    if os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True":  # torchrun listens there itself.
        return _address(host, _port_of_job(port + 1))
    return _address(host, port)


def own_gpus(launch: Launch) -> list[int] | None:
    """This process's share of the GPUs that it sees, or None if they are all its own."""
    sharers, rank = launch.local_count or 1, launch.local_rank
    if sharers == 1 or rank is None or os.environ.get("JAX_LOCAL_DEVICE_IDS"):
        return None
    listed = next((os.environ[name] for name in _VISIBLE_GPUS if name in os.environ), None)
    on_node = number("SLURM_GPUS_ON_NODE")
    if listed is not None:
        visible = len(re.findall(r"[^,\s]+", listed))
    elif not (visible := on_node or len(list(Path("/dev").glob("nvidia[0-9]*")))):
        return [rank]
    per_task = os.environ.get("SLURM_GPUS_PER_TASK", "").rpartition(":")[2]
    bound_by_slurm = launch.launcher == "srun" and (
        visible < (on_node or 0) or per_task == str(visible)
    )
    if bound_by_slurm or visible < sharers:
        return None
    share, idle = divmod(visible, sharers)
    if idle and rank == 0:
        warn(
            f"{sharers} processes cannot share {visible} GPUs equally, so {idle} will be idle. "
            "Start one process on each machine, or one for each GPU."
        )
    return list(range(rank * share, (rank + 1) * share))


def number(variable: str) -> int | None:
    """The whole number in an environment variable, if it is set."""
    if not (value := os.environ.get(variable)):
        return None
    if not value.isdecimal():
        raise UsageError(f"{variable} must be a whole number, not {value!r}.")
    return int(value)


def _mpi_or_slurm() -> Launch | None:
    env = os.environ
    if "OMPI_COMM_WORLD_SIZE" in env:
        return _open_mpi()
    if "MV2_COMM_WORLD_SIZE" in env:
        return _launch("MVAPICH", (f"MV2_COMM_WORLD_{end}" for end in _MPI_VARIABLES))
    if "PMI_SIZE" in env and "MPI_LOCALNRANKS" in env:
        variables = "PMI_SIZE", "PMI_RANK", "MPI_LOCALNRANKS", "MPI_LOCALRANKID"
        return _launch("the mpiexec of MPICH or Intel MPI", variables)
    # A batch script has SLURM_NTASKS too, but only the tasks of `srun` have a step.
    if "SLURM_STEP_NODELIST" in env and (number("SLURM_STEP_ID") or 0) < _FIRST_SPECIAL_STEP:
        return _slurm()
    if "PMI_SIZE" in env:
        return _launch("an MPI launcher", (f"PMI_{end}" for end in _MPI_VARIABLES))
    for name in _LONE_RANKS:
        if rank := number(name):
            return Launch(f"a launcher that sets {name}", None, rank)
    return None


def _slurm() -> Launch:
    count = number("SLURM_STEP_NUM_TASKS") or number("SLURM_NTASKS") or 1
    # Such as "8(x3),4", for eight tasks on each of three nodes and four on the last.
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_STEP_TASKS_PER_NODE", ""))
    by_node = [int(tasks) for tasks, nodes in runs for _ in range(int(nodes or 1))]
    node, nodes = number("SLURM_NODEID") or 0, number("SLURM_STEP_NUM_NODES") or 1
    # Such as "rack[1-2]-gpu[07-09,12],other", whose first host is "rack1-gpu07".
    host = re.sub(r"\[(\d+)[^]]*\]", r"\1", os.environ["SLURM_STEP_NODELIST"]).partition(",")[0]
    job = (number("SLURM_JOB_ID") or 0) + 257 * (number("SLURM_STEP_ID") or 0)
    return Launch(
        launcher="srun",
        count=count,
        rank=number("SLURM_PROCID"),
        local_count=by_node[node] if node < len(by_node) else -(-count // nodes),
        local_rank=number("SLURM_LOCALID"),
        coordinator=_address(host, _port_of_job(job)),
    )


def _open_mpi() -> Launch:
    launch = _launch("Open MPI", (f"OMPI_COMM_WORLD_{end}" for end in _MPI_VARIABLES))
    # Version 4 gives the address of mpirun. Version 5 gives only one on the process's own machine.
    uri = os.environ.get("OMPI_MCA_orte_hnp_uri", "")  # noqa: SIM112
    if launch.local_count == launch.count:
        host = "127.0.0.1"
    elif found := re.search(r"tcp://([^,:]+)|tcp6://\[([^],]+)", uri):
        host = found[1] or found[2]
    else:
        return launch
    job = zlib.crc32(os.fsencode(uri or os.environ.get("PMIX_NAMESPACE", "")))
    return msgspec.structs.replace(launch, coordinator=_address(host, _port_of_job(job)))


def _launch(launcher: str, variables: Iterable[str]) -> Launch:
    count, rank, local_count, local_rank = map(number, variables)
    return Launch(launcher, count, rank, local_count, local_rank)


def _port_of_job(job: int) -> int:
    """The same in all processes of a job, and unlikely to be that of another job."""
    return number("JAX_COORDINATOR_PORT") or _FIRST_PORT + job % _NUM_PORTS


def _address(host: str, port: int) -> str:
    return f"[{host.strip('[]')}]:{port}" if ":" in host else f"{host}:{port}"
