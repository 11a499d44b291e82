"""Measures speech detection, cutting at pauses, and a recogniser's word times.

    python benchmarks/voice_activity.py [PART...] [--model parakeet-ctc] [--every N] [--fit]

detection: speech missed in meetings, noise kept, spoken clips dropped, and the detector's cost.
noise:     the clips without speech that get any text.
joined:    clips joined with synthetic silence and everyday sounds, beside the same clips apart.
shifts:    the chapter after 19 lengths of silence, which move the windows and the cuts.
clipping:  WER with and without detection, at 30 dB less gain, and at 8 kHz.
scripts:   words in another script, and words lost, in each language's clips when they are joined.
languages: the share of `languages` clips whose language Whisper finds. It runs only if it is named.
edges:     the error of word times.

The detector was tuned on the 1st, 3rd... clips of `meetings` and `nonspeech`, and the others are
held out. The exit status is 1 if a target is missed.
"""

import argparse
import sys
import time
from difflib import SequenceMatcher
from itertools import groupby
from unittest import mock

import numpy as np
import regex
from alignment import rows_of, show
from scipy.special import softmax
from setting import DATA, RATE, describe_machine
from transcripts import OTHER_LANGUAGES, read_set

import sonant
from sonant.audio import resample
from sonant.decode.edges import SHIFTS, EdgeWeights, edge_features, refine_edges
from sonant.recognition.vad import load_detector
from sonant.text.scoring import align_words, score
from sonant.text.scoring_normalizers import normalize_basic, normalize_english

SILENCES = [*np.arange(9) * 0.08, 1.3, 2.1, 2.9, 3.7, 4.5, 5.3, 6.1, 7.7, 8.5, 9.3]
SCRIPTS = {"el": "Greek", "ru": "Cyrillic"}


def clips_of(name):
    rows = rows_of(DATA / name / "clips.jsonl")
    return [row | {"samples": sonant.read_audio(DATA / name / row["audio"], RATE)} for row in rows]


def halves(rows):
    return {"tuning": rows[::2], "held out": rows[1::2]}.items()


def detect(samples):
    return sonant.detect_speech(samples, sample_rate=RATE)


def text_of(model, samples, **options):
    return model.transcribe(samples, **{"sample_rate": RATE} | options).text


def wer(references, hypotheses):
    return 100 * score(map(normalize_english, references), map(normalize_english, hypotheses)).wer


def most_lost(reference, hypothesis, normalize=normalize_english):
    """The longest run of the reference's words that have no word in the hypothesis."""
    pairs = align_words(normalize(reference), normalize(hypothesis))
    runs = groupby(pairs, lambda pair: not pair[1])
    return max((len(list(run)) for is_lost, run in runs if is_lost), default=0)


def detection(_, every):
    began = time.process_time()
    load_detector.__wrapped__()  # An earlier part may have loaded it.
    yield "Loading the detector", 1e3 * (time.process_time() - began), "ms of CPU", None
    for half, rows in halves(clips_of("meetings")):
        missed = spoken = 0
        for row in rows:
            at = np.arange(0.005, row["duration"], 0.01)
            turns = [(turn["start"], turn["end"]) for turn in row["turns"]]
            regions = [(region.start, region.end) for region in detect(row["samples"])]
            is_spoken, is_found = (
                sum(((start < at) & (at < end) for start, end in each), 0 * at) > 0
                for each in (turns, regions)
            )
            missed, spoken = missed + (is_spoken & ~is_found).sum(), spoken + is_spoken.sum()
        yield f"Speech missed in meetings, {half}", 100 * missed / spoken, "%", ("at most", 12)
    for half, rows in halves(clips_of("nonspeech")):
        kept = sum(region.end - region.start for row in rows for region in detect(row["samples"]))
        share = kept / sum(row["duration"] for row in rows)
        yield f"Noise kept, {half}", 100 * share, "%", ("at most", 15)
    manifests = {
        "16 languages": sorted((DATA / "languages").glob("*.jsonl")),
        **{name: [DATA / name / "test.jsonl"] for name in ("accented", "fsdd")},
    }
    for name, paths in manifests.items():
        clips = [clip for path in paths for clip in sonant.read_corpus(path)[::every]]
        dropped = sum(not sonant.detect_speech(clip.audio) for clip in clips)
        yield f"Clips dropped, of {len(clips)} in {name}", dropped, "", ("at most", 0)
    samples, began = sonant.read_audio(DATA / "long" / "chapter.opus", RATE), time.process_time()
    seconds = detect(samples).duration
    yield "Detection", 1e3 * (time.process_time() - began) / seconds, "ms of CPU a second", None


