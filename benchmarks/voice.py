"""Trains the default voice, and measures it or any other.

    python benchmarks/voice.py train RUN       # the default run, its teacher's WER, and `score`
    python benchmarks/voice.py score VOICE     # the test sentences, single words, and a page
    python benchmarks/voice.py speed VOICE     # synthesis against real time; memory; batches
    python benchmarks/voice.py buzz RUN        # DNSMOS by vocoder; needs `pip install speechmos`
    python benchmarks/voice.py control RUN     # RUN's teacher unguided; draws docs/images/guide.svg
    python benchmarks/voice.py suspects RUN    # a run with wrong transcripts, and what it lists

The exit status is 1 if a target is missed.
"""

import difflib
import json
import re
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
from sonant.audio.griffin_lim import griffin_lim
from sonant.audio.loudness import trim_and_normalize
from sonant.files import read_records
from sonant.losses.attention_scores import MONOTONIC
from sonant.text.dates import expand_dates
from sonant.text.phonemes import spell_out
from sonant.text.scoring_normalizers import normalize_english

TRAIN, TEST = DATA / "voice" / "train.jsonl", DATA / "voice" / "test.jsonl"
AVERAGED_STEPS, PLANTED = 20, 12
_WORDS = """
    hello eleven kitchen carrot Friday castle pillow teacher winter bicycle island thunder napkin
    village guitar shadow lemon singer jacket forest Boston Margaret Egypt Nakamura yesterday voice
"""
SHORT_TEXTS = {
    "Words": _WORDS.split(),
    "Dates": [
        "March 3, 1999", "July 4th", "25 December 2010", "2024-03-15", "9/30/2001", "Feb. 14",
        "1 May 1851", "August 22, 2030",
    ],
    "Prices": ["$4.50", "$19.99", "$250", "$3 million", "£60", "€15", "$1,750", "$85.20"],
    "Acronyms": ["FBI", "NASA", "BBC", "USA", "GPS", "DVD", "UNICEF", "MRI"],
}  # fmt: skip


def train_voice(run, *options, corpus=TRAIN):
    command = *SONANT, "train-voice", corpus, "--out", run, *options
    return subprocess.Popen(list(map(str, command)))


def train(run):
    started = time.monotonic()
    if train_voice(run).wait():
        return False
    minutes = (time.monotonic() - started) / 60
    print(
        f"Trained in {minutes:.1f} minutes. The teacher: {sonant.evaluate(TEST, run / 'teacher')}"
    )
    return score(run) and minutes <= 60


def score(name):
    voice, recognizer = sonant.load(str(name)), sonant.load("parakeet")

    def transcribe(text):
        samples = voice.speak(text).samples
        return recognizer.transcribe(samples, sample_rate=voice.sample_rate, language="en").text

    def compared(text):
        """The same for "the 3rd of March" and "3 March", and for "F B I" and "FBI"."""
        spelled = normalize_english(spell_out(expand_dates(text)))
        return re.sub(r"(?<=\d)(st|nd|rd|th)|\b(the|of)\b|[\s,]", "", spelled)

    print(result := sonant.evaluate(TEST, voice, recognizer=recognizer))
    understood = 0
    for kind, texts in SHORT_TEXTS.items():
        wrong = {x: found for x in texts if compared(found := transcribe(x)) != compared(x)}
        understood += len(texts) - len(wrong)
        print(f"{kind}: {len(texts) - len(wrong)} of {len(texts)} are understood. {wrong}")
    page = " ".join(each.text for each in sonant.read_corpus(TEST))
    said, found = (normalize_english(each).split() for each in (page, transcribe(page)))
    # Two words that are written as one, such as "Delmar", are replaced and not lost.
    edits = difflib.SequenceMatcher(None, said, found, autojunk=False).get_opcodes()
    lost = [
        word for edit, start, stop, *_ in edits if edit == "delete" for word in said[start:stop]
    ]
    print(f"As one page, of {len(said)} words these are lost: {lost}")
    most = 0.05 if str(name).startswith("piper:") else 0.1
    return result.wer <= most and understood >= 40 and not lost


def buzz(run):
    """DNSMOS predicts listeners' ratings, from 1 to 5. It is given 9 s at a time."""
    from speechmos import dnsmos

    voice, utterances = sonant.load(run), list(sonant.read_corpus(TEST))
    speaker, rate, length = voice.synthesizer, voice.sample_rate, 144_160

    def plain(text):
        mels = np.concatenate([speaker.predict_mels(x.ids) for x in speaker.encode(text).sentences])
        magnitudes = speaker.to_magnitudes(mels)
        phases = np.random.default_rng(0).uniform(0, 2 * np.pi, magnitudes.shape)
        return griffin_lim(magnitudes, phases.astype(np.float32), 32)

    makers = {
        "Recordings": lambda each: trim_and_normalize(sonant.read_audio(each.audio, rate), rate),
        "Griffin-Lim alone": lambda each: plain(each.text),
        "The voice": lambda each: voice.speak(each.text).samples,
    }
    ratings = {}
    for name, make in makers.items():
        samples = np.concatenate(list(map(make, utterances)))
        samples = (0.07 * samples / samples.std()).clip(-1, 1)
        parts = samples[: len(samples) // length * length].reshape(-1, length)
        ratings[name] = np.mean([dnsmos.run(each, rate)["p808_mos"] for each in parts])
        print(f"{name}: P.808 {ratings[name]:.2f}")
    return ratings["The voice"] > ratings["Griffin-Lim alone"]


def monotonicity(run):
    """For each step, the mean over the training batches of the last few."""
    lines = read_records(run / "teacher" / "metrics.jsonl")
    values = [each["monotonicity"] for each in lines if "loss" in each]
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
    voice, texts = sonant.load(str(run)), [each.text for each in sonant.read_corpus(TEST)]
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
    return min(ratios) >= 30 and peak < 1 and same == len(texts)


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
    train_voice(run, "--steps", 6, "--set", "student.teacher_share=100", corpus=corpus).wait()
    held_out = {row["id"] for row in read_records(run / "held_out.jsonl")}
    wrong = {rows[index]["id"] for index in planted} - held_out
    listed = [each["id"] for each in json.loads((run / "samples.json").read_text())["suspects"]]
    found = len(wrong.intersection(listed))
    print(f"The report lists {len(listed)} utterances, with {found} of the {len(wrong)} planted.")
    return found > len(wrong) / 2


if __name__ == "__main__":
    measures = {each.__name__: each for each in (train, score, speed, buzz, control, suspects)}
    if len(sys.argv) != 3 or sys.argv[1] not in measures:
        sys.exit(__doc__)
    sys.exit(not measures[sys.argv[1]](Path(sys.argv[2])))
