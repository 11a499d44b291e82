"""Train a small recogniser, score it on held-out clips, and transcribe one with word times.

    python examples/demo.py [CORPUS]

CORPUS is what `sonant train` takes, or a folder with train.jsonl and test.jsonl. The default is
the synthetic speech in demo-corpus/. Each step is one `sonant` command, shown as it is run.
"""

import argparse
import itertools
import json
import shlex
import subprocess
import sys
from pathlib import Path

import sonant

BUNDLED = Path(__file__).parent / "demo-corpus"
STEPS = 600


def run(*arguments: object) -> str:
    """Run a command, and return what it printed. A command that fails has said why."""
    words = [str(argument) for argument in arguments]
    print(f"\n$ sonant {shlex.join(words)}", flush=True)
    done = subprocess.run(
        [sys.executable, "-m", "sonant", *words], stdout=subprocess.PIPE, encoding="utf-8"
    )
    if done.returncode and not done.stdout:
        sys.exit(done.returncode)
    return done.stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", nargs="?", type=Path, default=BUNDLED)
    parser.add_argument("--steps", type=int, default=STEPS)
    options = parser.parse_args()
    corpus = options.corpus.expanduser()
    out = next(path for n in itertools.count(1) if not (path := Path(f"runs/demo-{n}")).exists())
    train, test = corpus / "train.jsonl", corpus / "test.jsonl"
    if not (train.is_file() and test.is_file()):
        train, test = corpus, out / "held_out.jsonl"

    if corpus == BUNDLED:
        print("The bundled corpus is synthetic speech: short commands from a speech synthesiser.")
    print("Training takes two or three minutes on two cores.")
    print(run("train", train, "--out", out, "--steps", options.steps), end="")
    if not test.exists():
        sys.exit(f"{corpus} is too small to hold out a clip for scoring: it needs 25 utterances.")
    print(run("evaluate", test, "--model", out), end="")

    clip = sonant.read_corpus(test)[0]
    if clip.offset is None:
        transcript = json.loads(run("transcribe", clip.audio, "--model", out, "--format", "json"))
        words = [sonant.Word(**word) for word in transcript["words"]]
    else:  # The command takes whole files, and this clip is a part of one.
        words = list(next(sonant.load(out).transcribe_all([clip])).words)
    print(f"Reference:  {clip.text}\nHypothesis: {' '.join(word.word for word in words)}")
    for word in words:
        print(f"  {word.start:5.2f} to {word.end:5.2f} s  {word.word}  ({word.confidence:.0%})")
    if corpus != BUNDLED:
        print("\nFor a better model, run the first command without --steps and with a new --out.")


if __name__ == "__main__":
    main()
