"""Re-times subtitles, finds small faults in a text, aligns other languages, and compares systems.

    python benchmarks/editing.py retime faults [--model MODEL] [--recording printing|chapter]
    python benchmarks/editing.py languages [--model MODEL]
    python benchmarks/editing.py compare

The model runs once on a recording, and is then given many texts. Thresholds were chosen on
`chapter`, and never on `printing`. The exit status is 1 if a target is missed.
"""

import argparse
import json
import re
import sys
import warnings
from functools import cache

import numpy as np
import pysubs2
from setting import DATA, RATE, describe_machine

import sonant
from sonant.audio import read_utterance
from sonant.evaluation.comparison import compare_scored
from sonant.recognition.transcriber import Emitter
from sonant.records import ScoredUtterance
from sonant.text.spoken_forms import number_words

SEEDS, WORDS_APART, CUE_WORDS = 20, 25, 9
YEAR = re.compile(r"\bfourteen (fifty|sixty|seventy|eighty|ninety)(?:-(\w+))?")
UNITS = ["", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
TENS = {"fifty": 5, "sixty": 6, "seventy": 7, "eighty": 8, "ninety": 9}


@cache
def aligner(name, recording):
    """It aligns any text to that recording, whose emissions or words are kept."""
    model, [audio] = sonant.load(name or "wav2vec2"), (DATA / "long").glob(f"{recording}.[mo]p*")
    head, kept = model._head(), []
    method = "emissions" if isinstance(head, Emitter) else "transcribe"
    compute = getattr(head, method)

    def remembered(*arguments, **options):
        results = () if kept else compute(*arguments, **options)
        kept.extend((x, list(y) if method == "emissions" else y) for x, y in results)
        return kept

    setattr(head, method, remembered)
    return lambda text: model.align(audio, text)


def retime(options):
    """Cues of the reference's words, with a random shift and speed, and each with its own error."""
    lines = (DATA / "long" / f"{options.recording}.segments.jsonl").read_text().splitlines()
    cues = []
    for row in map(json.loads, lines):
        timed, typed = iter(row["words"]), []
        for word in row["text"].split():
            parts = [next(timed) for part in word.split("-") if any(map(str.isalnum, part))]
            typed.append((word, parts))
        for words in np.array_split(np.array(typed, object), -(-len(typed) // CUE_WORDS)):
            times = [part for _, parts in words for part in parts]
            cues.append((times[0]["start"], times[-1]["end"], " ".join(words[:, 0])))
    errors, align = [], aligner(options.model, options.recording)
    for seed in range(3):
        rng, given = np.random.default_rng(seed), pysubs2.SSAFile()
        shift, speed = rng.uniform(0, 30), rng.uniform(0.8, 1.25)
        for start, end, text in cues:
            start, end = (
                round(1000 * (speed * x + shift + rng.uniform(0, 0.1))) for x in (start, end)
            )
            given.append(pysubs2.SSAEvent(start, end, text=rf"{{\i1}}{text}{{\i0}}"))
        found = pysubs2.SSAFile.from_string(
            sonant.format_words(align(given.to_string("srt")), "srt")
        )
        assert [each.text for each in found] == [each.text for each in given]
        errors += [abs(x.start / 1000 - cue[0]) for x, cue in zip(found, cues, strict=True)]
    share = np.mean(np.array(errors) <= 0.15)
    print(
        f"Of {len(cues)} cues, {share:.1%} start within 150 ms. Median: {np.median(errors):.3f} s."
    )
    return share >= 0.95


def with_faults(text, rng):
    """The text with a word dropped, added or changed now and then, and the place of each fault."""
    words, numbers = re.findall(r"\S+\s*", text), number_words("en") - {"one", "first", "second"}
    plain = [re.sub(r"[^\w'-]", "", word) for word in words]
    is_number = [x[:1].isdigit() or x.lower() in numbers for x in plain]
    chosen = {*range(rng.integers(WORDS_APART), len(words), WORDS_APART)}
    chosen |= {n for n in np.flatnonzero(is_number).tolist() if rng.random() < 0.3}
    edited, faults, last = [], [], -9
    for n, word in enumerate(words):
        if n in chosen and plain[n] and n > last + 3:
            last, kind = n, "number" if is_number[n] else rng.choice(["drop", "add", "change"])
            faults.append((kind, len(edited)))
            others = sorted(numbers) if is_number[n] else list(filter(str.isalpha, plain))
            if plain[n].isdigit():
                others = [str(int(plain[n]) + step) for step in (-10, -1, 1, 10, 100)]
            other = rng.choice([x for x in others if x.lower() != plain[n].lower()])
            if kind == "drop":
                continue
            edited += [f"{other} "] * (kind == "add")
            word = word if kind == "add" else word.replace(plain[n], other)
        edited.append(word)
    return "".join(edited), faults


def faults(options):
    text = (DATA / "long" / f"{options.recording}.txt").read_text()
    text = YEAR.sub(lambda x: f"14{TENS[x[1]]}{UNITS.index(x[2] or '')}", text)
    align, found, real = aligner(options.model, options.recording), {}, []
    for seed in range(SEEDS):
        edited, places = with_faults(text, np.random.default_rng(seed))
        listed = align(edited).differences
        near = np.array([[x.first - 1 <= n <= x.stop for x in listed] for _, n in places], bool)
        real += near.any(axis=0).tolist()
        for (kind, _), is_listed in zip(places, near.any(axis=1), strict=True):
            found.setdefault(kind, []).append(is_listed)
    every = np.concatenate(list(found.values()))
    kinds = ", ".join(f"{kind} {np.mean(x):.0%} of {len(x)}" for kind, x in sorted(found.items()))
    print(f"Of {len(every)} faults in {SEEDS} texts, {every.mean():.1%} are listed ({kinds}).")
    print(f"Of what is listed, {np.mean(real):.1%} is real.")
    print(f"The right text, of {len(text.split())} words, gets {len(align(text).differences)}.")
    return every.mean() >= 0.85 and np.mean(real) >= 0.8


def languages(options):
    model, met = sonant.load(options.model or "parakeet"), True
    for language in ("de", "fr", "ru"):
        corpus = sonant.read_corpus(DATA / "languages" / f"{language}.jsonl")
        clips = [read_utterance(each, RATE) for each in corpus]
        edges = np.cumsum([0, *map(len, clips)]) / RATE
        text = "\n".join(each.text for each in corpus)
        result = model.align(np.concatenate(clips), text, sample_rate=RATE, language=language)
        words, inside = iter(result.words), 0
        for n, each in enumerate(corpus):
            own = [x for x in (next(words) for _ in each.text.split()) if x.start < x.end]
            inside += bool(own) and edges[n] <= own[0].start and own[-1].end <= edges[n + 1]
        print(f"{language}: {inside} of {len(corpus)} sentences lie inside their own clips.")
        met &= inside == len(corpus)
    return met


def compare(_):
    """Two systems that are equally good, and that each suit some speakers better."""
    rng, rates = np.random.default_rng(0), []
    for speakers in (0, 3, 6, 20):
        calls = []
        for _ in range(400):
            owners, words = rng.integers(speakers or 1, size=120), rng.integers(5, 25, 120)
            hardness, systems = rng.normal(0, 0.5, 120), {}
            for name in "ab":
                suits = rng.normal(0, 0.3, speakers)[owners] if speakers else 0
                errors = rng.binomial(words, np.minimum(0.1 * np.exp(hardness + suits), 1))
                systems[name] = [
                    ScoredUtterance(
                        "", f"{owner}" if speakers else None, "a " * count, "a " * (count - wrong)
                    )
                    for owner, count, wrong in zip(owners, words, errors, strict=True)
                ]
            calls.append(compare_scored(systems).differences[0].significant)
        rates.append(np.mean(calls))
        print(f"With {speakers} speakers, equal systems differ {rates[-1]:.1%} of the time.")
    return all(0.02 <= rate <= 0.08 for rate in rates)


def main():
    parts = {part.__name__: part for part in (retime, faults, languages, compare)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="+", choices=list(parts))
    parser.add_argument("--model")
    parser.add_argument("--recording", choices=["printing", "chapter"], default="printing")
    options = parser.parse_args()
    warnings.simplefilter("ignore", sonant.SonantWarning)
    print(describe_machine())
    met = [parts[name](options) for name in options.parts]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
