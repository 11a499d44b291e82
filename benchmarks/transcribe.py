"""Times a model from samples to text, beside Transformers, ONNX Runtime, OpenVINO and onnx-asr.

    python benchmarks/transcribe.py [MANIFEST] [--model wav2vec2] [--seconds S] [--rounds N]
                                    [--systems PATTERN...] [--docs]

Each system runs warm in a process of its own. They take turns on the same clips, so that a busy
moment costs all alike, and each gets its median over the rounds. Sonant runs with its defaults, so
Parakeet's times include speech detection. The first run exports the model to ONNX, into the cache
of `setting.py`. It needs Linux and the `benchmarks` extra, and 20 GB of memory for all of
Parakeet's systems at once. The exit status is 1 if a target is missed.
"""

import argparse
import itertools
import multiprocessing
import re
import sys
import timeit
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

import numpy as np
import runtimes
from setting import (
    CORES,
    DATA,
    PEAK_BYTES,
    RATE,
    ROOT,
    describe_machine,
    has_instructions,
    in_new_process,
    peak_bytes,
)
from transcripts import normalizer_for

import sonant
from sonant.kernels import library
from sonant.text import Score, score

# A system is broken, and its speed void, if its WER is this much worse than that of Transformers.
# On little audio it must also be worse by several words.
BROKEN_WER, BROKEN_WORDS = 0.01, 6
# The calls that are made of a list of clips. The peers get the first, and run one clip at a time.
FEEDS = {
    "": lambda waves: [waves],
    "one clip at a time": lambda waves: [[wave] for wave in waves],
    "joined in one recording": lambda waves: [[np.concatenate(waves)]],
}


class Cost(NamedTuple):
    """The multiplications and additions of a network's matmuls and convolutions."""

    frames_per_second: float
    per_frame: float
    per_pair_of_frames: float

    def operations(self, seconds):
        frames = seconds * self.frames_per_second
        return frames * (self.per_frame + frames * self.per_pair_of_frames)


# Each of Parakeet's 24 layers has 23 matrices' worth of 1,024 x 1,024 weights, and three products
# for a pair of frames. Subsampling and the head take 11 million more multiplications. Left out are
# the token loop, and the projection of the positions, which does not depend on the audio.
COSTS = {
    "parakeet": Cost(12.5, 2 * (24 * 23 * 1_024**2 + 11e6), 2 * 24 * 3 * 1_024),
    "wav2vec2": Cost(50, 278.3e6, 36_864),
}
# Sonant's precision, the peers that it is compared with, and the least speed-up over their fastest.
TARGETS = {
    "parakeet": [
        ("int8", "ONNX Runtime", 1.3),
        ("int8", "onnx-asr", None),
        ("int8", "OpenVINO", None),
        ("float32", "Transformers", 1.3),
        ("float32", "ONNX Runtime.* float32", None),
    ],
    "wav2vec2": [("int8", "", 1.3), ("float32", "float32", 1), ("float32", "Transformers", 1.3)],
}

loaded = []  # In a worker, its runtime.


class System(NamedTuple):
    runtime: str
    precision: str
    feed: str = ""

    @property
    def label(self):
        return ", ".join(filter(None, (self.runtime, self.feed)))

    def __str__(self):
        return f"{self.label} in {self.precision}"


class Result(NamedTuple):
    by_round: np.ndarray
    peak: int
    score: Score

    @property
    def seconds(self):
        return np.median(self.by_round)


def start(load):
    loaded.append(load())


def transcribe(calls):
    """In a worker: the texts, the seconds taken, and the process's peak memory so far."""
    texts, seconds = zip(*map(loaded[0].transcribe, calls), strict=True)
    return [text for each in texts for text in each], sum(seconds), peak_bytes()


def export(model):
    import onnx_export

    onnx_export.export(model, runtimes.onnx_folder(model))


def packed_int8_matmul(matrix):
    """oneDNN's, with the weights packed beforehand. Only then is AMX kept busy."""
    import torch

    weights = torch.ops.onednn.qlinear_prepack(matrix, matrix.shape)
    inputs = matrix.view(torch.uint8), 1.0, 0, weights, torch.ones(1), torch.zeros(1, dtype=int)
    no_epilogue = None, 1.0, 0, torch.float32, "none", [], ""
    return partial(torch.ops.onednn.qlinear_pointwise, *inputs, *no_epilogue)


