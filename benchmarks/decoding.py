"""Measures language models and beam search, beside KenLM, its lmplz, and flashlight-text.

    python benchmarks/decoding.py estimator english french --french-run RUN [--lmplz PROGRAM]

`benchmarks/training.py french --keep DIR` leaves RUN, and KenLM's source has lmplz.
Language models are built from training text, and every setting is tuned on a development set:
for French, the utterances that the run held out. The exit status is 1 if a target is missed.
"""

import argparse
import dataclasses
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import kenlm
import numpy as np
from flashlight_peer import Peer
from setting import DATA, describe_machine

import sonant
from sonant.decode.beam import BeamSearch
from sonant.decode.ngram import LanguageModel
from sonant.evaluation.lm_tuning import tune_lm
from sonant.text import Normalizer, score

MAX_SCORE_DIFFERENCE, MAX_PERPLEXITY_DIFFERENCE = 1e-4, 0.02
MIN_FRENCH_GAIN, MAX_TIME_SHARE = 0.25, 0.10
BEAM, PEER_BEAMS, REPEATS = 100, (10, 100, 500), 3
FIXED_WEIGHT, DERIVED = 0.65, "With the LM, derived weights"


class Speech(NamedTuple):
    log_probs: list
    texts: list

    @classmethod
    def emitted_by(cls, model, utterances):
        return cls(model.log_probs([each.audio for each in utterances]), texts(model, utterances))

    def wer(self, decode):
        return score(self.texts, map(decode, self.log_probs)).wer

    def seconds(self, decode):
        return min(timed(lambda: list(map(decode, self.log_probs))) for _ in range(REPEATS))


