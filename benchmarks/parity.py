"""Checks that a model says what Transformers says, however the clips are batched.

    python benchmarks/parity.py [--model NAME] [--sets NAME...] [--every N] [--key K]

The reference is Transformers on each clip alone, in float32. Sonant runs without speech detection.
Whisper's fallback is off too, but for its batches in int8. The texts of all but wav2vec2 are
cached, as `transcripts.py` says. The exit status is 1 if a target is missed.
"""

import argparse
import sys

import numpy as np
from runtimes import sonant_in
from setting import describe_machine
from transcripts import ENGLISH, SETS, Sonant, Transformers, add_options, ordered, read_set

import sonant
from sonant.catalog import SHORT_NAMES
from sonant.decode import greedy_text
from sonant.text import score

MIN_SHARE_EQUAL = {"parakeet": 0.98, "parakeet-ctc": 0.98, "wav2vec2": 0.99}
MIN_SHARE_EQUAL |= {name: 0.97 for name in SHORT_NAMES if name.startswith("whisper")}
# For wav2vec2: of a log-probability, and of int8's WER against float32's.
TOLERANCE, INT8_TOLERANCE = 2e-3, 0.002
# None is the default. A batch of 64 s holds eight clips of LibriSpeech's mean length.
LAYOUTS = [(None, "as listed"), (16, "reversed"), (64, "shuffled")]
# Whisper's batches are of 30 s windows.
WHISPER_LAYOUTS, WHISPER_SETS = [(30, "reversed"), (240, "shuffled")], ["ja", "en", "de"]


def describe_layout(batch_seconds, order):
    return f"{f'batches of {batch_seconds} s' if batch_seconds else 'default batches'}, {order}"


def compare(name, texts, expected):
    """Print a row, and any texts that differ on standard error. Returns the share that is equal."""
    differing = [id for id in expected if texts[id] != expected[id]]
    for id in differing:
        print(f"{id}\n  expected: {expected[id]}\n  got:      {texts[id]}", file=sys.stderr)
    print(f"| {name} | {len(expected) - len(differing)} of {len(expected)} |", flush=True)
    return 1 - len(differing) / len(expected)


def by_texts(model, sets, key):
    """Whether the targets are met. Other layouts take the first set, or all for Parakeet's int8."""
    print("| Run | Identical transcripts |\n|---|---|")
    expected = Transformers(model).texts(sets)
    texts = Sonant(key, model, "float32", vad=False).texts(sets)
    share = compare("float32, against Transformers", texts, expected)
    met = share >= MIN_SHARE_EQUAL[model]
    is_whisper = model.startswith("whisper")
    for precision, chosen in (("float32", sets[:1]), ("int8", sets[:1] if is_whisper else sets)):
        system = Sonant(key, model, precision, vad=is_whisper and precision == "int8")
        usual = system.texts(chosen)
        for batch_seconds, order in WHISPER_LAYOUTS if is_whisper else LAYOUTS[1:]:
            texts = system._replace(batch_seconds=batch_seconds, order=order).texts(chosen)
            name = f"{precision}, {describe_layout(batch_seconds, order)}, against the defaults"
            met &= compare(name, texts, usual) == 1
    return met


def wav2vec2(clips):
    """Whether the targets are met. Its log-probabilities are compared too, so nothing is cached."""
    from peer import Peer

    def wer(texts):
        return score([clip.text for clip in clips], [texts[clip.id] for clip in clips]).wer

    def report(name, texts, difference):
        equal = sum(texts[id] == text for id, text in expected.items())
        print(f"| {name} | {equal} of {len(clips)} | {wer(texts):.2%} | {difference} |", flush=True)
        return equal / len(clips)

    peer, waves = Peer("wav2vec2"), {clip.id: clip.samples() for clip in clips}
    alone = {id: peer.log_probs(wave) for id, wave in waves.items()}
    expected = {id: peer.processor.decode(each.argmax(-1)) for id, each in alone.items()}
    print("| Run | Identical transcripts | WER | Largest difference in log-probability |")
    print("|---|---|---|---|")
    met = True
    for batch_seconds, order in LAYOUTS:
        model, ids = (
            sonant.load("wav2vec2", batch_seconds=batch_seconds),
            ordered(list(waves), order),
        )
        outputs = model.log_probs([waves[id] for id in ids], sample_rate=model.sample_rate)
        log_probs = dict(zip(ids, outputs, strict=True))
        texts = {id: greedy_text(each, model.vocabulary) for id, each in log_probs.items()}
        gaps = [np.abs(log_probs[id] - alone[id]).max() for id in alone]
        within = sum(gap <= TOLERANCE for gap in gaps)
        difference = f"{max(gaps):.1e} ({within} clips within {TOLERANCE:.0e})"
        share = report(f"Sonant, {describe_layout(batch_seconds, order)}", texts, difference)
        met &= share >= MIN_SHARE_EQUAL["wav2vec2"] and within == len(clips)
    int8, _ = sonant_in("wav2vec2", "int8").transcribe(list(waves.values()))
    report("Sonant, int8", int8 := dict(zip(waves, int8, strict=True)), "")
    met &= abs(wer(int8) - wer(texts)) <= INT8_TOLERANCE
    batched = peer.transcribe(list(waves.values()), batch_size=8)
    report("Transformers, batch 8, as listed", dict(zip(waves, batched, strict=True)), "")
    return met


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", choices=list(MIN_SHARE_EQUAL), default="parakeet")
    add_options(parser)
    options = parser.parse_args()
    names = WHISPER_SETS if options.model.startswith("whisper") else ENGLISH[:1]
    names = options.sets or (SETS if options.model == "parakeet" else names)
    sets = [read_set(name, options.every) for name in names]
    print(f"{describe_machine()}; {options.model} on {', '.join(names)}\n")
    if options.model == "wav2vec2":
        return int(not wav2vec2([clip for each in sets for clip in each.clips]))
    return int(not by_texts(options.model, sets, options.key))


if __name__ == "__main__":
    sys.exit(main())