def matmul_rates():
    """The most operations a second of PyTorch or NumPy in a large matmul, by precision."""
    import torch

    torch.set_num_threads(CORES)
    rates = {}
    for name, size in itertools.product(("float32", "bfloat16", "int8"), (1_024, 1_536)):
        if name == "bfloat16" and not has_instructions("bf16"):
            continue
        matrix = (10 * torch.randn(size, size)).to(getattr(torch, name))
        matmuls = [partial(torch._int_mm if name == "int8" else torch.mm, matrix, matrix)]
        if name == "float32":  # PyTorch's library is not at its best on AMD's processors.
            matmuls.append(partial(np.matmul, matrix.numpy(), matrix.numpy()))
        if name == "int8" and has_instructions("vnni"):
            matmuls.append(packed_int8_matmul(matrix))
        best = min(min(timeit.repeat(each, number=1, repeat=40)) for each in matmuls)
        rates[name] = max(rates.get(name, 0), 2 * size**3 / best)
    return rates


def process():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def best_rates(*earlier):
    """A shared machine is not always at its best, so it is asked more than once."""
    rates = in_new_process(matmul_rates)
    return {name: max(each[name] for each in (rates, *earlier)) for name in rates}


def choose_clips(corpus, seconds):
    """Evenly spread over the corpus, and about this long in all."""
    count = np.clip(round(seconds / np.mean([clip.duration for clip in corpus])), 1, len(corpus))
    return [corpus[index * len(corpus) // count] for index in range(count)]


def choose_systems(model, patterns):
    """Sonant's other feeds are timed in int8, where their overheads count most."""
    systems = [
        System(*pair, feed)
        for pair in runtimes.available(model)
        for feed in (FEEDS if pair == ("Sonant", "int8") else [""])
    ]
    return [s for s in systems if any(re.search(p, str(s), re.IGNORECASE) for p in patterns)]


def race(model, systems, clips, rounds):
    """Each system's result. The feeds of one runtime share a process."""
    waves, runs = [sonant.read_audio(clip.audio, RATE) for clip in clips], {s: [] for s in systems}
    needs_onnx = any(system.runtime not in ("Sonant", "Transformers") for system in systems)
    if needs_onnx and not runtimes.onnx_folder(model).exists():
        in_new_process(export, model)
    with ExitStack() as stack:
        workers = {}
        for system in systems:
            if (key := system[:2]) not in workers:
                workers[key] = stack.enter_context(process())
                workers[key].submit(start, runtimes.available(model)[key]).result()
            # Sonant compiles each shape. The others only allocate, most for the longest clip.
            warm_up = waves if system.runtime == "Sonant" else [max(waves, key=len)]
            workers[key].submit(transcribe, FEEDS[system.feed](warm_up)).result()
        for turn in range(rounds):
            print(f"Round {turn + 1} of {rounds}", file=sys.stderr)
            for system in systems[:: -1 if turn % 2 else 1]:
                calls = FEEDS[system.feed](waves)
                runs[system].append(workers[system[:2]].submit(transcribe, calls).result())
    normalize, results = normalizer_for(model), {}
    reference = " ".join(normalize(clip.text) for clip in clips)
    for system, each in runs.items():
        texts, seconds, peaks = zip(*each, strict=True)
        errors = score([reference], [" ".join(map(normalize, texts[-1]))])
        results[system] = Result(np.array(seconds), max(peaks), errors)
    return results


def is_broken(system, results):
    """Without Transformers, the best of the others is the standard."""
    best = min(results.values(), key=lambda result: result.score.wer)
    standard = results.get(System("Transformers", "float32"), best).score
    margin = max(BROKEN_WER, BROKEN_WORDS / standard.words)
    return results[system].score.wer >= standard.wer + margin


def speed_ups(model, results):
    """Sonant, the peer, the ratio of their times in each round, and the target."""
    peers = [s for s in results if s.runtime != "Sonant" and not is_broken(s, results)]
    for precision, pattern, target in TARGETS[model]:
        rivals = [peer for peer in peers if re.search(pattern, str(peer))]
        for ours in results:
            if rivals and ours[:2] == ("Sonant", precision):
                theirs = min(rivals, key=lambda peer: results[peer].seconds)
                yield ours, theirs, results[theirs].by_round / results[ours].by_round, target


def misses(model, results):
    for ours, theirs, ratios, target in speed_ups(model, results):
        if target and np.median(ratios) < target:
            yield f"{ours} is {np.median(ratios):.2f} times as fast as {theirs}, not {target}."
    for system, result in results.items():
        if is_broken(system, results):
            yield f"{system} has a WER of {result.score.wer:.2%}, so its speed is void."
    for precision, limit in PEAK_BYTES[model].items():
        if (result := results.get(System("Sonant", precision))) and result.peak > limit:
            yield f"Sonant in {precision} takes {result.peak / 1e9:.2f} GB, over {limit / 1e9:g}."


def tables(model, results, limits, audio_seconds):
    yield "| Runtime | Precision | Seconds | Times real time | Share of peak | Memory | WER |"
    yield "|---" * 7 + "|"
    for system, result in results.items():
        seconds, flag = result.seconds, ", broken" * is_broken(system, results)
        share = f"{limits[system.precision] / seconds:.0%}" if system.precision in limits else ""
        yield (
            f"| {system.label} | {system.precision} | {seconds:.2f} "
            f"| {audio_seconds / seconds:.1f} | {share} | {result.peak / 1e9:.2f} GB "
            f"| {result.score.wer:.2%}{flag} |"
        )
    yield "\n| System | Peer | Median speed-up (range over rounds) |\n|---|---|---|"
    for ours, theirs, ratios, _ in speed_ups(model, results):
        spread = f"{ratios.min():.2f} to {ratios.max():.2f}"
        yield f"| {ours} | {theirs} | {np.median(ratios):.2f} times ({spread}) |"


def plot(results, limits, audio_seconds, path):
    from matplotlib.figure import Figure

    groups = {}
    for system, result in results.items():
        groups.setdefault(system.precision, {})[system.label] = audio_seconds / result.seconds
    figure = Figure(figsize=(7, 1.2 + 0.3 * len(results)), layout="constrained")
    heights = [len(group) for group in groups.values()]
    rows = figure.subplots(len(groups), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    for axes, (precision, speeds) in zip(rows, groups.items(), strict=True):
        colours = ["#1f6feb" if label.startswith("Sonant") else "#9aa4b2" for label in speeds]
        bars = axes.barh(list(speeds), list(speeds.values()), color=colours)
        axes.bar_label(bars, fmt="%.1f", padding=3)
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
    parser.add_argument("--model", choices=list(COSTS), default="parakeet")
    parser.add_argument("--seconds", type=float, default=120, help="of audio in each round")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--systems",
        nargs="+",
        default=[""],
        metavar="PATTERN",
        help="those whose names match, such as int8 or 'Sonant in float32'",
    )
    parser.add_argument("--docs", action="store_true", help="renew docs/benchmarks.md")
    options = parser.parse_args()
    model, systems = options.model, choose_systems(options.model, options.systems)
    if not systems:
        parser.error(
            f"--systems matches none of: {'; '.join(map(str, choose_systems(model, [''])))}"
        )
    if options.docs and model != "parakeet":
        parser.error("--docs renews only Parakeet's figures")
    clips = choose_clips(sonant.read_corpus(options.manifest), options.seconds)
    before, results = best_rates(), race(model, systems, clips, options.rounds)
    rates = best_rates(before)

    operations = sum(COSTS[model].operations(clip.duration) for clip in clips)
    limits = {precision: operations / rate for precision, rate in rates.items()}
    audio_seconds = sum(clip.duration for clip in clips)
    peaks = ", ".join(f"{rate / 1e9:,.0f} in {precision}" for precision, rate in rates.items())
    heading = (
        f"{describe_machine()}, {library.load().instruction_sets[0]}; {len(clips)} clips, "
        f"{audio_seconds:.0f} s of audio, medians of {options.rounds}.\n"
        f"A second of audio takes {operations / audio_seconds / 1e9:.1f} billion operations. "
        f"The peak, in billions a second: {peaks}.\n"
    )
    text = "\n".join([heading, *tables(model, results, limits, audio_seconds)])
    print(text)
    if options.docs:
        page = ROOT / "docs" / "benchmarks.md"
        block = r"(?s)(?<=<!-- measured -->\n).*?(?=\n<!-- end -->)"
        page.write_text(re.sub(block, lambda _: text, page.read_text(), count=1))
        plot(results, limits, audio_seconds, page.parent / "images" / "speed.svg")
    return "\n".join(misses(model, results)) or 0


if __name__ == "__main__":
    sys.exit(main())
