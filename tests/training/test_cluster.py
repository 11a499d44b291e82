"""Which job a process takes itself to be in. tests/cli/test_processes.py starts real ones."""

import socket
from unittest import mock

import pytest

from sonant.errors import SonantWarning, UsageError
from sonant.training import join_cluster

SRUN = {
    "SLURM_JOB_ID": "4100",
    "SLURM_STEP_ID": "0",
    "SLURM_NTASKS": "2",
    "SLURM_STEP_NUM_TASKS": "2",
    "SLURM_STEP_NODELIST": "node[07-08]",
    "SLURM_STEP_TASKS_PER_NODE": "1(x2)",
    "SLURM_PROCID": "1",
    "SLURM_NODEID": "1",
    "SLURM_LOCALID": "0",
}
SBATCH = {"SLURM_JOB_ID": "4100", "SLURM_NTASKS": "8", "SLURM_PROCID": "0", "SLURM_LOCALID": "0"}
TORCH = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "1234", "WORLD_SIZE": "2", "RANK": "1"}
TORCHRUN = TORCH | {"TORCHELASTIC_RUN_ID": "none", "TORCHELASTIC_USE_AGENT_STORE": "True"}
TORCHRUN |= {"LOCAL_WORLD_SIZE": "2", "LOCAL_RANK": "1"}
OPEN_MPI = {
    "OMPI_COMM_WORLD_SIZE": "2",
    "OMPI_COMM_WORLD_RANK": "1",
    "OMPI_COMM_WORLD_LOCAL_SIZE": "2",
    "OMPI_COMM_WORLD_LOCAL_RANK": "1",
    "JAX_COORDINATOR_PORT": "7",
}
TWO_HOSTS = {"OMPI_COMM_WORLD_LOCAL_SIZE": "1", "OMPI_COMM_WORLD_LOCAL_RANK": "0"}
VERSION_4 = {"OMPI_MCA_orte_hnp_uri": "4096.0;tcp://192.0.2.1,192.0.2.2:34911"}
MPICH = {"PMI_SIZE": "2", "PMI_RANK": "1", "MPI_LOCALNRANKS": "2", "MPI_LOCALRANKID": "1"}
JAX = {"JAX_COORDINATOR_ADDRESS": "localhost:9", "JAX_NUM_PROCESSES": "4", "JAX_PROCESS_ID": "0"}


def initialize_call(variables, *arguments):
    with (
        mock.patch.dict("os.environ", variables, clear=True),
        mock.patch("jax.config.update"),
        mock.patch("socket.create_server"),
        mock.patch("jax.distributed.initialize") as initialize,
    ):
        assert join_cluster(*arguments) == initialize.called
    return initialize.call_args


def joined(variables, *arguments):
    if not (call := initialize_call(variables, *arguments)):
        return None
    options = call.kwargs
    return *call.args, options["cluster_detection_method"], options["coordinator_bind_address"]


@pytest.mark.parametrize(
    ("variables", "arguments", "expected"),
    [
        ({}, (), None),
        (SBATCH, (), None),
        (SRUN | {"SLURM_STEP_NUM_TASKS": "1"}, (), None),
        (SRUN | {"SLURM_STEP_ID": "4294967290"}, (), None),
        (SRUN, (None, 1), None),
        (MPICH, (None, 1), None),
        (SRUN | TORCHRUN | {"WORLD_SIZE": "1", "RANK": "0"}, (), None),
        (SRUN, (), ("node07:61444", 2, 1, "deactivate", None)),
        (SRUN | {"WORLD_SIZE": "1", "RANK": "0"}, (), ("node07:61444", 2, 1, "deactivate", None)),
        (SRUN | {"PMI_SIZE": "2", "PMI_RANK": "1"}, (), ("node07:61444", 2, 1, "deactivate", None)),
        (SRUN | {"MASTER_ADDR": "head"}, (), ("head:29500", 2, 1, "deactivate", None)),
        (
            SRUN | {"SLURM_STEP_NODELIST": "r[1,3]-gpu[09-12]-ib,other"},
            (),
            ("r1-gpu09-ib:61444", 2, 1, "deactivate", None),
        ),
        (SBATCH | OPEN_MPI, (), ("127.0.0.1:7", 2, 1, "deactivate", "127.0.0.1:7")),
        (OPEN_MPI | TWO_HOSTS | VERSION_4, (), ("192.0.2.1:7", 2, 1, "deactivate", None)),
        (OPEN_MPI | TWO_HOSTS, ("node0:7",), ("node0:7", 2, 1, "deactivate", None)),
        (SRUN | MPICH | {"PMI_SIZE": "4"}, ("node0:7",), ("node0:7", 4, 1, "deactivate", None)),
        (SRUN | TORCHRUN, (), ("127.0.0.1:62675", 2, 1, "deactivate", "127.0.0.1:62675")),
        ({"TPU_WORKER_HOSTNAMES": "a,b"}, (), (None, None, None, None, None)),
        (TORCH, (), ("127.0.0.1:1234", 2, 1, "deactivate", "127.0.0.1:1234")),
        (JAX, (), ("localhost:9", 4, 0, "deactivate", "localhost:9")),
        (TORCH, ("node0:7", 3, 0), ("node0:7", 3, 0, "deactivate", None)),
    ],
)
def test_options_and_variables(variables, arguments, expected):
    assert joined(variables, *arguments) == expected


