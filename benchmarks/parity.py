"""Checks that the default model says what Transformers says, however the clips are batched.

    python benchmarks/parity.py

The reference is Transformers on each clip alone. The exit status is 1 if a target is missed.
"""

import json
import random
import sys

import numpy as np
from peer import Peer
from setting import DATA, describe_machine

import sonant
from sonant.decode import greedy_text
from sonant.text import score

MIN_EQUAL = 119
TOLERANCE = 2e-3
# None is the default. A batch of 64 s holds eight clips of the mean length.
LAYOUTS = [(None, "as listed"), (16, "reversed"), (64, "shuffled")]


def ordered(clips, order):
    if order == "shuffled":
        return random.Random(0).sample(clips, len(clips))
    return clips[::-1] if order == "reversed" else clips


def run_sonant(clips, batch_seconds):
    """The log-probabilities and the text of each clip, by id."""
    model = sonant.load(batch_seconds=batch_seconds)
    outputs = model.log_probs([clip.audio for clip in clips])
    log_probs = {clip.id: output for clip, output in zip(clips, outputs, strict=True)}
    return log_probs, {id: greedy_text(each, model.vocabulary) for id, each in log_probs.items()}


def main():
    clips = sonant.read_corpus(DATA / "librispeech" / "test.jsonl")
    lines = (DATA / "librispeech" / "test.transformers.jsonl").read_text().splitlines()
    expected = {row["id"]: row["text"] for row in map(json.loads, lines)}

    def report(name, texts, difference):
        equal = sum(texts[id] == text for id, text in expected.items())
        wer = score([clip.text for clip in clips], [texts[clip.id] for clip in clips]).wer
        print(f"| {name} | {equal} of {len(clips)} | {wer:.2%} | {difference} |", flush=True)
        return equal

    peer = Peer()
    alone = {clip.id: peer.log_probs(clip.audio) for clip in clips}
    print(describe_machine(), end="\n\n")
    print("| Run | Transcripts unchanged | WER | Largest difference in log-probability |")
    print("|---|---|---|---|")
    met = True
    for batch_seconds, order in LAYOUTS:
        log_probs, texts = run_sonant(ordered(clips, order), batch_seconds)
        gaps = {id: np.abs(log_probs[id] - alone[id]).max() for id in alone}
        within = sum(gap <= TOLERANCE for gap in gaps.values())
        batches = f"batches of {batch_seconds} s" if batch_seconds else "default batches"
        difference = f"{max(gaps.values()):.1e} ({within} clips within {TOLERANCE:.0e})"
        met &= report(f"Sonant, {batches}, {order}", texts, difference) >= MIN_EQUAL
        met &= within == len(clips)
    batched = peer.transcribe([clip.audio for clip in clips], batch_size=8)
    report("Transformers, batch 8, as listed", dict(zip(alone, batched, strict=True)), "")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
