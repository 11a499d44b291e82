"""Compares a long recording with the same audio cut at its joins, and an hour with six minutes.

    python benchmarks/long_audio.py [--precision P]

The hour is the chapter, repeated. Memory is the peak of `sonant transcribe --format srt`, with its
programs compiled beforehand. The exit status is 1 if a target is missed.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import soundfile
from alignment import rows_of, show
from setting import DATA, SONANT, describe_machine

import sonant
from sonant.text import score

CHAPTER, RATE = DATA / "long" / "chapter.opus", 16_000


def error_rates(precision):
    model, rows = sonant.load(precision=precision), rows_of(CHAPTER.with_suffix(".segments.jsonl"))
    parts = [
        sonant.Utterance(
            row["id"], CHAPTER, offset=row["start"], duration=row["end"] - row["start"]
        )
        for row in rows
    ]
    cut = score([row["text"] for row in rows], [each.text for each in model.transcribe_all(parts)])
    whole = score([" ".join(row["text"] for row in rows)], [model.transcribe(CHAPTER).text])
    yield "WER, cut at the joins", 100 * cut.wer, "%", None
    yield "WER, whole", 100 * whole.wer, "%", None
    yield "The difference", 100 * abs(whole.wer - cut.wer), "points", ("at most", 0.5)


def memory(precision, scratch):
    samples, peaks = sonant.read_audio(CHAPTER, RATE), {}
    for minutes in (1, 6, 60):  # The first fills the compilation cache.
        path = scratch / f"{minutes}.flac"
        with soundfile.SoundFile(path, "w", RATE, 1) as file:
            for start in range(0, minutes * 60 * RATE, len(samples)):
                file.write(samples[: minutes * 60 * RATE - start])
        command = [*SONANT, "transcribe", path, "--format=srt", f"--precision={precision}"]
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
        if status:
            sys.exit("sonant transcribe failed.")
        peaks[minutes] = usage.ru_maxrss * 1_024
    yield "Six minutes", peaks[6] / 1e6, "MB", None
    yield "An hour", peaks[60] / 1e6, "MB", None
    yield "The ratio", peaks[60] / peaks[6], "", ("at most", 1.15)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--precision", default="float32")
    precision = parser.parse_args().precision
    print(f"{describe_machine()}, {precision}\n\n| Figure | Measured | Target |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        # Before a model is loaded, since a child's peak starts from the size of its parent.
        met = show(memory(precision, Path(scratch)))
    return int(not (show(error_rates(precision)) and met))


if __name__ == "__main__":
    sys.exit(main())