def noise(model, _):
    for half, rows in halves(clips_of("nonspeech")):
        for vad, target in ((False, None), (True, ("at most", 2))):
            count = sum(bool(text_of(model, row["samples"], vad=vad)) for row in rows)
            name = f"Clips with text, of {len(rows)} {half}, {'with' if vad else 'no'} detection"
            yield name, count, "", target


def joined(model, every):
    rng, sounds = np.random.default_rng(0), clips_of("nonspeech")[1::2]

    def gap():
        """Up to 3 s of zeros or of hiss. Every third also has an everyday sound."""
        hiss = rng.choice([0, 1e-4, 3e-3]) * rng.normal(size=round(rng.uniform(0.1, 1.5) * RATE))
        sound = sounds[rng.integers(len(sounds))]["samples"] * 0.5
        return np.concatenate([hiss, sound[: 5 * RATE * (rng.random() < 1 / 3)], hiss])

    for name in ("librispeech", "accented"):
        clips = read_set(name, every).clips
        waves, reference = [clip.samples() for clip in clips], " ".join(c.text for c in clips)
        apart = wer([reference], [" ".join(text_of(model, wave) for wave in waves)])
        text = text_of(model, np.concatenate([each for wave in waves for each in (wave, gap())]))
        yield f"WER of `{name}`, apart", apart, "%", None
        yield "Joined", wer([reference], [text]), "%", ("at most", round(apart + 1, 2))
        yield "Most words lost in a row", most_lost(reference, text), "", ("at most", 4)


def shifts(model, every):
    samples = sonant.read_audio(DATA / "long" / "chapter.opus", RATE)
    reference = (DATA / "long" / "chapter.txt").read_text()
    texts = [text_of(model, np.pad(samples, (round(s * RATE), 0))) for s in SILENCES[::every]]
    rates, lost = [wer([reference], [t]) for t in texts], [most_lost(reference, t) for t in texts]
    yield f"WER of the chapter, best of {len(texts)} shifts", min(rates), "%", None
    yield "The worst", max(rates), "%", None
    yield "Most words lost in a row", max(lost), "", ("at most", 4)


def clipping(model, every):
    clips = read_set("librispeech", every).clips
    waves, references = [clip.samples() for clip in clips], [clip.text for clip in clips]

    def rate(change, **options):
        return wer(references, [text_of(model, change(wave), **options) for wave in waves])

    whole = rate(np.asarray, vad=False)
    yield "WER of `librispeech`, no detection", whole, "%", None
    yield "With detection", rate(np.asarray), "%", ("at most", round(whole + 0.3, 2))
    near = "at most", round(whole + 1, 2)
    yield "At 30 dB less gain", rate(lambda wave: wave * 10**-1.5), "%", near
    yield "At 8 kHz", rate(lambda wave: resample(wave, RATE, 8_000), sample_rate=8_000), "%", near


def scripts(model, every):
    for language in [each for each in OTHER_LANGUAGES if each in model.languages]:
        clips = read_set(language, every).clips
        samples = np.concatenate([clip.samples() for clip in clips])
        foreign = regex.compile(rf"[^\P{{Letter}}\p{{{SCRIPTS.get(language, 'Latin')}}}]")
        for told, target in ((None, None), (language, ("at most", 0))):
            words = text_of(model, samples, language=told).split()
            name = f"Words in another script, of {len(words)} in {language}"
            count = sum(bool(foreign.search(word)) for word in words)
            yield name + ", with `--language`" * bool(told), count, "", target
        lost = most_lost(" ".join(clip.text for clip in clips), " ".join(words), normalize_basic)
        yield f"Most words lost in a row in {language}", lost, "", ("at most", 4)


