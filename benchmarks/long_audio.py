"""Compares a long recording with the same audio cut at its joins, and an hour with shorter audio.

    python benchmarks/long_audio.py [--model wav2vec2] [--precision P]

The hour is the chapter, repeated. Memory is the peak of `sonant transcribe --format srt`, with its
programs compiled beforehand. The exit status is 1 if a target is missed.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pysubs2
import soundfile
from alignment import rows_of, show
from setting import DATA, PEAK_BYTES, RATE, SONANT, describe_machine
from transcripts import normalizer_for

import sonant
from sonant.text import score

CHAPTER = DATA / "long" / "chapter.opus"
# Each model's own precision, and the points of WER that the whole may differ by.
MODELS = {"parakeet": ("int8", 1), "whisper-small": ("int8", 1), "wav2vec2": ("float32", 0.5)}
LENGTHS = {"Ten seconds": 10, "Six minutes": 360, "An hour": 3_600}


def error_rates(name, precision, hour):
    model, normalize = sonant.load(name, precision=precision), normalizer_for(name)
    rows = rows_of(CHAPTER.with_suffix(".segments.jsonl"))
    references = [normalize(row["text"]) for row in rows]
    parts = [
        sonant.Utterance(
            row["id"], CHAPTER, offset=row["start"], duration=row["end"] - row["start"]
        )
        for row in rows
    ]
    cut = score(references, [normalize(each.text) for each in model.transcribe_all(parts)])
    whole = score([" ".join(references)], [normalize(model.transcribe(CHAPTER).text)])
    yield "WER, cut at the joins", 100 * cut.wer, "%", None
    yield "WER, whole", 100 * whole.wer, "%", None
    yield "The difference", 100 * abs(whole.wer - cut.wer), "points", ("at most", MODELS[name][1])
    count, seconds = divmod(LENGTHS["An hour"], rows[-1]["end"])
    rest = [text for text, row in zip(references, rows, strict=True) if row["end"] <= seconds]
    long = score([" ".join(references * int(count) + rest)], [normalize(hour)])
    yield (
        "WER of the hour",
        100 * long.wer,
        "%",
        ("at most", round(100 * cut.wer + MODELS[name][1], 2)),
    )


def memory(model, precision, scratch):
    samples, path = sonant.read_audio(CHAPTER, RATE), scratch / "chapter.flac"
    options = f"--model={model}", f"--precision={precision}", "--format=srt"

    def run(seconds):
        """The process's peak memory, and its speed as a multiple of real time."""
        with soundfile.SoundFile(path, "w", RATE, 1) as file:
            for start in range(0, seconds * RATE, len(samples)):
                file.write(samples[: seconds * RATE - start])
        command, began = [*SONANT, "transcribe", path, *options], time.perf_counter()
        with (scratch / "latest.srt").open("wb") as output:
            _, status, usage = os.wait4(subprocess.Popen(command, stdout=output).pid, 0)
        if status:
            sys.exit("sonant transcribe failed.")
        return usage.ru_maxrss * 1_024, seconds / (time.perf_counter() - began)

    run(10), run(90 if model.startswith("whisper") else 360)  # These fill the caches.
    limit, peaks = PEAK_BYTES[model].get(precision), {}
    for name, seconds in LENGTHS.items():
        peaks[name], speed = run(seconds)
        yield name, peaks[name] / 1e6, "MB", limit and ("at most", round(limit / 1e6))
    yield "An hour over six minutes", peaks["An hour"] / peaks["Six minutes"], "", ("at most", 1.15)
    yield "The hour's speed, from a new process", speed, "times real time", None


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", choices=list(MODELS), default="parakeet")
    parser.add_argument("--precision", help="if not the model's own")
    options = parser.parse_args()
    model, precision = options.model, options.precision or MODELS[options.model][0]
    print(f"{describe_machine()}; {model} in {precision}\n")
    print("| Figure | Measured | Target |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        # Before a model is loaded, since a child's peak starts from the size of its parent.
        met = show(memory(model, precision, Path(scratch)))
        hour = " ".join(cue.plaintext for cue in pysubs2.load(Path(scratch) / "latest.srt"))
    return int(not (show(error_rates(model, precision, hour)) and met))


if __name__ == "__main__":
    sys.exit(main())
