"""The commands as a user meets them: what goes to which stream, and the exit status."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

STORED = Path(__file__).parents[1] / "store" / "format-1"
CORPUS = Path(__file__).parents[2] / "examples" / "demo-corpus"
CLIP = CORPUS / "audio" / "test-000.opus"


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "sonant", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"jax", "numpy", "av", "huggingface_hub"}
    assert all(name in done.stdout for name in ("transcribe", "evaluate", "train"))


def test_version_names_the_ctc_kernel(sonant):
    status, out, _ = sonant("--version")
    assert status == 0
    assert out[1].startswith(("CTC on a CPU: native", "CTC on a CPU: pure JAX"))


def test_one_bad_file_does_not_stop_the_rest(sonant, tmp_path):
    (tmp_path / "notes.wav").write_text("not audio")
    inputs = [tmp_path / "missing.wav", CLIP, tmp_path / "notes.wav"]
    status, out, err = sonant("transcribe", *inputs, "--model", STORED)
    assert (status, [bool(line) for line in out], len(err)) == (1, [False, True, False], 2)
    assert "missing.wav" in err[0]
    assert "notes.wav" in err[1]


def test_json_output_is_a_manifest_that_scores_zero(sonant, tmp_path, monkeypatch):
    monkeypatch.chdir(CLIP.parent)
    status, out, err = sonant("transcribe", CLIP.name, "--model", STORED, "--format", "json")
    assert (status, err) == (0, [])
    [heard] = map(json.loads, out)
    assert list(heard) == ["audio", "duration", "text", "words", "segments"]
    assert heard["audio"] == str(CLIP.resolve())
    assert " ".join(word["word"] for word in heard["words"]) == heard["text"] != ""
    assert all(0 <= word["start"] < word["end"] <= heard["duration"] for word in heard["words"])

    (tmp_path / "heard.jsonl").write_text(f'{out[0]}\n{{"audio": "gone.wav", "text": "a"}}\n')
    status, out, err = sonant(
        "evaluate",
        tmp_path / "heard.jsonl",
        "--model",
        STORED,
        "--json",
        "--report",
        tmp_path / "new" / "page.html",
    )
    [score] = map(json.loads, out)
    assert (status, score["wer"], score["utterances"], score["failed"]) == (1, 0, 1, ["gone.wav"])
    assert score["words"] == len(heard["words"])
    assert score["audio_seconds"] == pytest.approx(heard["duration"], abs=1e-3)
    assert "gone.wav" in err[0]
    assert "gone.wav was not scored" in (tmp_path / "new" / "page.html").read_text()


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("evaluate bad.jsonl", 1, "line 2"),
        ("evaluate nowhere.jsonl", 1, "nowhere.jsonl"),
        ("evaluate untranscribed.jsonl", 1, 'no "text"'),
        ("transcribe a.wav --model nowhere", 1, "no folder nowhere"),
        ("transcribe a.wav --model whisper", 1, "of type 'whisper'"),
        ("transcribe whisper", 1, "holds no audio"),
        ("transcribe a.wav --batch-seconds 0", 2, "batch_seconds"),
        ("transcribe a.wav --model ~nobody2/model", 1, "no folder"),
        ("train good.jsonl --out good.jsonl/run", 2, "Cannot write to --out"),
        ("train bad.jsonl --out run", 1, "line 2"),
        ("train bad.jsonl --out whisper", 2, "already exists"),
        ("train bad.jsonl --out run --set model.szie=3", 2, "szie"),
        ("train bad.jsonl --out run --set size", 2, "KEY=VALUE"),
        ("train bad.jsonl --out run --recipe huge", 2, "no recipe huge"),
        ("train good.jsonl --out run --recipe finetune", 2, "--init"),
        ("train good.jsonl --out run --init whisper", 1, "of type 'whisper'"),
        ("train good.jsonl --out run --mesh 2x2", 2, "REPLICA,DATA,MODEL"),
        ("train good.jsonl --out run --mesh 3,3,3", 2, "needs 27 devices"),
        ("train good.jsonl --out run --num-processes 2", 2, "--coordinator"),
        ("evaluate good.jsonl --report good.jsonl", 2, ".html"),
        ("evaluate good.jsonl --report page.html", 2, "not an evaluation report"),
        ("evaluate good.jsonl --report good.jsonl/page.html", 2, "Cannot write"),
        ("transcribe a.wav b.wav --format srt", 2, "--output-dir"),
        ("transcribe a/x.wav b/x.wav --output-dir out", 2, "would both be written"),
        ("transcribe a.wav --output-dir good.jsonl/out", 2, "Cannot write"),
        ("transcribe a.wav --line-width 0", 2, "line_width"),
        ("transcribe a.wav --n-best 3", 2, "--format json"),
        ("transcribe a.wav --lm-weight 1", 2, "give --lm"),
        ("transcribe a.wav --lm page.html", 1, "page.html"),
        ("align a.wav nowhere.txt", 1, "nowhere.txt: no such file"),
        ("export nowhere --output whisper", 2, "already exists"),
    ],
)
def test_a_mistake_gets_one_message(sonant, tmp_path, monkeypatch, command, status, message):
    monkeypatch.chdir(tmp_path)
    Path("bad.jsonl").write_text('{"audio": "a.wav", "text": "a"}\n{"audio": \n')
    Path("untranscribed.jsonl").write_text('{"audio": "a.wav"}\n')
    Path("good.jsonl").write_text('{"audio": "a.wav", "text": "a"}\n')
    Path("page.html").write_text("<title>Mine</title>")
    Path("whisper").mkdir()
    Path("whisper/config.json").write_text('{"model_type": "whisper"}')
    before = sorted(tmp_path.rglob("*"))
    found, out, err = sonant(*command.split())
    assert (found, out, len(err)) == (status, [], 1)
    assert message in err[0]
    assert sorted(tmp_path.rglob("*")) == before


def test_a_file_name_cannot_drive_the_terminal(sonant):
    _, _, [message] = sonant("transcribe", "\x1b[2J\n.wav", "--model", STORED)
    assert "\\x1b[2J\\x0a.wav" in message


def test_odd_file_names_do_not_stop_the_rest(sonant, tmp_path):
    latin_1 = shutil.copy(CLIP, tmp_path.resolve() / os.fsdecode(b"caf\xe9.opus"))
    status, out, err = sonant("transcribe", "x" * 300, latin_1, "--model", STORED, "--format=json")
    assert (status, len(err)) == (1, 1)
    assert [json.loads(line)["audio"] for line in out] == [str(latin_1)]
