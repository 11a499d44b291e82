"""Scoring another tool's output. None of the recordings that are named here exists."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import sonant
from sonant.errors import CorpusError, SonantWarning, UsageError

A = {"id": "a", "audio": "clips/a.wav", "text": "red fish"}
B = {"id": "b", "audio": "clips/b.wav", "text": "old blue fish"}


@pytest.fixture
def scored(write):
    def scored(*lines, corpus=(A, B), name="out/hypotheses", **options):
        path = write("data/corpus.jsonl", *corpus)
        return sonant.evaluate(path, hypotheses=write(name, *lines), normalize="basic", **options)

    return scored


@pytest.mark.parametrize(
    "line",
    [
        lambda id, text: {"id": id, "text": text},
        lambda id, text: {" ID": id, "Text": text, "words": [{"word": "x"}]},
        lambda id, text: {"audio": str(Path(f"data/clips/{id}.wav").resolve()), "text": text},
        lambda id, text: {"audio": f"../data/clips/{id}.wav", "text": text},
        lambda id, text: {"audio": f"data/clips/{id}.wav", "text": text},
        lambda id, text: {"audio": f"clips/{id}.wav", "text": text, "id": ord(id)},
        lambda id, text: {"audio": f"{id}.wav", "text": text},
        lambda id, text: {"audio": f"D:\\speech\\clips\\{id}.wav", "text": text},
        lambda id, text: {"audio_filepath": f"clips/{id}.wav", "text": "x", "pred_text": text},
        lambda id, text: f"{id} {text}",
        lambda id, text: f"\ufeff{id}\t{text}\r",
    ],
)
def test_lines_find_their_utterances_in_any_order(scored, line):
    result = scored(line("b", "Old, blue dish."), line("a", "Red fish!"))
    assert (result.wer, result.substitutions, result.missing) == (0.2, 1, ())


def test_a_row_without_an_id_is_found_by_the_stem_of_its_recording(scored):
    corpus = [{"audio": row["audio"], "text": row["text"]} for row in (A, B)]
    assert scored("a red fish", "b.wav old blue fish", corpus=corpus).wer == 0


def test_ids_that_look_like_numbers_stay_as_written(scored):
    corpus = A | {"id": "1.1"}, B | {"id": "1.10"}
    lines = '{"id": 1.10, "text": "old blue fish"}', '{"id": 1.1, "text": "red fish"}'
    assert scored(*lines, corpus=corpus).wer == 0


@pytest.mark.parametrize("empty", ["a", {"id": "a", "text": ""}, {"id": "a", "text": None}])
def test_an_empty_hypothesis_is_all_deletions(scored, empty):
    other = "b old blue fish" if empty == "a" else B
    result = scored(empty, other)
    assert (result.deletions, result.missing) == (2, ())


def test_a_missing_line_counts_as_deleted_and_an_extra_one_is_named(scored):
    with pytest.warns(SonantWarning) as caught:
        result = scored(A, A, B | {"id": "c"})
    assert (result.wer, result.missing, result.utterances) == (0.6, ("b",), 2)
    extra, repeated, missing = (str(each.message) for each in caught)
    assert repeated.endswith("scored once: a.")
    assert extra.endswith("are not scored: c.") and missing.endswith("count as deleted: b.")


def test_parts_of_one_recording_are_told_apart_by_offset_and_channel(scored):
    call = {"audio": "call.wav", "duration": 1}
    parts = [
        call | {"offset": offset, "channel": channel, "text": f"x{offset}{channel}"}
        for offset in (0, 5)
        for channel in (0, 1)
    ]
    assert scored(*parts[::-1], corpus=parts).wer == 0
    with pytest.raises(CorpusError, match="could be any of"):
        scored(call | {"text": "x"}, corpus=parts)
    with pytest.raises(CorpusError, match="is a whole recording"):
        scored(call | {"text": "x"}, corpus=parts[2:3])


def test_another_recording_of_the_same_name_is_not_taken(scored, write):
    with pytest.raises(CorpusError, match="No line of"):
        scored({"audio": str(Path(write("dev/clips/a.wav")).resolve()), "text": "red fish"})
    with pytest.raises(CorpusError, match="could be any of a, b"):
        scored({"audio": "a.wav", "text": "x"}, corpus=(A, B | {"audio": "more/a.wav"}))


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([], "has no hypotheses"),
        (["a red", "a fish"], "line 2: line 1 has another text for 'a'"),
        (["red fish", "old blue fish"], "The first is for 'red', and the first utterance is 'a'"),
        (["a\tred fish\tred dish"], "line 1: more than two columns"),
        ([A, {"id": "b", "output": "x"}], "line 2: no \"text\" is given .*'output'"),
        ([{"text": "x"}], 'no "id" or "audio"'),
        ([A | {"text": ["red"]}], '"text" must be one string'),
        (['{"id": "a", "text": "x", "text": "y"}'], '"text" must be one string'),
        ([A | {"audio": B["audio"]}], "the id 'a' belongs to"),
        ([A | {"audio": "clips\tb.wav"}], "control character"),
        ([A, '{"id": "b", "te'], "line 2: not valid JSON"),
    ],
)
def test_a_bad_file_gets_its_line_and_cause(scored, lines, message):
    with pytest.raises(CorpusError, match=message):
        scored(*lines)


@pytest.mark.parametrize(
    ("option", "name"),
    [
        ({"model": "parakeet"}, "--model"),
        ({"normalize": "model"}, "--normalize model"),
        ({"vad": False}, "--no-vad"),
        ({"channels": 0}, "--channels"),
        ({"tune_lm": True}, "--tune-lm"),
        ({"hotwords": ["x"], "batch_seconds": 4}, "--batch-seconds, --hotword."),
    ],
)
def test_options_of_a_model_are_refused_by_name(option, name):
    with pytest.raises(UsageError, match=name):
        sonant.evaluate("unread.jsonl", hypotheses="unread.txt", **option)


def test_the_command_needs_no_jax_and_fails_if_a_line_is_missing(write):
    script = "import sys; sys.modules['jax'] = None; from sonant.cli import main; main()"
    corpus = write("corpus.jsonl", A | {"language": "en"}, B | {"language": "fr"})
    arguments = (
        "evaluate",
        corpus,
        "--hypotheses",
        write("text", "a red fish"),
        "--report",
        "r.html",
    )
    done = subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, text=True
    )
    lines = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert (done.returncode, lines[0]) == (1, "WER 60.00% CER 61.90%"), done.stderr
    assert {"Normalisation: basic+english", "fr 100.00% 100.00% 3 1 basic"} <= set(lines)
    assert "<h2>By language</h2>" in Path("r.html").read_text()


def test_the_output_keeps_other_fields_and_leaves_missing_ids_missing(scored):
    corpus = A | {"accent": "Welsh", "age": 40, "pred_text": "old"}, B
    with pytest.warns(SonantWarning, match="no line for 1"):
        scored("a red dish", corpus=corpus, output="o.jsonl")
    [row] = map(json.loads, Path("o.jsonl").read_text().splitlines())
    assert (row["accent"], row["age"], row["hypothesis"]) == ("Welsh", 40, "red dish")
    assert "pred_text" not in row


def test_references_beside_a_systems_output_are_not_scored_against_themselves(tmp_path):
    row = {"id": "a", "audio": "a.wav", "text": "one two"}
    (corpus := tmp_path / "c.jsonl").write_text(json.dumps(row))
    (given := tmp_path / "h.jsonl").write_text(json.dumps(row | {"transcription": "one"}))
    with pytest.raises(CorpusError, match="also have 'transcription'"):
        sonant.evaluate(corpus, hypotheses=given)
    given.write_text(json.dumps(row | {"predicted_text": "one"}))
    assert sonant.evaluate(corpus, hypotheses=given, normalize="basic").wer == 0.5