@pytest.mark.parametrize(
    ("variables", "arguments", "message"),
    [
        ({}, ("localhost:9",), "all three"),
        ({}, (None, None, 0), "all three"),
        ({}, ("localhost", 2, 0), "HOST:PORT"),
        ({}, ("localhost:9", 2, 2), "from 0 to 1"),
        ({"WORLD_SIZE": "two"}, (), "WORLD_SIZE must be a whole number"),
        ({"WORLD_SIZE": "2"}, (), "all three"),
        (OPEN_MPI | TWO_HOSTS, (), "started by Open MPI.* --coordinator"),
        (MPICH, (), "MPICH or Intel MPI.* --coordinator"),
        ({"PMI_SIZE": "2", "PMI_RANK": "0"}, (), "an MPI launcher.* --coordinator"),
        ({"PMIX_RANK": "1"}, (), "sets PMIX_RANK.* all three"),
    ],
)
def test_a_half_described_job_is_refused(variables, arguments, message):
    with pytest.raises(UsageError, match=message):
        joined(variables, *arguments)


def test_a_port_in_use_is_refused():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(UsageError, match="in use"):
        join_cluster(f"127.0.0.1:{taken.getsockname()[1]}", 2, 0)


def test_the_terminal_of_an_interactive_step_does_not_wait_for_its_other_tasks():
    with mock.patch("os.isatty", return_value=True), pytest.raises(UsageError, match="--pty"):
        joined(SRUN | {"SLURM_PTY_PORT": "5"})
    with mock.patch("os.isatty", return_value=False):
        assert joined(SRUN | {"SLURM_PTY_PORT": "5"})


def seeing(count):
    return {"CUDA_VISIBLE_DEVICES": ",".join(map(str, range(count)))}


def tasks(per_node):
    layout = {"SLURM_STEP_TASKS_PER_NODE": per_node, "SLURM_LOCALID": "1"}
    return SRUN | layout | {"SLURM_GPUS_ON_NODE": "8"}


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        (SRUN | seeing(8), None),
        (tasks("8(x2)") | seeing(8), [1]),
        (tasks("8,2") | seeing(8), [4, 5, 6, 7]),
        (tasks("4(x2)"), [2, 3]),
        (tasks("8(x2)") | seeing(8) | TORCH, [1]),
        (tasks("8(x2)") | seeing(1), None),
        (tasks("2(x2)") | seeing(4), None),
        (tasks("2(x2)") | seeing(8) | {"SLURM_GPUS_PER_TASK": "4"}, [4, 5, 6, 7]),
        (tasks("2(x2)") | seeing(8) | {"JAX_LOCAL_DEVICE_IDS": "3"}, None),
        (TORCHRUN | seeing(2), [1]),
        (SRUN | {"SLURM_GPUS_PER_TASK": "2"} | TORCHRUN | seeing(2), [1]),
        (TORCHRUN | seeing(8) | {"LOCAL_WORLD_SIZE": "1", "LOCAL_RANK": "0"}, None),
        (OPEN_MPI | seeing(4), [2, 3]),
        (OPEN_MPI | {"CUDA_VISIBLE_DEVICES": "5"}, None),
    ],
)
def test_each_process_gets_its_share_of_the_gpus(variables, expected):
    """With None, and no detection of its own, JAX takes every GPU that the process sees."""
    options = initialize_call(variables).kwargs
    assert options["local_device_ids"] == expected
    assert options["cluster_detection_method"] == "deactivate"


def test_gpus_that_stay_idle_are_reported():
    with pytest.warns(SonantWarning, match="3 processes cannot share 8 GPUs equally, so 2 will"):
        call = initialize_call(tasks("3(x2)") | seeing(8) | {"SLURM_LOCALID": "0"})
    assert call.kwargs["local_device_ids"] == [0, 1]
