"""Times the default model, from files to text, against Transformers at its best batch size.

    python benchmarks/transcribe.py [MANIFEST] [--every N]

Each runs warm in a process of its own, and they take turns on groups of clips, so that a busy
moment costs both alike. Clips are sorted by length, which spares Transformers most of its padding.
The exit status is 1 if a target is missed.
"""

import argparse
import functools
import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor

from setting import DATA, describe_machine

import sonant
from sonant.text import score

TARGET_SPEED_UP = 1.1
TARGET_BYTES = 1.5e9
BATCH_SIZES = (1, 2, 4, 8)
GROUP_SIZE = 24


@functools.cache
def load(name):
    if name == "Sonant":
        return sonant.load()
    from peer import Peer

    return Peer()


def transcribe(name, clips, batch_size):
    """In a worker: the texts, the seconds taken, and the process's peak memory so far."""
    model, paths = load(name), [clip.audio for clip in clips]
    start = time.perf_counter()
    if name == "Sonant":
        texts = [transcript.text for transcript in model.transcribe_all(paths)]
    else:
        texts = model.transcribe(paths, batch_size)
    seconds = time.perf_counter() - start
    unit = 1 if sys.platform == "darwin" else 1024
    return texts, seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def worker(name):
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    return lambda clips, batch_size: pool.submit(transcribe, name, clips, batch_size).result()


def best_batch_size(clips):
    """Tried on runs of eight clips, around the first quartile of length and the median."""
    run = worker("Transformers")
    sample = [clip for at in (len(clips) // 4, len(clips) // 2) for clip in clips[at : at + 8]]
    run(sample[:2], 1)
    seconds = {size: run(sample, size)[1] for size in BATCH_SIZES}
    tried = ", ".join(f"{size}: {taken:.1f} s" for size, taken in seconds.items())
    print(f"Transformers on {len(sample)} clips, by batch size: {tried}")
    return min(seconds, key=seconds.get)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("manifest", nargs="?", default=DATA / "librispeech" / "test.jsonl")
    parser.add_argument("--every", type=int, default=1, help="use only every Nth clip")
    options = parser.parse_args()
    clips = sorted(sonant.read_corpus(options.manifest), key=lambda clip: clip.duration)
    clips = clips[:: options.every]
    groups = [clips[at : at + GROUP_SIZE] for at in range(0, len(clips), GROUP_SIZE)]
    audio_seconds = sum(clip.duration for clip in clips)
    print(f"{describe_machine()}; {len(clips)} clips, {audio_seconds:.0f} s of audio")

    batch_size = best_batch_size(clips)
    workers = {name: worker(name) for name in ("Sonant", "Transformers")}
    workers["Transformers"](clips[-2:], batch_size)
    for group in groups:  # Sonant compiles each shape when it first meets it.
        workers["Sonant"](group, None)
    results = {name: [] for name in workers}
    for group in groups:
        for name, run in workers.items():
            results[name].append(run(group, batch_size))

    print("\n| Runtime | Seconds | Times real time | Peak memory | WER |\n|---|---|---|---|---|")
    seconds, peaks = {}, {}
    for name, runs in results.items():
        texts, times, memory = zip(*runs, strict=True)
        seconds[name], peaks[name] = sum(times), max(memory)
        wer = score([clip.text for clip in clips], [text for each in texts for text in each]).wer
        label = name if name == "Sonant" else f"{name}, batch {batch_size}"
        print(
            f"| {label} | {seconds[name]:.1f} | {audio_seconds / seconds[name]:.1f} "
            f"| {peaks[name] / 1e9:.2f} GB | {wer:.2%} |"
        )
    speed_up = seconds["Transformers"] / seconds["Sonant"]
    print(f"\nSonant is {speed_up:.2f} times as fast.")
    return 0 if speed_up >= TARGET_SPEED_UP and peaks["Sonant"] < TARGET_BYTES else 1


if __name__ == "__main__":
    sys.exit(main())
