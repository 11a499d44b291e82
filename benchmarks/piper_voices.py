"""Piper's voices in Sonant, against Piper's own program.

    python -m venv ENV && ENV/bin/pip install piper-tts   # Apart, since it is under the GPL.
    python benchmarks/piper_voices.py ENV

For each voice it compares the ids of the same phonemes, and times both commands in turn, from start
to exit. The exit status is 1 if an id differs, or if Sonant is slower on the test sentences.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from setting import DATA, SONANT, describe_machine

import sonant
from sonant.catalog import PIPER_PREFIX, PIPER_REPOSITORY, VOICES, piper_path
from sonant.weights.download import fetch_file

ROUNDS = 3
PHONEMES_AND_IDS = """
import json, sys
from piper import PiperVoice
voice = PiperVoice.load(sys.argv[1])
sentences = [each for text in json.load(sys.stdin) for each in voice.phonemize(text)]
print(json.dumps([("".join(each), voice.phonemes_to_ids(each)) for each in sentences]))
"""


def run(command, text):
    started = time.perf_counter()
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=True)
    return time.perf_counter() - started, done.stdout


def compare(name, peer, texts, output):
    voice, graph = (
        sonant.load(name),
        fetch_file(PIPER_REPOSITORY, piper_path(name.removeprefix(PIPER_PREFIX))),
    )
    theirs = json.loads(run([peer / "python", "-c", PHONEMES_AND_IDS, graph], json.dumps(texts))[1])
    same = sum(list(voice.symbols.to_ids(phonemes)) == ids for phonemes, ids in theirs)
    own = {each.text for text in texts for each in voice.synthesizer.encode(text).sentences}
    alike = sum(phonemes in own for phonemes, _ in theirs)
    print(
        f"{name}: of {len(theirs)} sentences, {same} have the same ids, {alike} the same phonemes"
    )
    commands = (
        [*SONANT, "speak", "-", "--model", name, "--output", output / "sonant.wav"],
        [peer / "piper", "--model", graph, "--output-file", output / "piper.wav"],
    )
    for label, text in (("one word", "Hello."), (f"{len(texts)} sentences", " ".join(texts))):
        rounds = [[run(command, text)[0] for command in commands] for _ in range(ROUNDS)]
        ours, piper = map(statistics.median, zip(*rounds, strict=True))
        print(f"  {label}: Sonant {ours:.2f} s, Piper {piper:.2f} s, ratio {piper / ours:.2f}")
    return same == len(theirs) and ours <= piper


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    print(describe_machine())
    sentences = [each.text for each in sonant.read_corpus(DATA / "voice" / "test.jsonl")]
    with tempfile.TemporaryDirectory() as folder:
        passed = [compare(x, Path(sys.argv[1]) / "bin", sentences, Path(folder)) for x in VOICES]
    sys.exit(not all(passed))
