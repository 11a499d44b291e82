"""Times the default model, from files to text, beside Transformers, ONNX Runtime and OpenVINO.

    python benchmarks/transcribe.py [MANIFEST] [--every N] [--onnx DIR] [--docs]

Each runs warm in a process of its own, and they take turns on small groups of clips, so that a busy
moment costs all alike. It needs Linux and the `benchmarks` extra. The exit status is 1 if a target
is missed.
"""

import argparse
import multiprocessing
import re
import sys
import tempfile
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import runtimes
from setting import CORES, DATA, ROOT, describe_machine, peak_bytes

import sonant
from sonant.kernels import library
from sonant.text import score

GROUP_SIZE = 4
# The multiplications and additions of the default model: for each frame, and each pair of frames.
FRAME_OPERATIONS, PAIR_OPERATIONS, FRAMES_PER_SECOND = 278.3e6, 36_864, 50
# A peer whose WER is this much worse than that of Transformers is broken, and its speed is void.
BROKEN_WER = 0.01

loaded = []  # In a worker, its runtime.


class Result(NamedTuple):
    by_group: np.ndarray
    peak: int
    wer: float

    @property
    def seconds(self):
        return self.by_group.sum()


def start(load, folder):
    loaded.append(load(folder))


def transcribe(paths):
    """In a worker: the texts, the seconds taken, and the process's peak memory so far."""
    began = time.perf_counter()
    texts = loaded[0](paths)
    return texts, time.perf_counter() - began, peak_bytes()


def product_rates():
    """The most operations a second of PyTorch or NumPy in a large matmul, by precision."""
    import torch

    torch.set_num_threads(CORES)
    rates, size = {}, 1_536
    for name in ("float32", "bfloat16", "int8"):
        if name == "bfloat16" and not runtimes.has_instructions("bf16"):
            continue
        matrix = (10 * torch.randn(size, size)).to(getattr(torch, name))
        matmuls = [partial(torch._int_mm if name == "int8" else torch.mm, matrix, matrix)]
        if name == "float32":  # PyTorch's library is not at its best on AMD's processors.
            matmuls.append(partial(np.matmul, matrix.numpy(), matrix.numpy()))
        best = min(min(timeit.repeat(each, number=1, repeat=40)) for each in matmuls)
        rates[name] = 2 * size**3 / best
    return rates


def process():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def best_rates(*earlier):
    """A shared machine is not always at its best, so it is asked more than once."""
    with process() as timer:
        rates = timer.submit(product_rates).result()
    return {name: max(each[name] for each in (rates, *earlier)) for name in rates}


