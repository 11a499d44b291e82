"""The example of a model of one's own, run as a user would, with its entry point installed."""

import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
SCRIPT = EXAMPLES / "joint" / "joint.py"


def train_and_score(corpus, folder, *steps):
    project = tomllib.loads(SCRIPT.with_name("pyproject.toml").read_text())["project"]
    [(group, points)] = project["entry-points"].items()
    (info := folder / "joint-1.dist-info").mkdir()  # What pip would install.
    (info / "METADATA").write_text("Name: joint\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[{group}]\njoint = {points['joint']}\n")
    paths = [str(folder), str(SCRIPT.parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    subprocess.check_call([sys.executable, SCRIPT, corpus / "train.jsonl", folder / "run", *steps])
    arguments = ["evaluate", corpus / "test.jsonl", "--model", folder / "run", "--json"]
    return json.loads(
        subprocess.check_output([sys.executable, "-m", "sonant", *arguments], env=env)
    )


def test_it_is_short():
    assert len(SCRIPT.read_text().splitlines()) < 100


@pytest.mark.slow
def test_it_keeps_the_contract_and_learns_real_digits(data, tmp_path):
    assert train_and_score(data / "fsdd", tmp_path)["wer"] <= 0.05
    assert (tmp_path / "run" / "report.html").exists()
