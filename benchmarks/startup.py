"""Times `--help`, a whole process for one clip beside Transformers, and many clips.

    python benchmarks/startup.py [--model wav2vec2]

A first run has empty caches of compiled programs and packed weights; the model has been downloaded.
It needs Linux. The exit status is 1 if a target is missed.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time

from setting import DATA, PEAK_BYTES, SONANT, describe_machine
from transcripts import normalizer_for

import sonant
from sonant.catalog import SHORT_NAMES

HELP_SECONDS, WARM_SHARE, GROWTH, ROUNDS = 0.3, 0.5, 10.5, 3
FIRST_SHARES = {"wav2vec2": 1}
# As each model's card shows. The arguments are the hub id and the file.
SCRIPTS = {
    "parakeet": """
import sys, soundfile
from transformers import AutoModelForTDT, AutoProcessor
processor = AutoProcessor.from_pretrained(sys.argv[1])
model = AutoModelForTDT.from_pretrained(sys.argv[1])
inputs = processor(soundfile.read(sys.argv[2], dtype="float32")[0], sampling_rate=16_000)
print(processor.batch_decode(model.generate(**inputs).sequences, skip_special_tokens=True)[0])
""",
    "wav2vec2": """
import sys, soundfile, torch
from transformers import Wav2Vec2ForCTC, Wav2Vec2Processor
processor = Wav2Vec2Processor.from_pretrained(sys.argv[1])
model = Wav2Vec2ForCTC.from_pretrained(sys.argv[1])
inputs = processor(soundfile.read(sys.argv[2])[0], sampling_rate=16_000, return_tensors="pt")
with torch.inference_mode():
    print(processor.batch_decode(model(**inputs).logits.argmax(-1))[0])
""",
}


def run(command, cache):
    """The seconds that a process takes, its peak memory, and what it prints."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    env |= {"HF_HUB_OFFLINE": "1", "JAX_COMPILATION_CACHE_DIR": cache}
    env |= {"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    env |= {"SONANT_WEIGHT_CACHE": f"{cache}/packed"}
    start = time.perf_counter()
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as p:
        output, (_, status, usage) = p.stdout.read(), os.wait4(p.pid, 0)
    if status:
        sys.exit(f"{command} failed.")
    return time.perf_counter() - start, 1_024 * usage.ru_maxrss, output.decode()


def one_clip(model, clip):
    """Whether the targets are met."""
    transcribe = [*SONANT, "transcribe", f"--model={model}", clip.audio]
    script = [sys.executable, "-c", SCRIPTS[model], SHORT_NAMES[model].hub_id, clip.audio]
    commands = {  # Each with the most that it may take, as a share of Transformers' time.
        f"Transformers, a clip of {clip.duration:.1f} s": (script, None),
        "`sonant transcribe`, first run": (transcribe, FIRST_SHARES.get(model)),
        "`sonant transcribe`, warm": (transcribe, WARM_SHARE),
        "`sonant --help`": ([*SONANT, "--help"], None),
    }
    rounds = []
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as cache:
            rounds.append([run(command, cache) for command, _ in commands.values()])
    by_command = list(zip(*rounds, strict=True))
    medians = [statistics.median(seconds for seconds, *_ in runs) for runs in by_command]
    peaks = [max(peak for _, peak, _ in runs) for runs in by_command]
    print(f"| Process | Median seconds | Share | Target | Memory |\n{'|---' * 5}|")
    met = medians[-1] < HELP_SECONDS
    for (name, (_, target)), seconds, peak in zip(commands.items(), medians, peaks, strict=True):
        share = seconds / medians[0]
        print(f"| {name} | {seconds:.2f} | {share:.2f} | {target or ''} | {peak / 1e6:,.0f} MB |")
        met &= not target or share <= target
    if not met:
        print(f"\nA share is over its target, or `--help` takes over {HELP_SECONDS} s.")
    texts = {normalizer_for(model)(output) for runs in by_command[:-1] for *_, output in runs}
    if len(texts) > 1:
        print(f"\nThe transcripts differ: {texts}")
    return met and len(texts) == 1


def memory(model, clips):
    """Of a first run, which packs the weights and compiles every shape."""
    by_octave = {int(c.duration).bit_length(): c for c in sorted(clips, key=lambda c: c.duration)}
    paths, met = [clip.audio for clip in by_octave.values()], True
    for precision, limit in PEAK_BYTES[model].items():
        with tempfile.TemporaryDirectory() as cache:
            options = f"--model={model}", f"--precision={precision}"
            _, peak, _ = run([*SONANT, "transcribe", *options, *paths], cache)
        print(f"\nA first run in {precision} peaks at {peak / 1e6:.0f} MB, of {limit / 1e6:,.0f}.")
        met &= peak <= limit
    return met


def growth(name, clips):
    """In a warm process. The long run lies between the short ones, in case the machine drifts."""
    model = sonant.load(name, precision="int8")

    def seconds(times):
        start = time.perf_counter()
        list(model.transcribe_all(clips * times))
        return time.perf_counter() - start

    _, *taken = map(seconds, [1] * 4 + [10] + [1] * 3)
    ratio = taken.pop(3) / statistics.mean(taken)
    print(f"\n{10 * len(clips)} clips take {ratio:.1f} times as long as {len(clips)}, of {GROWTH}.")
    return ratio <= GROWTH


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", choices=list(SCRIPTS), default="parakeet")
    model = parser.parse_args().model
    clips = sonant.read_corpus(DATA / "librispeech" / "test.jsonl")
    print(f"{describe_machine()}; {model}\n")
    ten_seconds = min(clips, key=lambda clip: abs(clip.duration - 10))
    met = one_clip(model, ten_seconds), memory(model, clips), growth(model, clips[::12])
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