def timed(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def texts(model, utterances):
    return [model.normalizer(utterance.text) for utterance in utterances]


def table(*columns):
    print(f"\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|")


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def build(sentences, path, order=3):
    path.with_suffix(".txt").write_text("\n".join(sentences) + "\n", encoding="utf-8")
    return LanguageModel(
        sonant.build_lm(path.with_suffix(".txt"), path, order=order, case="keep").path
    )


def decoder(model, **settings):
    search = BeamSearch(model.vocabulary, model.normalizer, **settings)

    def decode(log_probs):
        state = search.start()
        state.push(log_probs)
        return model.vocabulary.decode(state.hypotheses()[0].spikes.tokens.tolist())

    return decode


def tuned(model, dev, lm):
    def score_with(weights):
        decode = decoder(model, lm=lm, beam=BEAM, **dataclasses.asdict(weights))
        return score(dev.texts, map(decode, dev.log_probs))

    search = BeamSearch(model.vocabulary, model.normalizer, lm=lm)
    default_weight = np.mean([search.lm_weight_for(each) for each in dev.log_probs])
    return dataclasses.asdict(tune_lm(score_with, default_weight))


def estimator(options, scratch):
    """KenLM computes both perplexities, with unknown words. Scores are compared on both files."""
    table("Text", "Order", "Perplexity", "With lmplz", "Largest difference from KenLM's scores")
    quiet, normalizer, met = kenlm.Config(), Normalizer(), []
    quiet.show_progress, quiet.arpa_complain = False, kenlm.ARPALoadComplain.NONE
    for name, order in (("librispeech", 3), ("librispeech", 5), ("french", 3)):
        train, test = (
            [normalizer(each.text) for each in sonant.read_corpus(DATA / name / f"{part}.jsonl")]
            for part in ("train", "test")
        )
        ours = build(filter(None, train), scratch / "ours.arpa", order)
        command = [options.lmplz, f"--order={order}", "--memory=200M", "--discount_fallback"]
        command += ["--text", scratch / "ours.txt", "--arpa", scratch / "lmplz.arpa"]
        subprocess.run(command, check=True, capture_output=True)
        perplexities, difference = [], 0
        for lm in (ours, LanguageModel(scratch / "lmplz.arpa")):
            oracle = kenlm.Model(str(lm.path), quiet)
            expected = np.array([each[0] for text in test for each in oracle.full_scores(text)])
            scores = np.concatenate([lm.score(text.split()) for text in test])
            perplexities.append(10 ** -expected.mean())
            difference = max(difference, np.abs(scores - expected).max())
        row(name, order, *(f"{each:.3f}" for each in perplexities), f"{difference:.0e}")
        met.append(abs(perplexities[0] / perplexities[1] - 1) <= MAX_PERPLEXITY_DIFFERENCE)
        met.append(difference <= MAX_SCORE_DIFFERENCE)
    return all(met)


def gains(model, dev, test, lm):
    """Returns the share of the errors that the derived weights remove, and the tuned settings."""
    settings = tuned(model, dev, lm)
    choices = {
        "Greedy": {"beam": 1},
        f"Beam {BEAM}": {"beam": BEAM},
        f"With the LM, at weight {FIXED_WEIGHT}": {
            "beam": BEAM,
            "lm": lm,
            "lm_weight": FIXED_WEIGHT,
        },
        DERIVED: {"beam": BEAM, "lm": lm},
        f"With the LM, tuned: {settings}": {"beam": BEAM, "lm": lm, **settings},
    }
    table("Decoding", "Test WER", "Fewer errors")
    greedy = test.wer(decoder(model, beam=1))
    wers = {name: test.wer(decoder(model, **choice)) for name, choice in choices.items()}
    for name, wer in wers.items():
        row(name, f"{wer:.2%}", f"{1 - wer / greedy:.1%}")
    return 1 - wers[DERIVED] / greedy, settings


def does_no_harm(model, test, sources, scratch):
    """Whether the derived weights are as good as greedy decoding, with each of some poor texts."""
    table("Text", "Words", f"Test WER at weight {FIXED_WEIGHT}", "Derived")
    greedy, met = test.wer(decoder(model, beam=1)), []
    for name, sentences in sources.items():
        lm = build(sentences, scratch / "poor.arpa")
        wers = [test.wer(decoder(model, lm=lm, lm_weight=each)) for each in (FIXED_WEIGHT, None)]
        row(name, len(" ".join(sentences).split()), *(f"{wer:.2%}" for wer in wers))
        met.append(wers[1] <= greedy)
    return all(met)


def against_flashlight(model, dev, test, lm, settings):
    peer, met = Peer(model.vocabulary, lm), []
    theirs = peer.tune(BEAM, dev.wer)
    print(f"\nSonant: {settings}\nflashlight-text: {theirs}")
    table("Beam", "Test WER", "flashlight-text", "Seconds", "flashlight-text")
    for beam in PEER_BEAMS:
        pair = decoder(model, beam=beam, lm=lm, **settings), peer.decoder(beam, **theirs)
        wers, seconds = list(map(test.wer, pair)), list(map(test.seconds, pair))
        row(beam, *(f"{wer:.2%}" for wer in wers), *(f"{each:.3f}" for each in seconds))
        met.append(wers[0] <= wers[1] and seconds[0] <= seconds[1])
    return all(met)


def time_share(name, utterances, **settings):
    """The whole search against the whole of greedy transcription, once that is compiled."""
    table("Precision", "Transcribing", f"Beam {BEAM} with the LM", "Share")
    met = []
    for precision in ("float32", "int8"):
        model = sonant.load(name, precision=precision)
        speech = Speech.emitted_by(model, utterances)
        transcribing = timed(lambda model=model: list(model.transcribe_all(utterances)))
        searching = speech.seconds(decoder(model, beam=BEAM, **settings))
        row(
            precision,
            f"{transcribing:.2f} s",
            f"{searching:.3f} s",
            f"{searching / transcribing:.1%}",
        )
        met.append(searching < MAX_TIME_SHARE * transcribing)
    return all(met)


def french(options, scratch):
    model = sonant.load(options.french_run)
    held_out = sonant.read_corpus(options.french_dev or options.french_run / "held_out.jsonl")
    ids = {each.id for each in held_out}
    corpus = sonant.read_corpus(DATA / "french" / "train.jsonl")
    train = [each for each in corpus if each.id not in ids]
    utterances = sonant.read_corpus(DATA / "french" / "test.jsonl")
    dev, test = Speech.emitted_by(model, held_out), Speech.emitted_by(model, utterances)
    lm = build(texts(model, train), scratch / "french.arpa")
    gain, settings = gains(model, dev, test, lm)
    ahead = against_flashlight(model, dev, test, lm, settings)
    quick = time_share(options.french_run, utterances, lm=lm, **settings)
    return gain >= MIN_FRENCH_GAIN and ahead and quick


def english(options, scratch):
    model = sonant.load("wav2vec2")
    train, *parts = (
        sonant.read_corpus(DATA / "librispeech" / f"{name}.jsonl")
        for name in ("train", "dev", "test")
    )
    dev, test = (Speech.emitted_by(model, part) for part in parts)
    lm = build(texts(model, train), scratch / "english.arpa")
    gain, settings = gains(model, dev, test, lm)
    sources = {
        "Every tenth sentence": texts(model, train[::10]),
        "Every hundredth": texts(model, train[::100]),
        "an4": texts(model, sonant.read_corpus(DATA / "an4" / "train.jsonl")),
    }
    harmless = does_no_harm(model, test, sources, scratch) and gain >= 0
    table("Long recording", "Greedy WER", DERIVED, "Tuned")
    for name in ("chapter.opus", "printing.mp3"):
        path = DATA / "long" / name
        whole = sonant.Utterance(name, path, path.with_suffix(".txt").read_text(encoding="utf-8"))
        speech, choices = (
            Speech.emitted_by(model, [whole]),
            ({"beam": 1}, {"lm": lm}, {"lm": lm, **settings}),
        )
        row(name, *(f"{speech.wer(decoder(model, **choice)):.2%}" for choice in choices))
    quick = time_share("wav2vec2", parts[1][::3], lm=lm, **settings)

    # The peer cannot write most words outside its lexicon, so here both get every word, with no
    # context: as a large model would have it.
    words = sorted(
        {word for text in dev.texts + test.texts for word in text.split()} - set(lm.words)
    )
    closed = build(texts(model, train) + words, scratch / "closed.arpa")
    ahead = against_flashlight(model, dev, test, closed, tuned(model, dev, closed))
    return ahead and quick and harmless


def main():
    parts = {part.__name__: part for part in (estimator, english, french)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="+", choices=list(parts))
    parser.add_argument("--french-run", type=Path, metavar="RUN")
    parser.add_argument("--french-dev", type=Path, metavar="CORPUS", help="if RUN had --valid")
    parser.add_argument("--lmplz", default="lmplz", metavar="PROGRAM")
    options = parser.parse_args()
    if "french" in options.parts and not options.french_run:
        parser.error("french needs --french-run")
    if "estimator" in options.parts and not shutil.which(options.lmplz):
        parser.error("estimator needs KenLM's lmplz: put it on the PATH, or give --lmplz")
    print(describe_machine())
    met = []
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.parts:
            print(f"\n## {name}")
            met.append(parts[name](options, Path(scratch)))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
