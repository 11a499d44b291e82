"""Make the demo corpus: short commands, spoken by eSpeak NG.

    python examples/make_demo_corpus.py [FOLDER]

It needs the `espeak-ng` program. The same versions of that and of PyAV give the same files.
"""

import argparse
import json
import random
import shutil
import subprocess
import tempfile
from pathlib import Path

import av
import numpy as np
from numpy.typing import NDArray

from sonant.audio import read_audio

SEED = 0
# A clip fills one 4 KB disk block, which keeps the corpus under 2 MB however it is measured.
NUM_CLIPS = {"train": 330, "test": 30}
SAMPLE_RATE = 16_000
BITS_PER_SECOND = 10_000
MIN_SECONDS, MAX_SECONDS = 1.5, 3.0

VOICES = ["en-us+m1", "en-us+m3", "en-us+m7", "en-us+f2", "en-us+f3", "en-us+f4"]
WORDS_PER_MINUTE = (135, 165)
PITCHES = (35, 65)

# A sentence takes one word from each list, in this order. It may leave out the optional ones.
VERBS = ["move", "push", "lift", "find"]
NUMBERS = ["one", "two", "three", "four", "five", "six"]
COLOURS = ["red", "green", "blue", "white", "black"]
THINGS = ["box", "ball", "cup", "star"]
DIRECTIONS = ["left", "right", "up", "down"]
ENDINGS = ["now", "please"]

README = """\
# Demo corpus

**This is synthetic speech.** No person speaks in it: eSpeak NG {version} does, in {num_voices} of
its voices, at varied speeds and pitches. It is there so that `make demo` has something to learn in
a minute or two. A model trained on it recognises these voices and words only, and its error rate
says nothing about real speech.

| Manifest | Clips | Minutes |
|---|---|---|
{rows}

Each clip is a command of three to six words, such as "{example}". No sentence
occurs twice, so the test sentences are new to a trained model, though their words and voices are
not. The {num_words} words are:

> {words}

The audio is mono Opus at {kilobits} kbit/s. `speaker` is the name of the eSpeak NG voice. To make
the corpus again, install `espeak-ng` and run `python examples/make_demo_corpus.py`.
"""


def make_sentence(rng: random.Random) -> str:
    """A command of three to six words."""
    while True:
        words = [
            rng.choice(choices)
            for choices in (VERBS, COLOURS, THINGS, NUMBERS, DIRECTIONS, ENDINGS)
            if choices is THINGS or rng.random() < 0.8
        ]
        if len(words) >= 3:
            return " ".join(words)


def speak(text: str, voice: str, rng: random.Random) -> NDArray[np.float32]:
    """Synthesise `text` at a random speed and pitch, after a short silence."""
    speed, pitch = rng.randint(*WORDS_PER_MINUTE), rng.randint(*PITCHES)
    with tempfile.TemporaryDirectory() as folder:
        wav = Path(folder, "speech.wav")
        options = ["-v", voice, "-s", str(speed), "-p", str(pitch), "-a", "80", "-w", str(wav)]
        subprocess.run(["espeak-ng", *options, text], check=True)
        samples = read_audio(wav, SAMPLE_RATE)
    return np.pad(samples, (round(rng.uniform(0.05, 0.2) * SAMPLE_RATE), 0))


def write_opus(path: Path, samples: NDArray[np.float32]) -> None:
    """Encode mono samples as Ogg Opus."""
    frame = av.AudioFrame.from_ndarray(samples[None], format="flt", layout="mono")
    frame.sample_rate, frame.pts = SAMPLE_RATE, 0
    # Without bitexact, each file would get a random serial number.
    with av.open(path, "w", container_options={"fflags": "+bitexact"}) as container:
        stream = container.add_stream("libopus", SAMPLE_RATE, layout="mono")
        stream.bit_rate = BITS_PER_SECOND
        container.mux([*stream.encode(frame), *stream.encode(None)])


def make_split(folder: Path, split: str, used: set[str], rng: random.Random) -> list[dict]:
    """Write the clips and the manifest of one split, in sentences that are not yet in `used`."""
    entries: list[dict] = []
    while len(entries) < NUM_CLIPS[split]:
        text, voice = make_sentence(rng), VOICES[len(entries) % len(VOICES)]
        if text in used:
            continue
        samples = speak(text, voice, rng)
        seconds = len(samples) / SAMPLE_RATE
        if not MIN_SECONDS <= seconds <= MAX_SECONDS:
            continue
        used.add(text)
        id = f"{split}-{len(entries):03}"
        audio = f"audio/{id}.opus"
        write_opus(folder / audio, samples)
        entries.append(
            {
                "id": id,
                "audio": audio,
                "text": text,
                "speaker": voice,
                "duration": round(seconds, 3),
            }
        )
    lines = "".join(f"{json.dumps(entry)}\n" for entry in entries)
    (folder / f"{split}.jsonl").write_text(lines, encoding="utf-8")
    return entries


def describe(splits: dict[str, list[dict]]) -> str:
    """The README of the corpus."""
    banner = subprocess.run(["espeak-ng", "--version"], capture_output=True, text=True, check=True)
    words = sorted({word for entry in splits["train"] for word in entry["text"].split()})
    rows = [
        f"| `{split}.jsonl` | {len(entries)} | {sum(e['duration'] for e in entries) / 60:.1f} |"
        for split, entries in splits.items()
    ]
    return README.format(
        version=banner.stdout.partition(":")[2].split()[0],
        num_voices=len(VOICES),
        rows="\n".join(rows),
        example=splits["test"][0]["text"],
        num_words=len(words),
        words=" ".join(words),
        kilobits=BITS_PER_SECOND // 1000,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Make the synthetic demo corpus.")
    parser.add_argument(
        "folder", nargs="?", type=Path, default=Path(__file__).parent / "demo-corpus"
    )
    folder = parser.parse_args().folder
    if shutil.which("espeak-ng") is None:
        parser.exit(1, "espeak-ng is not installed. On Debian or Ubuntu: apt install espeak-ng\n")

    (folder / "audio").mkdir(parents=True, exist_ok=True)
    rng = random.Random(SEED)
    used: set[str] = set()
    splits = {split: make_split(folder, split, used, rng) for split in NUM_CLIPS}
    (folder / "README.md").write_text(describe(splits), encoding="utf-8")


if __name__ == "__main__":
    main()