def race(clips, folder):
    """Each runtime's result."""
    with process() as exporter:
        exporter.submit(runtimes.export, folder).result()
    workers, runs = {name: process() for name in runtimes.available()}, {}
    # The longest clip of each doubling of length: Sonant compiles those, and the others allocate.
    by_length = sorted(clips, key=lambda clip: clip.duration)
    octaves = {int(clip.duration).bit_length(): clip.audio for clip in by_length}
    for name, load in runtimes.available().items():
        workers[name].submit(start, load, folder).result()
        workers[name].submit(transcribe, list(octaves.values())).result()
    for at in range(0, len(clips), GROUP_SIZE):
        paths = [clip.audio for clip in clips[at : at + GROUP_SIZE]]
        for name in list(workers)[:: -1 if at // GROUP_SIZE % 2 else 1]:
            runs.setdefault(name, []).append(workers[name].submit(transcribe, paths).result())
    results = {}
    for name, worker in workers.items():
        worker.shutdown()
        texts, seconds, peaks = zip(*runs[name], strict=True)
        wer = score([clip.text for clip in clips], [text for each in texts for text in each]).wer
        results[name] = Result(np.array(seconds), max(peaks), wer)
    return results


def is_broken(name, results):
    return results[name].wer >= results["Transformers", "float32"].wer + BROKEN_WER


def claims(results):
    """Each figure that has a target: its name, its value, the target, and whether it is met."""
    exact, int8 = results["Sonant", "float32"], results["Sonant", "int8"]
    peers = [name for name in results if name[0] != "Sonant" and not is_broken(name, results)]
    peers.sort(key=lambda name: results[name].seconds)
    fastest_exact = next(name for name in peers if name[1] == "float32")
    for name, ours, theirs, target in (
        ("float32, against the fastest float32 peer", exact, results[fastest_exact], 1),
        ("float32, against Transformers", exact, results["Transformers", "float32"], 1.3),
        ("int8, against the fastest peer", int8, results[peers[0]], 1.3),
    ):
        ratio, each = theirs.seconds / ours.seconds, theirs.by_group / ours.by_group
        measured = f"{ratio:.2f} times ({each.min():.2f} to {each.max():.2f})"
        yield name, measured, f"{target:g}", ratio >= target
    change = 100 * (int8.wer - exact.wer)
    yield "int8, WER against float32", f"{change:+.2f} points", "0.2", abs(change) <= 0.2
    for name, peak, limit in (("float32", exact.peak, 1e9), ("int8", int8.peak, 6e8)):
        yield f"{name}, peak memory", f"{peak / 1e6:.0f} MB", f"{limit / 1e6:,.0f}", peak <= limit


def tables(results, limits, audio_seconds):
    yield "| Runtime | Precision | Seconds | Times real time | Share of peak | Memory | WER |"
    yield "|---" * 7 + "|"
    for (name, precision), (by_group, peak, wer) in results.items():
        seconds, flag = by_group.sum(), ", broken" * is_broken((name, precision), results)
        share = f"{limits[precision] / seconds:.0%}" if precision in limits else ""
        yield (
            f"| {name} | {precision} | {seconds:.1f} | {audio_seconds / seconds:.1f} | {share} "
            f"| {peak / 1e9:.2f} GB | {wer:.2%}{flag} |"
        )
    yield "\n| Sonant | Speed-up (range over groups of four files) |\n|---|---|"
    for name, value, *_ in claims(results):
        if "times" in value:  # The other claims repeat the table above.
            yield f"| {name} | {value} |"


def plot(results, limits, audio_seconds, path):
    from matplotlib.figure import Figure

    precisions = ("float32", "bfloat16", "int8")
    figure = Figure(figsize=(7, 3.6), layout="constrained")
    groups = [{n: r for (n, p), r in results.items() if p == each} for each in precisions]
    rows = figure.subplots(3, sharex=True, height_ratios=[len(group) for group in groups])
    for axes, precision, group in zip(rows, precisions, groups, strict=True):
        speeds = [audio_seconds / result.seconds for result in group.values()]
        colours = ["#1f6feb" if name == "Sonant" else "#9aa4b2" for name in group]
        axes.bar_label(axes.barh(list(group), speeds, color=colours), fmt="%.1f", padding=3)
        limit = (
            f": the peak allows {audio_seconds / limits[precision]:.0f}"
            if precision in limits
            else ""
        )
        axes.set_title(precision + limit, loc="left", fontsize=10)
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)
    rows[-1].set_xlabel("Seconds of speech transcribed in one second")
    figure.savefig(path, metadata={"Date": None})


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("manifest", nargs="?", default=DATA / "librispeech" / "test.jsonl")
    parser.add_argument("--every", type=int, default=1, help="use only every Nth clip")
    parser.add_argument("--onnx", type=Path, help="a folder to keep the exported models in")
    parser.add_argument("--docs", action="store_true", help="renew docs/benchmarks.md")
    options = parser.parse_args()
    clips = sonant.read_corpus(options.manifest)[:: options.every]
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.onnx or Path(scratch)
        folder.mkdir(exist_ok=True)
        before, results = best_rates(), race(clips, folder)
    rates = best_rates(before)

    frames = [clip.duration * FRAMES_PER_SECOND for clip in clips]
    operations = sum(n * (FRAME_OPERATIONS + n * PAIR_OPERATIONS) for n in frames)
    limits = {precision: operations / rate for precision, rate in rates.items()}
    audio_seconds = sum(clip.duration for clip in clips)
    peaks = ", ".join(f"{rate / 1e9:,.0f} in {precision}" for precision, rate in rates.items())
    heading = (
        f"{describe_machine()}, {library.load().instruction_sets[0]}; {len(clips)} clips, "
        f"{audio_seconds:.0f} s of audio.\nThe peak, in billions of operations a second: {peaks}.\n"
    )
    text = "\n".join([heading, *tables(results, limits, audio_seconds)])
    print(text)
    if options.docs:
        page = ROOT / "docs" / "benchmarks.md"
        block = r"(?s)(?<=<!-- measured -->\n).*?(?=\n<!-- end -->)"
        page.write_text(re.sub(block, lambda _: text, page.read_text(), count=1))
        plot(results, limits, audio_seconds, page.parent / "images" / "speed.svg")
    missed = [
        f"{n}: {value}, target {target}" for n, value, target, met in claims(results) if not met
    ]
    return "\n".join(missed) or 0


if __name__ == "__main__":
    sys.exit(main())
