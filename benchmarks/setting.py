"""What every benchmark runs on: the machine, the speech and the command."""

import json
import multiprocessing
import os
import platform
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

ROOT = Path(__file__).parents[1]
DATA = Path(os.environ.get("SONANT_TEST_DATA", ROOT.parent / "shared" / "data")).resolve()
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
SONANT = [sys.executable, "-m", "sonant"]
RATE = 16_000
# The most memory that recognition may take, by model and precision.
PEAK_BYTES = {
    "parakeet": {"int8": 1.4e9},
    "wav2vec2": {"float32": 1e9, "int8": 6e8},
    "whisper-small": {},
}
# Exported models and transcripts that take minutes to make. Any part of it can be deleted.
CACHE = Path(os.environ.get("SONANT_BENCHMARK_CACHE", ROOT / "build" / "benchmarks"))


def describe_machine():
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return f"{names[0] if names else platform.machine()}, {CORES} cores"


def has_instructions(name):
    info = Path("/proc/cpuinfo")
    return info.exists() and name in info.read_text()


def peak_bytes(pid="self"):
    """The most memory that a process has held. Unlike `ru_maxrss`, it leaves out its parent's."""
    return 1_024 * int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


def in_new_process(function, *arguments):
    """Its result. The process imports nothing that its parent has, so its memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def write_subset(manifest, path, every):
    """A manifest of every so many utterances of another."""
    rows = [json.loads(line) for line in manifest.read_text().splitlines()[::every]]
    moved = (row | {"audio": str(manifest.parent / row["audio"])} for row in rows)
    path.write_text("\n".join(map(json.dumps, moved)))
    return path