def languages(model, every):
    found = total = 0
    for path in sorted((DATA / "languages").glob("*.jsonl")):
        results = list(
            model.transcribe_all(each.audio for each in sonant.read_corpus(path)[::every])
        )
        right = sum(each.language == path.stem[:2] for each in results)
        found, total = found + right, total + len(results)
        yield f"Clips found to be in {path.stem}, of {len(results)}", right, "", None
    yield f"Languages found, of {total} clips", 100 * found / total, "%", ("at least", 90)


def matches(words, references):
    """Pairs of indices. The reference splits hyphenated words, so those never match."""
    ours, theirs = [normalize_basic(w.word) for w in words], [r["word"] for r in references]
    blocks = SequenceMatcher(None, ours, theirs, autojunk=False).get_matching_blocks()
    return [(a + n, b + n) for a, b, size in blocks for n in range(size)]


def edge_errors(words, references):
    for a, b in matches(words, references):
        yield abs(words[a].start - references[b]["start"])
        yield abs(words[a].end - references[b]["end"])


def edges(model, every):
    folder, fitted = DATA / "librispeech", []
    for row in rows_of(folder / "aligned.jsonl")[::every]:
        fitted += edge_errors(model.transcribe(folder / row["audio"]).words, row["words"])
    yield "Word edges on `aligned`, the calibration set", 1e3 * np.mean(fitted), "ms", None
    folder = DATA / "long"
    references = [w for row in rows_of(folder / "printing.segments.jsonl") for w in row["words"]]
    errors = list(edge_errors(model.transcribe(folder / "printing.mp3").words, references))
    name = f"Word edges on `printing`, for {len(errors) // 2} of its {len(references)} words"
    is_whisper = model.vocabulary.byte_level
    yield name, 1e3 * np.mean(errors), "ms", ("at most", 80 if is_whisper else 50)


def fit(model):
    """The `EdgeWeights` under which the shifts to `aligned`'s edges are likeliest."""
    features, shifts = [], []
    for row in rows_of(DATA / "librispeech" / "aligned.jsonl"):
        with mock.patch("sonant.decode.words.refine_edges", wraps=refine_edges) as refine:
            model.transcribe(DATA / "librispeech" / row["audio"], vad=False)
        words, levels, step, weights = refine.call_args.args
        for a, b in matches(words, row["words"]):
            features += [*edge_features(words, [a], levels[: len(weights.levels)], step)]
            shifts += (
                row["words"][b]["start"] - words[a].start,
                row["words"][b]["end"] - words[a].end,
            )
    features, shifts = np.array(features), np.clip(shifts, SHIFTS[0], SHIFTS[-1])
    targets = softmax(-0.5 * ((SHIFTS - shifts[:, None]) / 0.012) ** 2, axis=1)
    weights, ridge = np.zeros(features.shape[2]), 3
    for _ in range(8):  # Newton's method.
        given = softmax(features @ weights, axis=1)
        means = np.einsum("es,esf->ef", given, features)
        scaled = (features * np.sqrt(given)[..., None]).reshape(-1, len(weights))
        hessian = scaled.T @ scaled - means.T @ means + ridge * np.eye(len(weights))
        gradient = np.einsum("es,esf->f", targets - given, features) - ridge * weights
        weights += np.linalg.solve(hessian, gradient)
    # The links between edges then do part of the prior's work, so it is widened.
    prior = weights[:9] * np.repeat([0.5, 0.5**0.5], [2, 7])
    return EdgeWeights(prior.round(2).tolist(), weights[9:].round(1).reshape(-1, 30).tolist())


def main():
    parts = {p.__name__: p for p in (detection, noise, joined, shifts, clipping, scripts, edges)}
    usual, parts["languages"] = list(parts), languages
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--model", default="parakeet")
    parser.add_argument("--every", type=int, default=1, help="use only every Nth clip or shift")
    parser.add_argument("--fit", action="store_true", help="only print the word edges' weights")
    options = parser.parse_args()
    if options.fit:
        return print(fit(sonant.load(options.model)))
    if unknown := set(options.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()}")
    print(f"{describe_machine()}; {options.model}\n\n| Figure | Measured | Target |\n|---|---|---|")
    model = None if options.parts == ["detection"] else sonant.load(options.model)
    met = [show(parts[name](model, options.every)) for name in options.parts or usual]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
