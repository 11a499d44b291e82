"""Times `sonant --help`, beside an empty Python process and one that imports JAX.

python benchmarks/startup.py
"""

import statistics
import subprocess
import sys
import time

from setting import SONANT, describe_machine

TARGET_SECONDS = 0.3
COMMANDS = {
    "sonant --help": [*SONANT, "--help"],
    "python -c pass": [sys.executable, "-c", "pass"],
    "python -c 'import jax'": [sys.executable, "-c", "import jax"],
}


def seconds_for(command):
    start = time.perf_counter()
    subprocess.check_output(command)
    return time.perf_counter() - start


def main():
    rounds = [[seconds_for(command) for command in COMMANDS.values()] for _ in range(9)]
    medians = dict(zip(COMMANDS, map(statistics.median, zip(*rounds, strict=True)), strict=True))
    print(f"{describe_machine()}\n\n| Command | Median seconds |\n|---|---|")
    for name, seconds in medians.items():
        print(f"| `{name}` | {seconds:.2f} |")
    return int(medians["sonant --help"] >= TARGET_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
