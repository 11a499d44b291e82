"""Measures each model's error rates, speed and memory, for docs/choosing.md and its plot.

    python benchmarks/choosing.py [--models NAME...] [--every N] [--docs]

Each set's clips are joined into one recording, and the model is told its language. Models run with
their defaults, each in a process of its own. Their figures are cached, so `--docs` can show those
of several runs.
"""

import argparse
import json
import re
import time

import numpy as np
from setting import CACHE, DATA, RATE, ROOT, describe_machine, in_new_process, peak_bytes
from transcripts import normalizer_for, read_set

import sonant
from sonant.text import score

MODELS = ["parakeet", "whisper", "whisper-small", "whisper-base", "whisper-tiny", "wav2vec2"]
# The name of each set, and the share of its clips that `--every 1` takes.
KINDS = {
    "librispeech": ("Audiobooks", 2),
    "accented": ("Learners' English", 2),
    "en": ("Common Voice English", 1),
}
LANGUAGES = {
    "ar": "Arabic", "zh-CN": "Chinese", "nl": "Dutch", "fi": "Finnish", "fr": "French",
    "de": "German", "el": "Greek", "hi": "Hindi", "it": "Italian", "ja": "Japanese", "pl": "Polish",
    "ru": "Russian", "es": "Spanish", "th": "Thai", "tr": "Turkish",
}  # fmt: skip
SETS = KINDS | {code: (name, 1) for code, name in LANGUAGES.items()}
TIMED_SECONDS = 120


def error_rates(name, every):
    model, rates = sonant.load(name), {}
    for key, (_, share) in SETS.items():
        _, language, clips = read_set(key, every * share)
        if (language := language[:2]) in model.languages:
            wave = np.concatenate([clip.samples() for clip in clips])
            text = model.transcribe(wave, sample_rate=RATE, language=language).text
            normalize = normalizer_for("parakeet", language)
            reference = normalize(" ".join(clip.text for clip in clips))
            rates[key] = score([reference], [normalize(text)]).wer
    return rates


def cost(name):
    """The speed and the peak memory on the start of a chapter, once its programs are compiled."""
    model = sonant.load(name)
    wave = sonant.read_audio(DATA / "long" / "chapter.opus", RATE)[: TIMED_SECONDS * RATE]
    model.transcribe(wave[: -10 * RATE], sample_rate=RATE)
    began = time.perf_counter()
    model.transcribe(wave, sample_rate=RATE)
    return {"speed": TIMED_SECONDS / (time.perf_counter() - began), "memory": peak_bytes()}


def measure(name, every):
    path = CACHE / "models" / f"{name}.every-{every}.json"
    if not path.exists():
        figures = {"rates": in_new_process(error_rates, name, every)} | in_new_process(cost, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(figures))
    return json.loads(path.read_text())


def table(results):
    def row(title, cells):
        return f"| {title} | {' | '.join(cells)} |"

    yield row("", (f"`{name}`" for name in results))
    yield "|---" * (len(results) + 1) + "|"
    yield row("Times real time", (f"{each['speed']:.0f}" for each in results.values()))
    yield row("Memory, GB", (f"{each['memory'] / 1e9:.1f}" for each in results.values()))
    for key, (title, _) in SETS.items():
        rates = [each["rates"].get(key) for each in results.values()]
        yield row(title, ("" if rate is None else f"{100 * rate:.1f}" for rate in rates))


def plot(results, path):
    from matplotlib.figure import Figure

    shared = LANGUAGES.keys() & results["parakeet"]["rates"].keys()
    groups = {
        "English": list(KINDS),
        f"{len(shared)} other European languages": shared,
        f"{len(LANGUAGES) - len(shared)} languages that only Whisper has": LANGUAGES.keys()
        - shared,
    }
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    for axes, (title, keys) in zip(figure.subplots(1, 3, sharex=True), groups.items(), strict=True):
        for name, each in results.items():
            if all(key in each["rates"] for key in keys):
                place = each["speed"], 100 * np.mean([each["rates"][key] for key in keys])
                colour = "#1f6feb" if name.startswith("whisper") else "#bc4c00"
                axes.scatter(*place, s=90 * each["memory"] / 1e9, color=colour)
                offset = 0, -14 if name == "whisper-base" else 8  # It lies close to whisper-tiny.
                axes.annotate(name, place, offset, textcoords="offset points", ha="center", size=8)
        axes.set(xscale="log", xlim=(2.5, 250), ylim=(0, axes.get_ylim()[1] * 1.1))
        axes.set_xticks([5, 10, 20, 50, 100], ["5", "10", "20", "50", "100"], minor=False)
        axes.set_title(title, loc="left", fontsize=10)
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_ylabel("Mean error rate, %")
    figure.supxlabel("Times real time. A dot's area is the model's memory.", fontsize=10)
    figure.savefig(path, metadata={"Date": None})


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS, metavar="NAME")
    parser.add_argument("--every", type=int, default=1, help="use only every Nth clip")
    parser.add_argument("--docs", action="store_true", help="renew docs/choosing.md")
    options = parser.parse_args()
    if options.docs and options.models != MODELS:
        parser.error("--docs needs all the models")
    results = {name: measure(name, options.every) for name in options.models}
    print(describe_machine(), text := "\n".join(table(results)), sep="\n\n")
    if options.docs:
        page = ROOT / "docs" / "choosing.md"
        block = r"(?s)(?<=<!-- measured -->\n).*?(?=\n<!-- end -->)"
        page.write_text(re.sub(block, lambda _: text, page.read_text(), count=1))
        plot(results, page.parent / "images" / "models.svg")


if __name__ == "__main__":
    main()
