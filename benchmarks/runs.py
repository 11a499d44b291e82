"""`sonant train` or `pretrain` as a process to start, watch and stop, and what it leaves behind."""

import json
import os
import socket
import subprocess
import time

from setting import SONANT

PATIENCE_SECONDS = 900


def start(corpus, run, *options, devices=1, task="train"):
    command = [*SONANT, task, corpus, "--out", run, *options]
    env = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices)}
    return subprocess.Popen(
        command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    )


def start_pair(corpus, run, *options, task="train"):
    """Two processes with a device each, joined on loopback."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    options += ("--mesh=1,2,1", "--num-processes=2", f"--coordinator={address}")
    return [start(corpus, run, *options, f"--process-id={n}", task=task) for n in (0, 1)]


def ending(process):
    """Wait for a process. Returns its exit status and its standard error."""
    try:
        _, messages = process.communicate(timeout=PATIENCE_SECONDS)
    finally:
        process.kill()
    return process.returncode, messages


def finish(*processes):
    for status, messages in [ending(process) for process in processes]:
        if status:
            raise RuntimeError(f"sonant exited with {status}:\n{messages}")


def wait_until(condition, *processes):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        for process in processes:
            if process.poll() is not None or time.monotonic() > deadline:
                process.kill()
                raise RuntimeError(f"sonant ended early, or hung: {ending(process)}")
        time.sleep(0.002)


def steps_of(run):
    """The whole lines of metrics.jsonl that are of a step."""
    path = run / "metrics.jsonl"
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [line for line in map(json.loads, lines) if "loss" in line]


def losses_of(run):
    return [line["loss"] for line in steps_of(run)]
