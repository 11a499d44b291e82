"""Measures what a large manifest costs before training, and memory against the hours of audio.

    python benchmarks/planning.py

The manifests repeat the clips of `an4` under new ids; the second names a new file on each line,
and is only planned. A run is planned once it has written
run.json: every line is read and checked, and an epoch is laid out in batches. The exit status is 1
if 1,000,000 lines take over 30 s or 1 GB, or if memory grows with the hours. It needs Linux.
"""

import itertools
import json
import sys
import tempfile
import time
from pathlib import Path

import runs
from setting import DATA, describe_machine, peak_bytes

TARGET_SECONDS, TARGET_BYTES, STEPS = 30, 1e9, 30
LINES, FEWER_LINES, ALLOWED_GROWTH = 1_000_000, 50_000, 1.1


def write_manifest(path, lines, clips):
    """Returns its hours of audio."""
    seconds = 0.0
    with path.open("w") as file:
        for number, clip in zip(range(lines), itertools.cycle(clips)):
            file.write(json.dumps(clip | {"id": f"utterance-{number:07}"}) + "\n")
            seconds += clip["duration"]
    return seconds / 3_600


def measure(lines, clips, steps=STEPS):
    """Print a row. Returns the seconds and bytes once planned, and the bytes in training."""
    with tempfile.TemporaryDirectory() as scratch:
        manifest, run = Path(scratch, "train.jsonl"), Path(scratch, "run")
        hours, started = write_manifest(manifest, lines, clips), time.perf_counter()
        process = runs.start(manifest, run, "--set=data.num_shapes=1")
        runs.wait_until((run / "run.json").exists, process)
        seconds, planned = time.perf_counter() - started, peak_bytes(process.pid)
        runs.wait_until(lambda: len(runs.steps_of(run)) >= steps, process)
        training = peak_bytes(process.pid)
        process.kill()
        runs.ending(process)
    print(
        f"| {lines:,} | {hours:,.0f} | {seconds:.1f} s | {planned / 1e9:.2f} GB "
        f"| {f'{training / 1e9:.2f} GB' if steps else ''} |",
        flush=True,
    )
    return seconds, planned, training


def main():
    folder = DATA / "an4"
    clips = [json.loads(line) for line in (folder / "train.jsonl").read_text().splitlines()]
    clips = [clip | {"audio": str(folder / clip["audio"])} for clip in clips]
    clips.sort(key=lambda clip: clip["duration"])
    print(describe_machine())
    print(f"\n| Lines | Hours | Planned in | Memory then | After {STEPS} steps |\n{'|---' * 5}|")
    seconds, planned, _ = measure(LINES, clips)
    own_files = (clip | {"audio": f"{n}.opus"} for n, clip in enumerate(itertools.cycle(clips)))
    distinct = measure(LINES, own_files, steps=0)
    seconds, planned = max(seconds, distinct[0]), max(planned, distinct[1])
    # The shortest and the longest tenth, both with the longest clip, which sets the batch's shape.
    tenth = len(clips) // 10
    few, many = (measure(FEWER_LINES, c)[2] for c in (clips[:tenth] + clips[-1:], clips[-tenth:]))
    met = seconds < TARGET_SECONDS and planned < TARGET_BYTES and many < ALLOWED_GROWTH * few
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
