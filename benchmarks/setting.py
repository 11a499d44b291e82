"""What every benchmark runs on: the machine, the speech and the command."""

import os
import platform
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
DATA = Path(os.environ.get("SONANT_TEST_DATA", ROOT.parent / "shared" / "data")).resolve()
SONANT = [sys.executable, "-m", "sonant"]


def describe_machine():
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return f"{names[0] if names else platform.machine()}, {os.cpu_count()} cores"
