"""Real processes: killed, signalled, and joined on loopback. benchmarks/kills.py does far more."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import pytest

CORPUS = Path(__file__).parents[2] / "examples" / "demo-corpus" / "test.jsonl"
STEPS = 60
QUICK = {"JAX_DISABLE_MOST_OPTIMIZATIONS": "1", "JAX_PLATFORMS": "cpu"}
if jax.__version__.startswith("0.10."):  # As in conftest.py.
    QUICK["XLA_FLAGS"] = "--xla_cpu_use_fusion_emitters=false"

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("processes")]


@pytest.fixture(scope="module")
def start(tiny_recipe):
    started = []

    def start_one(run, *options, **variables):
        command = [sys.executable, "-m", "sonant", "train", CORPUS, "--out", run, *options]
        command += [f"--recipe={tiny_recipe}", f"--steps={STEPS}", "--checkpoint-every=10"]
        command += ["--set=length.validations=1", "--set=optimizer.type=adamw"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen(command, env=os.environ | QUICK | variables, **pipes))
        return started[-1]

    yield start_one
    for process in started:
        process.kill()


def losses(run):
    lines = (run / "metrics.jsonl").read_text().splitlines()
    return [(line["step"], line["loss"]) for line in map(json.loads, lines) if "loss" in line]


def finish(process):
    out, err = process.communicate(timeout=300)
    complaints = (line for line in err.splitlines(keepends=True) if not line.startswith("note: "))
    return process.returncode, out, "".join(complaints)


def wait_for(run, pattern, *processes):
    deadline = time.monotonic() + 300
    while not any(run.glob(pattern)):
        assert time.monotonic() < deadline
        assert all(process.poll() is None for process in processes), finish(processes[0])
        time.sleep(0.002)


@pytest.fixture(scope="module")
def unbroken(start, tmp_path_factory):
    run = tmp_path_factory.mktemp("unbroken")
    status, _, err = finish(start(run))
    assert (status, err) == (0, "")
    return run


def test_a_run_that_is_stopped_and_killed_in_a_save_ends_as_the_unbroken_one(
    start, unbroken, tmp_path
):
    process = start(tmp_path)
    wait_for(tmp_path, "metrics.jsonl", process)
    process.send_signal(signal.SIGTERM)
    status, out, err = finish(process)
    assert (status, out) == (128 + signal.SIGTERM, "")
    assert f"Stopped and saved after {len(losses(tmp_path))} of {STEPS} steps" in err

    process = start(tmp_path)
    wait_for(tmp_path, "checkpoints/40*tmp*", process)
    process.kill()
    finish(process)

    status, out, err = finish(start(tmp_path))
    assert (status, err) == (0, "")
    assert "It was resumed after step" in out
    assert losses(tmp_path) == losses(unbroken)
    ours, theirs = (run / "model" / "model.safetensors" for run in (tmp_path, unbroken))
    assert ours.read_bytes() == theirs.read_bytes()


@pytest.fixture
def run(tmp_path):
    return tmp_path / "thesis [v2]" / "run"


@pytest.fixture
def start_both(start, run):
    def start_pair(*of_second):
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"127.0.0.1:{free.getsockname()[1]}"
        options = ["--mesh=1,2,1", "--num-processes=2", f"--coordinator={address}"]
        return [start(run, *options, f"--process-id={n}", *of_second * n) for n in (0, 1)]

    return start_pair


def test_two_processes_with_different_commands_are_refused(start_both):
    for status, _, err in map(finish, start_both("--seed=1")):
        assert status == 2
        assert "differ in --init or the recipe" in err


def test_two_processes_train_as_one_and_resume_after_one_dies(start_both, unbroken, run):
    first, second = start_both()
    wait_for(run, "checkpoints/10", first, second)
    second.kill()
    status, _, err = finish(first)
    assert status == 1
    assert "error: Lost contact with another process" in err
    assert "Traceback" not in err

    for status, out, err in map(finish, start_both()):
        assert status == 0, err
        assert "It was resumed after step" in out
    np.testing.assert_allclose(losses(run)[:20], losses(unbroken)[:20], rtol=1e-3)
    assert [step for step, _ in losses(run)] == list(range(1, STEPS + 1))


def test_torchrun_starts_two_processes_that_join():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    program = "import jax, sonant.training as t; t.join_cluster(); print(jax.process_count() * 'x')"
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--no-python"]
    command += ["--master-addr=127.0.0.1", f"--master-port={port}", sys.executable, "-c", program]
    done = subprocess.run(command, env=os.environ | QUICK, capture_output=True, timeout=300)
    assert (done.returncode, done.stdout.count(b"xx")) == (0, 2), done.stderr
