"""Trains with the default options, as a user would, and scores the model on the test set.

    python benchmarks/training.py fsdd an4 demo french russian [--seeds N] [--set KEY=VALUE]
    python benchmarks/training.py an4-conformer an4-lstm

The second line trains the streaming recipes. `french` and `russian` fine-tune wav2vec2,
which is then exported and run in Transformers too.
Time and memory are those of the whole `sonant train` process, with nothing compiled beforehand.
The exit status is 1 if a run misses its target.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from runs import steps_of
from setting import DATA, ROOT, SONANT, describe_machine

TARGET_BYTES = 4e9


class Job(NamedTuple):
    folder: Path
    rate: str
    max_rate: float
    max_minutes: int
    init: str | None = None
    recipe: str | None = None


JOBS = {
    "fsdd": Job(DATA / "fsdd", "wer", 0.03, 5),
    "an4": Job(DATA / "an4", "wer", 0.10, 20),
    "an4-conformer": Job(DATA / "an4", "wer", 0.13, 20, recipe="conformer-streaming"),
    "an4-lstm": Job(DATA / "an4", "wer", 0.20, 20, recipe="lstm-streaming"),
    "demo": Job(ROOT / "examples" / "demo-corpus", "wer", 0.10, 3),
    "french": Job(DATA / "french", "cer", 0.12, 30, "wav2vec2"),
    "russian": Job(DATA / "russian", "cer", 0.12, 30, "wav2vec2"),
}


def train(corpus, run, options):
    """Returns the minutes that it took, and its peak memory."""
    env = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(run.with_name("compiled"))}
    env |= {"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    start, command = time.perf_counter(), [*SONANT, "train", corpus, "--out", run, *options]
    _, status, usage = os.wait4(subprocess.Popen(command, env=env, stdout=sys.stderr).pid, 0)
    if status:
        sys.exit("sonant train failed.")
    unit = 1 if sys.platform == "darwin" else 1_024
    return (time.perf_counter() - start) / 60, usage.ru_maxrss * unit


def same_in_transformers(manifest, run):
    """For each utterance, whether Transformers gives Sonant's text with the exported model."""
    import torch
    import transformers

    import sonant

    ours, folder = sonant.load(run), sonant.export(run, run.with_name("exported"))
    theirs = transformers.AutoModelForCTC.from_pretrained(folder)
    processor = transformers.AutoProcessor.from_pretrained(folder)
    for line in manifest.read_text().splitlines():
        path = manifest.parent / json.loads(line)["audio"]
        samples = sonant.read_audio(path, 16_000)
        with torch.no_grad():
            logits = theirs(**processor(samples, sampling_rate=16_000, return_tensors="pt")).logits
        yield processor.decode(logits[0].argmax(-1)).split() == ours.transcribe(path).text.split()


def train_and_score(name, seed, settings, scratch):
    """Print one line of the table, and return whether it meets the targets."""
    job, run = JOBS[name], Path(scratch, f"{name}-{seed}", "run")
    options = [f"--seed={seed}", *(f"--set={setting}" for setting in settings)]
    options += [f"--init={job.init}"] if job.init else []
    options += [f"--recipe={job.recipe}"] if job.recipe else []
    minutes, peak = train(job.folder / "train.jsonl", run, options)
    command = [*SONANT, "evaluate", job.folder / "test.jsonl", "--model", run, "--json"]
    score = json.loads(subprocess.check_output(command))
    same = list(same_in_transformers(job.folder / "test.jsonl", run)) if job.init else []
    print(
        f"| {name} | {seed} | {len(steps_of(run)):,} | {minutes:.1f} | {peak / 1e9:.1f} GB "
        f"| {score['wer']:.2%} | {score['cer']:.2%} "
        f"| {job.max_rate:.0%} {job.rate.upper()} in {job.max_minutes} min "
        f"| {f'{sum(same)} of {len(same)}' if same else ''} |",
        flush=True,
    )
    in_time = minutes <= job.max_minutes and peak <= TARGET_BYTES
    return score[job.rate] <= job.max_rate and in_time and all(same)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpora", nargs="+", choices=list(JOBS))
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--keep", metavar="DIR", help="Leave the runs in this new folder.")
    options = parser.parse_args()
    print(describe_machine(), *options.set, sep="; ")
    columns = ["Corpus", "Seed", "Steps", "Minutes", "Memory", "Test WER", "Test CER", "Target"]
    print(f"\n| {' | '.join(columns)} | Same in Transformers |\n{'|---' * 9}|", flush=True)
    if options.keep:
        Path(options.keep).mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        met = [
            train_and_score(name, seed, options.set, options.keep or scratch)
            for name in options.corpora
            for seed in range(options.seeds)
        ]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
