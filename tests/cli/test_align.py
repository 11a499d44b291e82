"""`sonant align`."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile

from sonant import read_audio, read_corpus

STORED = Path(__file__).parents[1] / "store" / "format-1"
CLIP = Path(__file__).parents[2] / "examples" / "demo-corpus" / "audio" / "test-000.opus"


def test_align_gives_words_as_typed_with_clips_and_a_report(sonant, hypothesis):
    Path("a.txt").write_text(f"\ufeff“{hypothesis.title()}!”\r\n\r\n", newline="")
    command = "align", "a.opus", "a.txt", "--model", STORED, "--clips=clips", "--report=a.html"
    status, [line], err = sonant(*command)
    result = json.loads(line)
    assert (status, err, result["untranscribed"]) == (0, [], [])
    assert list(result) == ["audio", "duration", "text", "words", "untranscribed", "differences"]
    assert [word["word"] for word in result["words"]] == f"“{hypothesis.title()}!”".split()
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
        (b"1\n00:00:01,000 --> 00:00:0\none", "line 2"),
    ],
    ids=range(5),
)
def test_a_bad_text_gets_one_message(sonant, tmp_path, content, message):
    (tmp_path / "a.txt").write_bytes(content)
    status, out, [err] = sonant("align", CLIP, tmp_path / "a.txt", "--model", STORED)
    assert (status, out) == (1, [])
    assert message in err and "a.txt" in err
