"""Folders of results, alignments and language models, from the command line."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pysubs2
import pytest
import soundfile

from sonant import read_audio, read_corpus

STORED = Path(__file__).parents[1] / "store" / "format-1"
CLIP = Path(__file__).parents[2] / "examples" / "demo-corpus" / "audio" / "test-000.opus"


@pytest.fixture
def heard(sonant, tmp_path, monkeypatch):
    """What the stored model hears in `a.opus`."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(CLIP, "a.opus")
    return sonant("transcribe", "a.opus", "--model", STORED)[1][0]


def test_output_dir_mirrors_a_folder_and_refuses_an_unknown_file(sonant, heard):
    Path("in/deep").mkdir(parents=True)
    for name in ("a.b.opus", "deep/same.opus", "deep/same.ogg", "done.opus"):
        shutil.copy(CLIP, Path("in", name))
    Path("in/bad.wav").write_text("not audio")
    Path("out").mkdir()
    Path("out/done.srt").write_text("mine")
    status, out, err = sonant(
        "transcribe", "in", "--model", STORED, "--format=SRT", "--output-dir=out"
    )
    assert (status, out, len(err)) == (1, [], 2)
    assert Path("out/done.srt").read_text() == "mine"
    written = sorted(path.as_posix() for path in Path("out").rglob("?*.*") if path.stem != "done")
    assert written == ["out/a.b.srt", "out/deep/same.ogg.srt", "out/deep/same.opus.srt"]
    for path in written:
        assert " ".join(cue.plaintext for cue in pysubs2.load(path)).split() == heard.split()


def test_a_result_that_cannot_be_written_stops_no_other(sonant, heard):
    Path("in/blocked").mkdir(parents=True)
    for name in ("blocked/a.opus", f"{'長' * 80}.opus", f"{'x' * 250}.opus", "z.opus"):
        shutil.copy(CLIP, Path("in", name))
    Path("out").mkdir()
    Path("out/blocked").touch()
    options = "--model", STORED, "--format=textgrid", "--output-dir=out"
    status, _, err = sonant("transcribe", "in", *options)
    assert status == 1 and len(err) == 2 and all("Cannot write" in line for line in err)
    assert {path.stem for path in Path("out").glob("[!.]*")} == {"blocked", "長" * 80, "z"}


def test_one_ctm_never_gives_two_recordings_one_name(sonant, heard):
    shutil.copy(CLIP, "a.ogg")
    status, out, [err] = sonant("transcribe", ".", "--model", STORED, "--format=ctm")
    assert (status, out) == (2, []) and "the same name" in err


def test_align_gives_words_as_typed_with_clips_and_a_report(sonant, heard):
    Path("a.txt").write_text(f"\ufeff“{heard.title()}!”\r\n\r\n", newline="")
    command = "align", "a.opus", "a.txt", "--model", STORED, "--clips=clips", "--report=a.html"
    status, [line], err = sonant(*command)
    result = json.loads(line)
    assert (status, err, result["untranscribed"]) == (0, [], [])
    assert list(result) == ["audio", "duration", "text", "words", "untranscribed"]
    assert [word["word"] for word in result["words"]] == f"“{heard.title()}!”".split()
    assert {word["status"] for word in result["words"]} == {"aligned"}
    assert "<title>Alignment report" in Path("a.html").read_text()

    [clip] = read_corpus("clips/manifest.jsonl")
    start = json.loads(Path("clips/manifest.jsonl").read_text())["source_start"]
    samples, rate = soundfile.read(clip.audio)
    assert clip.text == result["text"]
    np.testing.assert_allclose(
        samples, read_audio(CLIP, rate, offset=start, duration=clip.duration), atol=1e-4
    )

    status, _, [message] = sonant(*command)
    assert status == 2 and "already has clips" in message
    Path("clips/.unfinished-clips").mkdir()  # As a kill leaves it.
    Path("clips/.unfinished-clips/b.flac").touch()
    latin = shutil.copy(CLIP, os.fsdecode(b"b\xe9.opus"))
    assert sonant("align", latin, *command[2:])[0] == 0
    clips = read_corpus("clips/manifest.jsonl")
    assert [each.id for each in clips] == ["a-00001", "b\ufffd-00001"]
    assert [each.audio for each in clips] == sorted(Path("clips").resolve().rglob("*.flac"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b" \n", "is empty"),
        (b"... --", "has no words"),
        (b"one two " * 500, "far too long"),
        ("one".encode("utf-16"), "not UTF-8"),
        (b"1\n00:00:01,000 --> 00:00:02,000\none", "line 2: the times of a subtitle"),
    ],
    ids=range(5),
)
def test_a_bad_text_gets_one_message(sonant, tmp_path, content, message):
    (tmp_path / "a.txt").write_bytes(content)
    status, out, [err] = sonant("align", CLIP, tmp_path / "a.txt", "--model", STORED)
    assert (status, out) == (1, [])
    assert message in err and "a.txt" in err


def test_a_language_model_is_built_tuned_and_used(sonant, heard):
    Path("dev.jsonl").write_text(json.dumps({"audio": "a.opus", "text": heard}))
    assert sonant("lm", "dev.jsonl", "--output", "a.arpa", "--order", 2)[0] == 0
    options = "--model", STORED, "--lm", "a.arpa", "--beam", 8
    tuned = json.loads(sonant("evaluate", "dev.jsonl", *options, "--json", "--tune-lm")[1][0])
    options += "--lm-weight", tuned["lm_weight"], "--word-bonus", tuned["word_bonus"]
    options += "--unknown-penalty", tuned["unknown_penalty"]
    assert (
        json.loads(sonant("evaluate", "dev.jsonl", *options, "--json")[1][0])["wer"]
        == tuned["wer"]
        == 0
    )
    result = json.loads(
        sonant("transcribe", "a.opus", *options, "--format=json", "--n-best=3")[1][0]
    )
    scores = [each["score"] for each in result["alternatives"]]
    assert result["text"] == result["alternatives"][0]["text"] == heard
    assert len(scores) > 1 and scores == sorted(scores, reverse=True)
    status, _, [message] = sonant("evaluate", "dev.jsonl", "--model", STORED, "--tune-lm")
    assert status == 2 and "give --lm" in message
    status, _, [message] = sonant("evaluate", "dev.jsonl", *options, "--tune-lm")
    assert status == 2 and "either it or them" in message
