"""Measures hotwords, beam search and a language model on Parakeet, against greedy decoding.

    python benchmarks/hotwords.py [--model parakeet-ctc] [--corpus librispeech/dev.jsonl]

The hotwords are 20 rare names, first those that greedy decoding gets wrong. The references have no
case, so a name is a word that LibriSpeech's training text lacks, and in whose place Parakeet writes
a capital inside a sentence. The exit status is 1 if a target is missed.
"""

import argparse
import dataclasses
import re
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import jiwer
from setting import DATA, describe_machine

import sonant
from sonant.audio.recording import Recording
from sonant.text.scoring_normalizers import normalize_english

NUM_NAMES, MIN_NAME_GAIN, MAX_OTHER_LOSS = 20, 1 / 3, 0.001
TRAIN = DATA / "librispeech" / "train.jsonl"


def stretches(references, texts):
    """The words on each side of every aligned stretch, and the text that it is in."""
    found = jiwer.process_words(references, [normalize_english(text) for text in texts])
    rows = zip(found.references, found.hypotheses, found.alignments, texts, strict=True)
    for said, written, alignment, text in rows:
        for each in alignment:
            wanted = said[each.ref_start_idx : each.ref_end_idx]
            yield wanted, written[each.hyp_start_idx : each.hyp_end_idx], text


def rare_names(references, texts):
    known = {w for each in sonant.read_corpus(TRAIN) for w in normalize_english(each.text).split()}
    missed = Counter()
    for said, written, text in stretches(references, texts):
        capitalised = {word.lower() for word in re.findall(r"(?<=[\w,] )[A-Z]\w+", text)}
        for word, other in zip(said, written, strict=False):
            if word not in known and other in capitalised:
                missed[word] += word != other
    return sorted(missed, key=lambda name: (-missed[name], name))[:NUM_NAMES]


def count_errors(references, texts, names):
    """Those on the names, and all the others. An inserted name is one of the others."""
    wrong = [(said, other) for said, other, _ in stretches(references, texts) if said != other]
    on_names = sum(word in names for said, _ in wrong for word in said)
    return on_names, sum(max(len(said), len(other)) for said, other in wrong) - on_names


def searcher(model, encoded):
    def search(**choices):
        head, options = model.tunable(), dataclasses.replace(model.options, **choices)
        head.search(encoded[:1], options)  # It compiles.
        start = time.process_time()
        found = head.search(encoded, options)
        cost = (time.process_time() - start) / sum(each.seconds for each in found)
        return [" ".join(word.word for word in each.words) for each in found], cost

    return search


def encode(model, utterances):
    recordings = [Recording(each, model.sample_rate) for each in utterances]
    return [encoded for _, encoded in model.tunable().encode(recordings, model.options)]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="parakeet")
    parser.add_argument("--corpus", default="librispeech/test.jsonl")
    options = parser.parse_args()
    utterances = sonant.read_corpus(DATA / options.corpus)
    references = [normalize_english(each.text) for each in utterances]
    num_words = len(" ".join(references).split())

    model = sonant.load(options.model)
    encoded = encode(model, utterances)
    search = searcher(model, encoded)
    results = {"Greedy": search()}
    cased = results["Greedy"][0]
    if options.model != "parakeet":
        cased = [each.text for each in sonant.load("parakeet").transcribe_all(utterances)]
    names = rare_names(references, cased)
    results["Hotwords"] = search(hotwords=[name.capitalize() for name in names])
    results["Beam 8"], results["5 best"] = search(beam=8), search(n_best=5)
    with tempfile.TemporaryDirectory() as scratch:
        lm = sonant.build_lm(TRAIN, Path(scratch) / "train.arpa").path
        results["LM of the training text"] = searcher(sonant.load(options.model, lm=lm), encoded)()

    print(f"{describe_machine()}; {num_words:,} words; {len(names)} names: {' '.join(names)}\n")
    print("| Decoding | WER | Errors on the names | Other errors | CPU ms for a second of audio |")
    print("|---" * 5 + "|")
    errors = {name: count_errors(references, texts, names) for name, (texts, _) in results.items()}
    for name, (on_names, others) in errors.items():
        wer, cost = (on_names + others) / num_words, 1000 * results[name][1]
        print(f"| {name} | {wer:.2%} | {on_names} | {others} | {cost:.1f} |")
    before, after = errors["Greedy"], errors["Hotwords"]
    helps = after[0] <= (1 - MIN_NAME_GAIN) * before[0]
    return 0 if helps and after[1] - before[1] <= MAX_OTHER_LOSS * num_words else 1


if __name__ == "__main__":
    sys.exit(main())
