import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.slow
def test_the_demo_learns_a_users_corpus_of_real_speech(data, tmp_path):
    command = [sys.executable, EXAMPLES / "demo.py", data / "fsdd" / "train.jsonl", "--steps=150"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert float(re.search(r"^WER ([\d.]+)%", done.stdout, re.MULTILINE)[1]) < 20
    assert re.search(r"\d\.\d\d to +\d\.\d\d s  \w+", done.stdout)
    # A healthy run warns of nothing else, and least of all of its blank rate.
    is_progress = re.compile(r"note: Training: .*: \d+ of 150").fullmatch  # After each minute.
    warning, plan, split = (line for line in done.stderr.splitlines() if not is_progress(line))
    assert plan.startswith("note: Trained from scratch: 150 steps")
    assert split.endswith("held out by utterance, since there are too few speakers.")
    assert re.match(r"warning: \d+ of 2592 utterances are too short .* 3_nicolas_\d+", warning)
