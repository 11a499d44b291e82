"""Trains with the default recipe, as a user would, and scores the model on the test set.

    python benchmarks/training.py fsdd an4 demo [--seeds N] [--set KEY=VALUE]

The time is that of the whole `sonant train` process, with nothing compiled beforehand. The exit
status is 1 if a run misses its target.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from setting import DATA, ROOT, SONANT, describe_machine

# The folder, the highest WER and the most minutes.
CORPORA = {
    "fsdd": (DATA / "fsdd", 0.03, 5),
    "an4": (DATA / "an4", 0.10, 20),
    "demo": (ROOT / "examples" / "demo-corpus", 0.10, 3),
}


def train_and_score(name, seed, settings):
    """Print one line of the table, and return whether it meets the targets."""
    folder, max_wer, max_minutes = CORPORA[name]
    options = [f"--seed={seed}", *(f"--set={setting}" for setting in settings)]
    with tempfile.TemporaryDirectory() as scratch:
        run, env = Path(scratch, "run"), os.environ | {"XDG_CACHE_HOME": scratch}
        start = time.perf_counter()
        command = [*SONANT, "train", folder / "train.jsonl", "--out", run, *options]
        subprocess.check_call(command, env=env, stdout=sys.stderr)
        minutes = (time.perf_counter() - start) / 60
        steps = json.loads((run / "metrics.jsonl").read_text().splitlines()[-1])["step"]
        command = [*SONANT, "evaluate", folder / "test.jsonl", "--model", run, "--json"]
        score = json.loads(subprocess.check_output(command, env=env))
    print(
        f"| {name} | {seed} | {steps:,} | {minutes:.1f} | {score['wer']:.2%} | {score['cer']:.2%} "
        f"| {max_wer:.0%} in {max_minutes} min |",
        flush=True,
    )
    return score["wer"] <= max_wer and minutes <= max_minutes


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpora", nargs="+", choices=list(CORPORA))
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    print(describe_machine(), *options.set, sep="; ")
    print("\n| Corpus | Seed | Steps | Minutes | Test WER | Test CER | Target |")
    print("|---|---|---|---|---|---|---|", flush=True)
    runs = [(name, seed) for name in options.corpora for seed in range(options.seeds)]
    met = [train_and_score(name, seed, options.set) for name, seed in runs]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
