"""Trains the default voice, and measures it.

    python benchmarks/voice.py train RUN      # the default run, scored on the test sentences
    python benchmarks/voice.py control RUN    # RUN without the guide; draws docs/images/guide.svg
    python benchmarks/voice.py speed RUN      # synthesis against real time; memory; batches
    python benchmarks/voice.py suspects RUN   # a run with wrong transcripts, and what it lists

The exit status is 1 if a target is missed.
"""

import json
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from setting import DATA, ROOT, SONANT

import sonant
from sonant.files import read_records
from sonant.losses.attention_scores import MONOTONIC

TRAIN, TEST = DATA / "voice" / "train.jsonl", DATA / "voice" / "test.jsonl"
AVERAGED_STEPS, PLANTED = 20, 12


def train_voice(run, *options, corpus=TRAIN):
    command = *SONANT, "train-voice", corpus, "--out", run, *options
    return subprocess.Popen(list(map(str, command)))


def train(run):
    if train_voice(run).wait():
        return False
    seconds = max(line.get("seconds", 0) for line in read_records(run / "metrics.jsonl"))
    result = sonant.evaluate(TEST, run, recognizer="wav2vec2")
    print(f"Trained in {seconds / 60:.1f} minutes. {result}")
    return result.cer <= 0.25 and not result.unstopped and seconds <= 7_200


def monotonicity(run):
    """For each step, the mean over the training batches of the last few."""
    values = [x["monotonicity"] for x in read_records(run / "metrics.jsonl") if "loss" in x]
    return np.array([np.mean(values[:n][-AVERAGED_STEPS:]) for n in range(1, len(values) + 1)])


def first_monotonic(curve):
    return next((step for step, value in enumerate(curve, 1) if value >= MONOTONIC), None)


def control(run):
    """It is the same run, with the same schedule, so it is stopped rather than made shorter."""
    guided, folder = monotonicity(run), run.with_name(f"{run.name}-unguided")
    last = 3 * first_monotonic(guided)
    process = train_voice(folder, "--recipe", run / "recipe.toml", "--set", "loss.guide_weight=0")
    while process.poll() is None and len(monotonicity(folder)) < last:
        time.sleep(5)
    process.send_signal(signal.SIGTERM)
    process.wait()
    unguided = monotonicity(folder)[:last]
    print(
        f"Monotonic from step {last // 3} with the guide. Without it: from step "
        f"{first_monotonic(unguided)}, and at most {unguided.max():.0%} in {len(unguided)} steps."
    )
    figure = Figure(figsize=(6.4, 3), layout="constrained")
    axes = figure.add_subplot(xlabel="Step", ylabel="Monotonicity", xlim=(0, last))
    for name, curve in (("With the guide", guided[:last]), ("Without it", unguided)):
        axes.plot(np.arange(len(curve)) + 1, curve, label=name)
    axes.axhline(MONOTONIC, color="grey", linestyle=":", label="Counts as monotonic")
    axes.legend(frameon=False, loc="center right")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(ROOT / "docs/images/guide.svg", metadata={"Date": None})
    return len(unguided) == last and first_monotonic(unguided[:-1]) is None


def speed(run):
    voice, texts = sonant.load(run), [each.text for each in sonant.read_corpus(TEST)]
    voice.speak(texts[0])

    def timed(name, speak):
        started = time.perf_counter()
        speeches = speak()
        seconds, audio = time.perf_counter() - started, sum(each.duration for each in speeches)
        print(f"| {name} | {audio:.0f} s | {seconds:.2f} s | {audio / seconds:.0f} |")
        ratios.append(audio / seconds)
        return speeches

    ratios = []
    print("| Text | Speech | Time | Times real time |\n|---|---|---|---|")
    alone = timed("50 sentences, a call for each", lambda: [voice.speak(each) for each in texts])
    batched = timed("50 sentences, in batches", lambda: list(voice.speak_all(texts)))
    for count in (5, 50, 500):
        text = " ".join((texts * 10)[:count])
        timed(f"One text of {count:,} sentences", lambda text=text: [voice.speak(text)])
    same = sum(map(np.array_equal, alone, batched))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(f"{same} of {len(texts)} have the same samples in a batch. Peak memory: {peak:.2f} GB.")
    return min(ratios) >= 10 and peak < 1 and same == len(texts)


def suspects(run):
    """Half of the planted transcripts are another utterance's, and half are cut in half."""
    rows = [{"id": e.id, "audio": str(e.audio), "text": e.text} for e in sonant.read_corpus(TRAIN)]
    planted = np.random.default_rng(1).choice(len(rows), PLANTED, replace=False)
    for number, index in enumerate(planted):
        words = rows[index]["text"].split()
        halved = " ".join(words[: len(words) // 2])
        rows[index]["text"] = halved if number % 2 else rows[index - 1]["text"]
    corpus = run.with_suffix(".jsonl")
    corpus.write_text("".join(json.dumps(row) + "\n" for row in rows))
    train_voice(run, "--steps", 600, corpus=corpus).wait()
    held_out = {row["id"] for row in read_records(run / "held_out.jsonl")}
    wrong = {rows[index]["id"] for index in planted} - held_out
    listed = [each["id"] for each in json.loads((run / "samples.json").read_text())["suspects"]]
    found = len(wrong.intersection(listed))
    print(f"The report lists {len(listed)} utterances, with {found} of the {len(wrong)} planted.")
    return found > len(wrong) / 2


if __name__ == "__main__":
    measures = {each.__name__: each for each in (train, control, speed, suspects)}
    if len(sys.argv) != 3 or sys.argv[1] not in measures:
        sys.exit(__doc__)
    sys.exit(not measures[sys.argv[1]](Path(sys.argv[2])))
