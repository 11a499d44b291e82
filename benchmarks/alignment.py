"""Measures word times, and the alignment of four hours to a text that is not quite right.

    python benchmarks/alignment.py [--manifest FILE] [--hours H]

The four hours are wav2vec2's emissions for the manifest's clips, shuffled again and again.
Each clip is a sentence. 10% of them are removed from the text, and as many are invented: they come
from the training set. The aligner runs in a process of its own. The exit status is 1 if a target is
missed.
"""

import argparse
import json
import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from setting import DATA, describe_machine, peak_bytes

import sonant
from sonant.audio.loudness import measure_levels
from sonant.decode.align import force_align
from sonant.decode.align.transcript import tokenize_text
from sonant.decode.align.trellis import Emissions
from sonant.decode.words import CTC_WORD_EDGES, FrameTiming, Timeline

FRAME_SECONDS, STRIDE, CHANGED = 0.02, 320, 0.1


def rows_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def edge_errors(words, references, normalizer):
    """The reference splits hyphenated words, so each of ours takes as many as it has parts."""
    references = iter(references)
    for word in words:
        if parts := [next(references) for part in word.word.split("-") if normalizer(part)]:
            yield from (abs(word.start - parts[0]["start"]), abs(word.end - parts[-1]["end"]))
    assert next(references, None) is None


def word_edges(model):
    folder = DATA / "librispeech"
    fitted = [
        error
        for row in rows_of(folder / "aligned.jsonl")
        for error in edge_errors(
            model.align(folder / row["audio"], row["text"]).words, row["words"], model.normalizer
        )
    ]
    yield "Word edges on `aligned`, the calibration set", 1e3 * np.mean(fitted), "ms", None
    folder = DATA / "long"
    references = [w for row in rows_of(folder / "printing.segments.jsonl") for w in row["words"]]
    result = model.align(folder / "printing.mp3", (folder / "printing.txt").read_text())
    errors = list(edge_errors(result.words, references, model.normalizer))
    yield "Word edges on `printing`", 1e3 * np.mean(errors), "ms", ("at most", 30)
    yield "Its words called unspoken", sum(w.status == "unspoken" for w in result.words), "", None
    yield "Its stretches called untranscribed", len(result.untranscribed), "", None


def aligned(clips, order, text, vocabulary, normalizer):
    """In a worker: the result, its seconds, and the process's peak memory."""
    began, emissions = time.perf_counter(), Emissions(vocabulary)
    for index in order:
        emissions.push(clips[index][0])
    levels = np.concatenate([clips[index][1] for index in order])
    timing = FrameTiming(FRAME_SECONDS, CTC_WORD_EDGES)
    timeline = Timeline(timing, len(levels) * FRAME_SECONDS, levels)
    result = force_align(
        tokenize_text(text, vocabulary, normalizer), emissions, vocabulary, timeline
    )
    return *result, time.perf_counter() - began, peak_bytes()


def imperfect_text(clips, texts, hours, vocabulary, normalizer, separator):
    rng = np.random.default_rng(0)
    frames = np.array([len(log_probs) for log_probs, _ in clips])
    rounds = int(hours * 3_600 / FRAME_SECONDS / frames.sum()) + 1
    order = np.concatenate([rng.permutation(len(clips)) for _ in range(rounds)])
    order = order[: np.searchsorted(frames[order].cumsum() * FRAME_SECONDS, hours * 3_600) + 1]
    joins = np.r_[0, frames[order].cumsum()] * FRAME_SECONDS
    unread = [row["text"] for row in rows_of(DATA / "librispeech" / "train.jsonl")]
    removed = rng.random(len(order)) < CHANGED
    lines = []  # Each with its place among the spoken sentences, if it has one.
    for place, index in enumerate(order):
        lines += [(None, str(rng.choice(unread)))] * int(rng.random() < CHANGED)
        lines += [] if removed[place] else [(place, texts[index])]

    def run(sentences):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
            job = clips, order, separator.join(sentences), vocabulary, normalizer
            words, *rest = worker.submit(aligned, *job).result()
        words = iter(words)
        return [[next(words) for _ in each.split()] for each in sentences], *rest

    right, false_stretches, *_ = run([texts[index] for index in order])
    sentences, stretches, seconds, peak = run([text for _, text in lines])
    # A sentence counts as reported if four fifths of it are.
    invented, moved = [], []
    for (place, _), words in zip(lines, sentences, strict=True):
        if place is None:
            invented.append(np.mean([word.status == "unspoken" for word in words]) >= 0.8)
        else:
            pairs = zip(words, right[place], strict=True)
            moved += [max(abs(a.start - b.start), abs(a.end - b.end)) > 0.0505 for a, b in pairs]
    starts, ends = np.array([(each.start, each.end) for each in stretches]).T
    lacking = [
        np.mean([((starts < w.end) & (w.start < ends)).any() for w in right[place]]) >= 0.8
        for place in np.flatnonzero(removed)
    ]
    wrongly = np.mean([word.status == "unspoken" for words in right for word in words])
    yield f"Aligning {joins[-1] / 3_600:.1f} hours", seconds, "s", ("at most", 60)
    yield "Its peak memory", peak / 1e6, "MB", ("at most", 500)
    yield f"Of {len(lacking)} removed, reported", 100 * np.mean(lacking), "%", ("at least", 95)
    yield f"Of {len(invented)} invented, reported", 100 * np.mean(invented), "%", ("at least", 95)
    yield "Other words within 50 ms", 100 - 100 * np.mean(moved), "%", ("at least", 98)
    yield "With the right text, words called unspoken", 100 * wrongly, "%", None
    yield "With the right text, stretches called untranscribed", len(false_stretches), "", None


def show(figures):
    """Print each, and return whether all meet their targets."""
    met = True
    for name, value, unit, target in figures:
        good = not target or (value <= target[1] if target[0] == "at most" else value >= target[1])
        aim = f"{target[0]} {target[1]}{'' if good else ', missed'}" if target else ""
        print(f"| {name} | {value:.4g} {unit} | {aim} |", flush=True)
        met &= good
    return met


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--manifest", default=DATA / "librispeech" / "test.jsonl")
    parser.add_argument("--hours", type=float, default=4)
    options = parser.parse_args()
    print(f"{describe_machine()}\n\n| Figure | Measured | Target |\n|---|---|---|")
    model, corpus = sonant.load("wav2vec2"), sonant.read_corpus(options.manifest)
    met = show(word_edges(model))
    waves = [sonant.read_audio(each.audio, model.sample_rate) for each in corpus]
    clips = [
        (log_probs, measure_levels(wave, model.sample_rate, STRIDE, len(log_probs)))
        for wave, log_probs in zip(waves, model.log_probs(waves, sample_rate=16_000), strict=True)
    ]
    job = clips, [each.text for each in corpus], options.hours, model.vocabulary, model.normalizer
    for name, separator in (("A sentence on each line", "\n"), ("All on one line", " ")):
        print(f"| **{name}** | | |")
        met &= show(imperfect_text(*job, separator))
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
