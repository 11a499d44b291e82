"""The commands as a user meets them: what goes to which stream, and the exit status."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import jax.numpy as jnp
import numpy as np
import pytest
import typer

from sonant import cli
from sonant.errors import ModelError

STORED = Path(__file__).parents[1] / "store" / "format-1"
CORPUS = Path(__file__).parents[2] / "examples" / "demo-corpus"
CLIP = CORPUS / "audio" / "test-000.opus"


def run_and_list_imports(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "sonant", *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    return done, imported


def test_help_imports_nothing_heavy():
    done, imported = run_and_list_imports("--help")
    assert done.returncode == 0 and not imported & {"jax", "numpy", "av", "huggingface_hub"}
    assert all(name in done.stdout for name in ("transcribe", "evaluate", "train"))


def test_a_malformed_option_is_reported_without_jax():
    done, imported = run_and_list_imports("train", "corpus", "--out=run", "--mesh=2x2")
    assert done.returncode == 2 and "jax" not in imported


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
    [result] = map(json.loads, out)
    assert list(result) == ["audio", "duration", "text", "words", "segments"]
    assert result["audio"] == str(CLIP.resolve())
    assert " ".join(word["word"] for word in result["words"]) == result["text"] != ""
    assert all(0 <= word["start"] < word["end"] <= result["duration"] for word in result["words"])

    (tmp_path / "output.jsonl").write_text(f'{out[0]}\n{{"audio": "gone.wav", "text": "a"}}\n')
    status, out, err = sonant(
        "evaluate",
        tmp_path / "output.jsonl",
        "--model",
        STORED,
        "--json",
        "--report",
        tmp_path / "new" / "page.html",
    )
    [score] = map(json.loads, out)
    assert (status, score["wer"], score["utterances"], score["failed"]) == (1, 0, 1, ["gone.wav"])
    assert score["words"] == len(result["words"])
    assert score["audio_seconds"] == pytest.approx(result["duration"], abs=1e-3)
    assert "gone.wav" in err[0]
    assert "Leaving out gone.wav" in (tmp_path / "new" / "page.html").read_text()


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("evaluate bad.jsonl", 1, "line 2"),
        ("evaluate nowhere.jsonl", 1, "nowhere.jsonl"),
        ("evaluate untranscribed.jsonl", 1, 'no "text"'),
        ("transcribe a.wav --model nowhere", 1, "no folder nowhere"),
        ("transcribe a.wav --model bark", 1, "of type 'bark'"),
        ("transcribe bark", 1, "holds no audio"),
        ("transcribe a.wav --batch-seconds 0", 2, "batch_seconds"),
        ("transcribe a.wav --model ~nobody2/model", 1, "no folder"),
        ("train good.jsonl --out good.jsonl/run", 2, "Cannot write to --out"),
        ("train bad.jsonl --out run", 1, "line 2"),
        ("train bad.jsonl --out bark", 2, "already exists"),
        ("train bad.jsonl --out run --set model.szie=3", 2, "szie"),
        ("train bad.jsonl --out run --set size", 2, "KEY=VALUE"),
        ("train bad.jsonl --out run --recipe huge", 2, "no recipe huge"),
        ("train good.jsonl --out run --recipe finetune", 2, "--init"),
        ("train good.jsonl --out run --init bark", 1, "of type 'bark'"),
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
        ("export nowhere --output bark", 2, "already exists"),
    ],
)
def test_a_mistake_gets_one_message(sonant, tmp_path, monkeypatch, command, status, message):
    monkeypatch.chdir(tmp_path)
    Path("bad.jsonl").write_text('{"audio": "a.wav", "text": "a"}\n{"audio": \n')
    Path("untranscribed.jsonl").write_text('{"audio": "a.wav"}\n')
    Path("good.jsonl").write_text('{"audio": "a.wav", "text": "a"}\n')
    Path("page.html").write_text("<title>Mine</title>")
    Path("bark").mkdir()
    Path("bark/config.json").write_text('{"model_type": "bark"}')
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


@pytest.mark.parametrize("command", ["transcribe", "stream"])
def test_the_recognition_options_that_are_given_reach_the_loader(sonant, monkeypatch, command):
    load = mock.Mock(side_effect=ModelError("That is far enough."))
    monkeypatch.setattr("sonant.loading.load_recognizer", load)
    options = "--precision int8 --batch-seconds 9 --lm a.arpa --beam 4 --hotword b --hotword a"
    options += " --lm-weight 0.5 --word-bonus 0 --unknown-penalty 2"
    expected = {
        "precision": "int8", "batch_seconds": 9, "lm": Path("a.arpa"), "beam": 4,
        "hotwords": ["b", "a"], "lm_weight": 0.5, "word_bonus": 0, "unknown_penalty": 2,
    }  # fmt: skip
    sonant(command, CLIP, "--model", "mine", *options.split())
    assert load.call_args.args == ("mine",) and expected.items() <= load.call_args.kwargs.items()
    sonant(command, CLIP)
    assert not expected.keys() & load.call_args.kwargs.keys()


@pytest.mark.parametrize("name", sorted({*typer.main.get_command(cli.app).commands} - {"models"}))
def test_a_single_option_given_twice_is_refused(sonant, name):
    options = typer.main.get_command(cli.app).commands[name].params
    single = [
        option.opts[0]
        for option in options
        if option.param_type_name == "option" and not (option.is_flag or option.multiple)
    ]
    for option in single[0], single[-1]:
        status, out, [message] = sonant(name, option, "1", f"{option}=2")
        assert (status, out) == (2, []) and f"{option} was given twice" in message


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="It needs Linux.")
@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_full_standard_output_gets_one_message(unbuffered):
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(
            [sys.executable, "-m", "sonant", "--version"],
            stdout=full,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | {"PYTHONUNBUFFERED": unbuffered},
        )
    [message] = done.stderr.splitlines()
    assert done.returncode == 1 and "standard output: No space left on device. Free" in message


@pytest.mark.parametrize("library", [np, jnp])
def test_an_allocation_that_fails_gets_one_message(sonant, monkeypatch, library):
    """No machine has the address space for it, so nothing is touched."""
    monkeypatch.setattr("sonant.cli.app", lambda **_: float(library.ones((2**29, 2**29))[0, 0]))
    status, out, [message] = sonant("transcribe")
    assert (status, out) == (1, [])
    assert "not enough memory" in message


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux limits the address space.")
def test_a_failed_allocation_is_known_by_its_cause_and_by_the_limit(sonant, monkeypatch):
    def message_for(error, cause=None):
        def fail(**_):
            raise error from cause

        monkeypatch.setattr("sonant.cli.app", fail)
        status, _, [message] = sonant("transcribe")
        assert status == 1
        return message

    assert "not enough memory" in message_for(ModelError("Damaged."), Exception("std::bad_alloc"))
    assert message_for(ModelError("No folder bad_alloc.")) == "error: No folder bad_alloc."
    no_thread = RuntimeError("can't start new thread")
    monkeypatch.setattr("resource.getrlimit", lambda _: (2**30, 2**30))
    assert "not enough memory" in message_for(no_thread)
    monkeypatch.setattr("resource.getrlimit", lambda _: (-1, -1))
    with pytest.raises(RuntimeError):
        message_for(no_thread)


def test_another_runtime_error_is_a_bug_and_shows_as_one(sonant, monkeypatch):
    def fail(**_):
        raise RuntimeError("a bug")

    monkeypatch.setattr("sonant.cli.app", fail)
    with pytest.raises(RuntimeError, match="a bug"):
        sonant("transcribe")
