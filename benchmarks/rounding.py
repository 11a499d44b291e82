"""Measures the rounding error of wav2vec2, in Sonant and in Transformers.

    python benchmarks/rounding.py

The truth is Transformers in float64, on each clip alone.
"""

import numpy as np
import torch
from parity import TOLERANCE
from peer import Peer
from setting import DATA, RATE, describe_machine

import sonant


def main():
    paths = [clip.audio for clip in sonant.read_corpus(DATA / "librispeech" / "test.jsonl")]
    waves = [sonant.read_audio(path, RATE) for path in paths]
    truth = list(map(Peer("wav2vec2", torch.float64).log_probs, waves))
    results = {
        "Sonant": sonant.load("wav2vec2").log_probs(paths),
        "Transformers": list(map(Peer("wav2vec2").log_probs, waves)),
    }
    print(describe_machine(), end="\n\n")
    print(
        f"| float32 | Clips within {TOLERANCE:.0e} | Median clip | Worst clip |\n|---|---|---|---|"
    )
    for name, outputs in results.items():
        errors = np.array([np.abs(a - b).max() for a, b in zip(outputs, truth, strict=True)])
        within = f"{(errors <= TOLERANCE).sum()} of {len(paths)}"
        print(f"| {name} | {within} | {np.median(errors):.1e} | {errors.max():.1e} |")


if __name__ == "__main__":
    main()
