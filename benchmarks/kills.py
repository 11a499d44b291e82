"""Breaks training runs, resumes them, and compares their ends with unbroken runs, bit for bit.

    python benchmarks/kills.py [kills] [disk] [peers] [--seed N]

kills: 20 SIGKILLs over four runs, every other one aimed at a save.
disk:  a real file system fills up during a run. It needs Linux's user namespaces.
peers: each of two processes dies in turn.

The exit status is 1 if a loss or a bit of the saved model differs, or a message is missing.
"""

import argparse
import contextlib
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import runs
from setting import DATA, describe_machine

CORPUS, STEPS = DATA / "an4" / "test.jsonl", 120
OPTIONS = [f"--steps={STEPS}", "--checkpoint-every=4", "--batch-seconds=8"]
# With nothing to validate on, the model that is saved is the last.
OPTIONS += ["--set=data.num_shapes=1", "--set=data.valid_share=0", "--set=length.validations=6"]
RUNS, KILLS_IN_A_RUN = 4, 5


def outcome(run):
    steps = [(line["step"], line["loss"]) for line in runs.steps_of(run)]
    return steps, (run / "model" / "model.safetensors").read_bytes()


def judge(what, run, unbroken):
    same = outcome(run) == outcome(unbroken)
    print(f"{what}: {'the same' if same else 'DIFFERENT'}", flush=True)
    return same


def is_saving(run):
    return any(run.glob("checkpoints/*.orbax*tmp*"))


def wait_for_step(run, step, *processes):
    runs.wait_until(lambda: len(runs.steps_of(run)) >= step, *processes)


def kill_once(run, step, delay, in_a_save):
    """Returns whether it left a half-written checkpoint."""
    process = runs.start(CORPUS, run, *OPTIONS)
    wait_for_step(run, max(step, len(runs.steps_of(run)) + 1), process)
    if in_a_save:
        runs.wait_until(lambda: is_saving(run), process)
    time.sleep(delay)
    process.kill()
    runs.ending(process)
    return is_saving(run)


def kills(scratch, rng):
    runs.finish(runs.start(CORPUS, scratch / "unbroken", *OPTIONS))
    met = []
    for number in range(RUNS):
        run, in_saves = scratch / str(number), 0
        steps = sorted(rng.sample(range(1, STEPS - 30), KILLS_IN_A_RUN))
        for count, step in enumerate(steps, number):
            aimed = count % 2 == 0
            in_saves += kill_once(run, step, rng.uniform(0, 0.03 if aimed else 0.3), aimed)
        runs.finish(runs.start(CORPUS, run, *OPTIONS))
        what = f"{KILLS_IN_A_RUN} kills after steps {steps}, {in_saves} during a save"
        met.append(judge(what, run, scratch / "unbroken"))
    return all(met)


def disk(scratch, rng):
    """Start `on_small_disk` where it may mount one, which no other process sees."""
    own = [sys.executable, __file__, f"--small-disk={scratch}", f"--seed={rng.randrange(1_000)}"]
    return subprocess.call(["unshare", "--map-root-user", "--mount", *own]) == 0


def on_small_disk(scratch, rng):
    runs.finish(runs.start(CORPUS, scratch / "unbroken", *OPTIONS))
    small = scratch / "small"
    small.mkdir()
    subprocess.check_call(["mount", "-t", "tmpfs", "-o", "size=96m", "tmpfs", small])
    run, ballast, explained = small / "run", small / "ballast", []
    for step in sorted(rng.sample(range(1, STEPS - 30), 3)):
        process = runs.start(CORPUS, run, *OPTIONS)
        wait_for_step(run, max(step, len(runs.steps_of(run)) + 1), process)
        with contextlib.suppress(OSError):
            ballast.write_bytes(bytes(100_000_000))
        status, messages = runs.ending(process)
        print(f"Full after step {step}: exit status {status}, {messages.strip()}")
        explained.append(status == 1 and "space" in messages and "Traceback" not in messages)
        ballast.unlink()
    runs.finish(runs.start(CORPUS, run, *OPTIONS))
    return judge("A disk that was full three times", run, scratch / "unbroken") and all(explained)


def peers(scratch, rng):
    runs.finish(*runs.start_pair(CORPUS, scratch / "unbroken", *OPTIONS))
    run, explained = scratch / "run", []
    for victim, step in enumerate((rng.randrange(10, 40), rng.randrange(60, 90))):
        pair = runs.start_pair(CORPUS, run, *OPTIONS)
        wait_for_step(run, step, *pair)
        pair[victim].kill()
        killed = time.monotonic()
        runs.ending(pair[victim])
        status, messages = runs.ending(pair[1 - victim])
        print(
            f"Process {victim} died. The other exited with {status} after "
            f"{time.monotonic() - killed:.0f} s: {messages.strip()}"
        )
        explained.append(status != 0 and "Lost contact" in messages)
    runs.finish(*runs.start_pair(CORPUS, run, *OPTIONS))
    return judge("Two processes, each killed once", run, scratch / "unbroken") and all(explained)


def main():
    trials = {trial.__name__: trial for trial in (kills, disk, peers)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("trials", nargs="*", help=f"Of {', '.join(trials)}. By default, all.")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--small-disk", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    rng, met = random.Random(options.seed), []
    if options.small_disk:
        return int(not on_small_disk(options.small_disk, rng))
    print(describe_machine(), flush=True)
    for name in options.trials or trials:
        with tempfile.TemporaryDirectory() as scratch:
            met.append(trials[name](Path(scratch), rng))
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
