"""Which job a process takes itself to be in. tests/cli/test_processes.py starts real ones."""

import socket
from unittest import mock

import pytest

from sonant.errors import UsageError
from sonant.training import join_cluster

SRUN = {"SLURM_NTASKS": "2", "SLURM_PROCID": "1", "SLURM_STEP_NODELIST": "localhost"}
TORCH = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "1234", "WORLD_SIZE": "2", "RANK": "1"}
JAX = {"JAX_COORDINATOR_ADDRESS": "localhost:9", "JAX_NUM_PROCESSES": "4", "JAX_PROCESS_ID": "0"}


def joined(variables, *arguments):
    with (
        mock.patch.dict("os.environ", variables, clear=True),
        mock.patch("jax.config.update"),
        mock.patch("socket.create_server"),
        mock.patch("jax.distributed.initialize") as initialize,
    ):
        assert join_cluster(*arguments) == initialize.called
    if not initialize.called:
        return None
    options = initialize.call_args.kwargs
    return (
        *initialize.call_args.args,
        options["cluster_detection_method"],
        options["coordinator_bind_address"],
    )


@pytest.mark.parametrize(
    ("variables", "arguments", "expected"),
    [
        ({}, (), None),
        ({"SLURM_NTASKS": "8"}, (), None),
        (SRUN | {"SLURM_NTASKS": "1"}, (), None),
        (SRUN, (None, 1), None),
        (SRUN, (), (None, None, None, None, None)),
        ({"OMPI_COMM_WORLD_SIZE": "2"}, (), (None, None, None, None, None)),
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
    ],
)
def test_a_half_described_job_is_refused(variables, arguments, message):
    with pytest.raises(UsageError, match=message):
        joined(variables, *arguments)


def test_a_port_in_use_is_refused():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(UsageError, match="in use"):
        join_cluster(f"127.0.0.1:{taken.getsockname()[1]}", 2, 0)
