"""`sonant check`."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

CORPUS = Path(__file__).parents[2] / "examples" / "demo-corpus" / "test.jsonl"


def test_a_clean_corpus_on_two_workers_and_without_jax():
    command = [sys.executable, "-X", "importtime", "-m", "sonant", "check", CORPUS, "--workers=2"]
    done = subprocess.run([*command, "--json"], capture_output=True, text=True, check=True)
    result = json.loads(done.stdout)
    assert (result["problems"], result["utterances"], result["clean"]) == ([], 30, 30)
    imported = [line.rpartition("|")[2].strip() for line in done.stderr.splitlines()]
    assert imported.count("sonant.audio.frames") == 3
    assert "jax" not in imported


def test_thousands_of_faults_take_a_few_lines(sonant, tmp_path):
    corpus = tmp_path / "corpus.jsonl"
    rows = ({"id": f"\x1b{n}", "audio": f"{n}.wav", "text": "up"} for n in range(2_000))
    corpus.write_text("\n".join(map(json.dumps, rows)))
    status, out, err = sonant("check", corpus, "--workers=1")
    assert (status, err, len(out)) == (1, [], 11)
    assert out[2].startswith("Missing audio: 2,000 faults.")
    assert out[3].startswith("  fault  \\x1b0: ")
    assert "1,995 more" in out[8]
    assert len(sonant("check", corpus, "--workers=1", "--all")[1]) == 2_005
    status, [line], _ = sonant("check", corpus, "--workers=1", "--json")
    problems = json.loads(line)["problems"]
    assert (status, len(problems), problems[7]["kind"]) == (1, 2_000, "missing_audio")
    assert "7.wav" in problems[7]["message"]


def test_the_clean_manifest_is_named(sonant, tmp_path):
    status, out, _ = sonant("check", CORPUS, "--workers=1", "--write-clean", tmp_path / "c.jsonl")
    assert (status, out[-1]) == (0, f"No faults. Wrote 30 utterances to {tmp_path / 'c.jsonl'}")


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        (["--beam=4"], 2, "Without --model"),
        (["--write-clean", CORPUS], 2, "never replaced"),
        (["--write-clean", CORPUS / "clean.jsonl"], 2, "not a folder"),
        (["--valid", "gone.jsonl"], 1, "gone.jsonl: no such file"),
    ],
)
def test_a_mistake_gets_one_message(sonant, options, status, message):
    code, out, [error] = sonant("check", CORPUS, *options)
    assert (code, out) == (status, [])
    assert message in error
