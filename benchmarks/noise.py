"""Trains on `an4` with and without `--noise`, and scores both models in other noise.

    python benchmarks/noise.py [--keep DIR]

Training gets synthetic noise, and babble that is mixed from `librispeech`. Each test clip gets one
of the recordings of `nonspeech`, at 5 dB. The exit status is 1 if the gain is below the target.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import soundfile
from setting import DATA, RATE, SONANT, describe_machine
from training import train

import sonant
from sonant.audio import read_utterance

SNR, TARGET_GAIN = 5, 0.25
SAMPLES, NUM_SYNTHETIC, NUM_BABBLE = 10 * RATE, 80, 20


def smooth_curve(rng, size, points):
    return np.interp(
        np.linspace(0, points, size), np.arange(points + 1), rng.normal(size=points + 1)
    )


def synthetic(rng):
    """Coloured noise or a wavering tone, which is steady, swells or comes in bursts."""
    if rng.random() < 0.3:
        pitch = np.exp(rng.uniform(4.5, 7.5) + rng.uniform(0, 0.3) * smooth_curve(rng, SAMPLES, 30))
        phase, overtones = 2 * np.pi * np.cumsum(pitch) / RATE, range(1, 12)
        sound = sum(np.sin(n * phase) * rng.random() * (n * pitch < RATE / 2) for n in overtones)
    else:
        bins = SAMPLES // 2 + 1
        shape = (10 + np.arange(bins)) ** -rng.uniform(0, 1) * np.exp(smooth_curve(rng, bins, 12))
        sound = np.fft.irfft(np.fft.rfft(rng.normal(size=SAMPLES)) * shape)
    depth, points = rng.choice([0, 0.7, 2]), int(np.exp(rng.uniform(2, 5.5)))
    return sound * np.exp(depth * smooth_curve(rng, SAMPLES, points))


def babble(rng, speech):
    voices = (read_utterance(speech[n], RATE) for n in rng.choice(len(speech), rng.integers(3, 8)))
    return sum(np.resize(each, SAMPLES) / each.std() for each in voices)


def write_noises(folder):
    rng, speech = np.random.default_rng(0), sonant.read_corpus(DATA / "librispeech" / "train.jsonl")
    sounds = [synthetic(rng) for _ in range(NUM_SYNTHETIC)]
    sounds += [babble(rng, speech) for _ in range(NUM_BABBLE)]
    folder.mkdir()
    for number, sound in enumerate(sounds):
        soundfile.write(folder / f"{number}.wav", 0.9 * sound / np.abs(sound).max(), RATE)
    return folder


def write_noisy_test(folder):
    """The ratio is that of the powers over each whole clip."""
    lines = (DATA / "nonspeech" / "clips.jsonl").read_text().splitlines()
    noises = [sonant.read_audio(DATA / "nonspeech" / json.loads(x)["audio"], RATE) for x in lines]
    noises = list(map(np.trim_zeros, noises))  # Some start with more silence than a clip lasts.
    folder.mkdir()
    rows = []
    for number, each in enumerate(sonant.read_corpus(DATA / "an4" / "test.jsonl")):
        speech = read_utterance(each, RATE)
        noise = np.resize(noises[number % len(noises)], len(speech))
        mixed = speech + noise * speech.std() / noise.std() * 0.1 ** (SNR / 20)
        soundfile.write(folder / f"{number}.wav", mixed, RATE, "FLOAT")
        rows.append(json.dumps({"audio": f"{number}.wav", "text": each.text}))
    (folder / "test.jsonl").write_text("\n".join(rows))
    return folder / "test.jsonl"


def wer(corpus, run):
    command = [*SONANT, "evaluate", corpus, "--model", run, "--json"]
    return json.loads(subprocess.check_output(command))["wer"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--keep", metavar="DIR", help="Leave the runs in this folder.")
    keep = parser.parse_args().keep
    print(describe_machine())
    print(f"\n| Training | Minutes | Memory | Clean WER | WER at {SNR} dB |\n{'|---' * 5}|")
    with tempfile.TemporaryDirectory() as scratch:
        noises, noisy = (
            write_noises(Path(scratch, "noise")),
            write_noisy_test(Path(scratch, "test")),
        )
        rates = []
        for name, options in {"clean": [], "noise": [f"--noise={noises}"]}.items():
            run = Path(keep or scratch, name, "run")
            minutes, peak = train(DATA / "an4" / "train.jsonl", run, options)
            clean = wer(DATA / "an4" / "test.jsonl", run)
            rates.append(wer(noisy, run))
            cells = f"{minutes:.1f} | {peak / 1e9:.1f} GB | {clean:.2%} | {rates[-1]:.2%}"
            print(f"| {name} | {cells} |", flush=True)
    return 0 if rates[1] <= (1 - TARGET_GAIN) * rates[0] else 1


if __name__ == "__main__":
    sys.exit(main())
