"""Times `--help`, a whole process for one clip beside Transformers, and many clips.

    python benchmarks/startup.py

A first run has an empty compilation cache; the model has been downloaded. It needs Linux. The exit
status is 1 if a target is missed.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time

from setting import DATA, SONANT, describe_machine

import sonant

HELP_SECONDS, WARM_SHARE, FIRST_SHARE, GROWTH, ROUNDS = 0.3, 0.5, 1, 10.5, 3
PEAK_BYTES = {"float32": 1e9, "int8": 6e8}
SCRIPT = """
import sys, soundfile, torch
from transformers import Wav2Vec2ForCTC, Wav2Vec2Processor
processor = Wav2Vec2Processor.from_pretrained("facebook/wav2vec2-base-960h")
model = Wav2Vec2ForCTC.from_pretrained("facebook/wav2vec2-base-960h")
inputs = processor(soundfile.read(sys.argv[1])[0], sampling_rate=16_000, return_tensors="pt")
with torch.inference_mode():
    print(processor.batch_decode(model(**inputs).logits.argmax(-1))[0])
"""


def run(command, cache):
    """The seconds that a process takes, its peak memory, and what it prints."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    env |= {"HF_HUB_OFFLINE": "1", "JAX_COMPILATION_CACHE_DIR": cache}
    env |= {"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    start = time.perf_counter()
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as p:
        output, (_, status, usage) = p.stdout.read(), os.wait4(p.pid, 0)
    if status:
        sys.exit(f"{command} failed.")
    return time.perf_counter() - start, 1_024 * usage.ru_maxrss, output


def one_clip(clip):
    """Whether the targets are met."""
    transcribe, rounds = [*SONANT, "transcribe", clip.audio], []
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as cache:
            commands = [sys.executable, "-c", SCRIPT, clip.audio], transcribe, transcribe
            rounds.append([run(command, cache) for command in (*commands, [*SONANT, "--help"])])
    theirs, first, warm, help = (
        statistics.median(r[0] for r in rs) for rs in zip(*rounds, strict=True)
    )
    print(f"| Transformers, a clip of {clip.duration:.1f} s | {theirs:.2f} | | |")
    print(
        f"| `sonant transcribe`, first run | {first:.2f} | {first / theirs:.2f} | {FIRST_SHARE} |"
    )
    print(f"| `sonant transcribe`, warm | {warm:.2f} | {warm / theirs:.2f} | {WARM_SHARE} |")
    print(f"| `sonant --help` | {help:.2f} | | {HELP_SECONDS} s |", flush=True)
    same = len({output for each in rounds for *_, output in each[:3]}) == 1
    if not same:
        print("\nThe transcripts differ.")
    return (
        same
        and first <= FIRST_SHARE * theirs
        and warm <= WARM_SHARE * theirs
        and help < HELP_SECONDS
    )


def memory(clips):
    """Of a first run, which compiles every shape."""
    by_octave = {int(c.duration).bit_length(): c for c in sorted(clips, key=lambda c: c.duration)}
    paths, met = [clip.audio for clip in by_octave.values()], True
    for precision, limit in PEAK_BYTES.items():
        with tempfile.TemporaryDirectory() as cache:
            _, peak, _ = run([*SONANT, "transcribe", f"--precision={precision}", *paths], cache)
        print(f"\nA first run in {precision} peaks at {peak / 1e6:.0f} MB, of {limit / 1e6:,.0f}.")
        met &= peak <= limit
    return met


def growth(clips):
    """In a warm process. The long run lies between the short ones, in case the machine drifts."""
    model = sonant.load(precision="int8")

    def seconds(times):
        start = time.perf_counter()
        list(model.transcribe_all(clips * times))
        return time.perf_counter() - start

    _, *taken = map(seconds, [1] * 4 + [10] + [1] * 3)
    ratio = taken.pop(3) / statistics.mean(taken)
    print(f"\n{10 * len(clips)} clips take {ratio:.1f} times as long as {len(clips)}, of {GROWTH}.")
    return ratio <= GROWTH


def main():
    clips = sonant.read_corpus(DATA / "librispeech" / "test.jsonl")
    print(f"{describe_machine()}\n\n| Process | Median seconds | Share | Target |\n{'|---' * 4}|")
    ten_seconds = min(clips, key=lambda clip: abs(clip.duration - 10))
    met = one_clip(ten_seconds), memory(clips), growth(clips[::12])
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
