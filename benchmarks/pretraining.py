"""Shows that `pretrain-small` learns early, and that it helps where transcripts are few.

    python benchmarks/pretraining.py early gain [--seeds N] [--keep DIR]

`early` pretrains for 400 steps on an hour of `librispeech`. `gain` pretrains on the audio
of AN4's training set, and fine-tunes on every tenth of its transcripts. The same network is trained
on those from scratch in two ways, and the gain is that over the better. The exit status is 1 if a
target is missed.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path
from statistics import fmean

import runs
import tomli_w
from setting import DATA, SONANT, describe_machine, write_subset

EARLY_STEPS, AVERAGED_STEPS, EARLY_FALL = 400, 20, 0.1
GAIN, MAX_MINUTES = 0.25, 90


def run(task, corpus, out, *options):
    subprocess.run([*SONANT, task, corpus, "--out", out, *options], check=True, stdout=sys.stderr)
    return out


def early(folder, _):
    corpus = write_subset(DATA / "librispeech" / "train.jsonl", folder / "hour.jsonl", every=5)
    losses = runs.losses_of(run("pretrain", corpus, folder / "early", f"--steps={EARLY_STEPS}"))
    first, last = fmean(losses[:AVERAGED_STEPS]), fmean(losses[-AVERAGED_STEPS:])
    print(f"In {EARLY_STEPS} steps the loss fell from {first:.2f} to {last:.2f}.", flush=True)
    return last <= (1 - EARLY_FALL) * first


def gain(folder, seeds):
    audio = DATA / "an4" / "train.jsonl"
    few = write_subset(audio, folder / "few.jsonl", every=10)

    def mean_wer(name, label, *options):
        rates = []
        for seed in range(seeds):
            model = run("train", few, folder / f"{name}-{seed}", f"--seed={seed}", *options)
            command = [*SONANT, "evaluate", DATA / "an4" / "test.jsonl", "--model", model, "--json"]
            rates.append(json.loads(subprocess.check_output(command))["wer"])
        each = ", ".join(f"{rate:.1%}" for rate in rates)
        print(f"| {label} | {each} | {fmean(rates):.1%} |", flush=True)
        return fmean(rates)

    idle = "--steps=1", "--set=optimizer.learning_rate=1e-9", "--set=data.valid_share=0"
    untrained, recipe = run("pretrain", few, folder / "untrained", *idle), folder / "network.toml"
    network = tomllib.loads((untrained / "recipe.toml").read_text())["model"]
    recipe.write_text(tomli_w.dumps({"model": network | {"dropout": 0.1}}))
    print("| Network | Test WER by seed | Mean |\n|---|---|---|")
    scratch = min(
        mean_wer("unlearned", "The same, not pretrained", f"--init={untrained}"),
        mean_wer("scratch", "The same, trained as `conformer-small` is", f"--recipe={recipe}"),
    )
    mean_wer("conformer", "`conformer-small`")
    pretrained = run("pretrain", audio, folder / "pretrained")
    reduction = 1 - mean_wer("tuned", "`pretrain-small`", f"--init={pretrained}") / scratch
    last = runs.steps_of(pretrained)[-1]
    minutes = last["seconds"] / 60
    print(f"\n{reduction:.1%} lower, after {last['step']:,} steps in {minutes:.1f} minutes.")
    return reduction >= GAIN and minutes <= MAX_MINUTES


def main():
    checks = {"early": early, "gain": gain}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checks", nargs="+", choices=list(checks))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--keep", metavar="DIR", help="Leave the runs here, or resume them.")
    options = parser.parse_args()
    print(describe_machine(), end="\n\n", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(options.keep or scratch)
        folder.mkdir(exist_ok=True)
        met = [checks[name](folder, options.seeds) for name in options.checks]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
