"""Parts of recordings, standard input, corpora, several formats, and saved results."""

import io
import json
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile

from sonant import format_words, load, read_audio, read_results
from sonant.errors import CorpusError, UsageError
from sonant.records import JoinedWord, Segment, Transcript, Word

STORED = Path(__file__).parents[1] / "store" / "format-1"
MODEL = "--model", STORED


@pytest.fixture
def late(hypothesis):
    """`a.opus` from 62 s on, in `late.wav` at 22.05 kHz."""
    soundfile.write("late.wav", np.r_[np.zeros(62 * 22_050), read_audio("a.opus", 22_050)], 22_050)
    return hypothesis


def test_a_part_keeps_the_times_of_its_file(sonant, late):
    _, [line], _ = sonant("transcribe", "late.wav", *MODEL, "--start=1:02", "--format=json")
    result, model = json.loads(line), load(STORED)
    assert (result["offset"], result["text"]) == (62, late) and result["words"][0]["start"] >= 62
    part = model.transcribe(read_audio("late.wav", 16_000), sample_rate=16_000, start=62, end=99)
    assert part.text == late and "00:01:02," in format_words(part, "srt")

    Path("a.txt").write_text(late)
    options = "--start=62", "--format=srt", "--clips=clips", "--speaker=ann"
    status, lines, err = sonant("align", "late.wav", "a.txt", *MODEL, *options)
    assert (status, err) == (0, []) and lines[1].startswith("00:01:02,")
    row = json.loads(Path("clips/manifest.jsonl").read_text())
    samples, rate = soundfile.read(f"clips/{row['audio']}")
    expected = read_audio("late.wav", 22_050, offset=row["source_start"], duration=row["duration"])
    assert (rate, row["speaker"]) == (22_050, "ann")
    np.testing.assert_allclose(samples, expected, atol=1e-4)


@pytest.mark.parametrize(
    "wrong",
    [
        ["--start=soon"],
        ["--start=5", "--end=4"],
        ["--end=1:99"],
        ["--format=srt,vtt"],
        ["--format=doc"],
    ],
)
def test_a_wrong_option_gets_one_message(sonant, hypothesis, wrong):
    status, out, [message] = sonant("transcribe", "a.opus", *MODEL, *wrong)
    assert (status, out) == (2, []) and wrong[-1].partition("=")[0] in message


def test_bytes_an_open_file_and_standard_input_are_read_as_a_file_is(
    sonant, hypothesis, monkeypatch
):
    model, content = load(STORED), Path("a.opus").read_bytes()
    with Path("a.opus").open("rb") as file:
        results = [model.transcribe(content), *model.transcribe_all([file, io.BytesIO(content)])]
    assert [(each.audio, each.text) for each in results] == [(None, hypothesis)] * 3
    with Path("a.opus").open() as file, pytest.raises(UsageError, match='"rb"'):
        model.transcribe(file)
    with Path("new.wav").open("wb") as file, pytest.raises(UsageError, match='"rb"'):
        model.transcribe(file)
    with pytest.raises(UsageError, match="takes a list"):
        next(model.transcribe_all(content))
    for piped in (content, content + b"\0"):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(piped)))
        messages = sonant("transcribe", "-", *MODEL, "--output-dir=piped")[2]
    assert "so it stays, and <" in messages[0]
    for piped, expected in [(content, (0, [hypothesis])), (b"no sound", (1, [""]))]:
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(piped)))
        assert sonant("transcribe", "-", *MODEL)[:2] == expected


def test_a_corpus_is_transcribed_in_several_formats_and_resumed(sonant, late):
    rows = [{"id": "../x", "audio": "late.wav", "offset": 62}, {"id": "y.1", "audio": "a.opus"}]
    Path("c.jsonl").write_text("\n".join(json.dumps(row | {"text": late}) for row in rows))
    _, lines, _ = sonant("transcribe", "c.jsonl", *MODEL, "--format=json")
    Path("h.jsonl").write_text("\n".join(lines))
    assert sonant("evaluate", "c.jsonl", "--hypotheses=h.jsonl")[1][0].startswith("WER 0.00%")

    command = "transcribe", "c.jsonl", *MODEL, "--format=srt,ASS", "--format=lrc", "--output-dir=o"
    assert sonant(*command)[0] == 0
    made = {x.relative_to("o").as_posix(): x.read_text() for x in Path("o").rglob("[!.]*.*")}
    assert made.keys() == {f"{x}.{y}" for x in ("_/x", "y.1") for y in ("srt", "ass", "lrc")}
    Path("o/y.1.srt").unlink()
    assert "Skipping 5 results" in sonant(*command)[2][0]
    assert sonant("convert", "h.jsonl", *command[4:6], "--output-dir=o")[::2] == (0, [])
    Path("o/y.1.srt").write_text("edited")
    assert sonant("convert", "h.jsonl", "--output-dir=o")[0] == 1
    assert Path("o/y.1.srt").read_text() == "edited"


def test_a_folder_with_a_manifest_and_no_audio_is_a_corpus(sonant, hypothesis):
    Path("corpus").mkdir()
    Path("corpus/c.jsonl").write_text(json.dumps({"audio": "../a.opus", "text": "a"}))
    assert sonant("transcribe", "corpus", *MODEL)[:2] == (0, [hypothesis])


def test_the_segments_follow_edited_words(tmp_path):
    words = Word("a", 0, 1, 0.5), Word("b", 1, 3, 0.5), Word("c", 2, 4, 0.5)
    segments = Segment.from_words(words[:2], 0), Segment.from_words(words[2:], 1)
    saved = json.loads(format_words(Transcript(None, 4.0, "", words, segments=segments), "json"))
    saved["words"][1]["word"] = "x y"
    del saved["text"]
    (tmp_path / "a.json").write_text(json.dumps(saved))
    [result] = read_results(tmp_path / "a.json")
    assert [(each.channel, each.text) for each in result.segments] == [(0, "a x y"), (1, "c")]


def test_a_saved_result_is_read_as_people_edit_it(tmp_path):
    words = Word("はい", 0, 1, 0.5), JoinedWord("そう", 1, 2, 0.5), Word("ok", 2, 3, 0.5)
    result, path = Transcript(None, 4.0, "はいそう ok", words), tmp_path / "a.json"
    saved = json.loads(format_words(result, "json"))
    for content in (
        json.dumps(saved, indent=2),
        json.dumps([saved]),
        f"\ufeff\n{json.dumps(saved)}\r\n",
    ):
        path.write_text(content)
        assert read_results(path) == [result]
    faults = {
        json.dumps(saved | {"text": "はいそう no"}): '"text" and its "words" differ',
        json.dumps(saved | {"duration": 0.5}): "starts past",
        json.dumps(saved).replace('"end": 1', '"end": NaN'): "no proper start",
        '\n\n{"text": "a"}': 'line 3: it has no "words"',
        '{\n"a": }': "line 2: not valid JSON",
        "[" * 100_000: "not valid JSON",
    }
    for content, message in faults.items():
        path.write_text(content)
        with pytest.raises(CorpusError, match=message):
            read_results(path)
