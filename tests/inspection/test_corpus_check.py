"""`check_corpus` as a whole, and the part of it that `train` runs."""

import json
import shutil
import warnings
from pathlib import Path

import pytest

import sonant
from sonant.audio.encoding import to_wav
from sonant.errors import SonantWarning, UsageError
from sonant.pipelines import preparation
from sonant.pipelines.lengths import read_utterance

MODEL = Path(__file__).parents[1] / "store" / "format-1"


def test_the_description_is_of_what_was_decoded(rows, manifest):
    result = sonant.check_corpus(manifest([row | {"duration": 9} for row in rows]))
    seconds = [row["duration"] for row in rows]
    assert result.hours * 3600 == pytest.approx(sum(seconds), abs=0.1)
    assert result.speakers == len({row["speaker"] for row in rows})
    assert [each.utterances for each in result.durations] == [
        sum(each.start <= s < (each.end or 1e9) for s in seconds) for each in result.durations
    ]
    assert [each.kind for each in result.problems] == ["wrong_duration"] * len(rows)
    assert result.clean == len(rows)


@pytest.mark.parametrize("name", ["clean.jsonl", "new/folder/clean.jsonl", "link/clean.jsonl"])
def test_the_clean_manifest_works_where_it_is_written(rows, manifest, tmp_path, name):
    (tmp_path / "a" / "b").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "a" / "b")
    shutil.copy(rows[0]["audio"], tmp_path / "near.opus")
    kept = [
        rows[0] | {"audio": "near.opus", "text": "Go “2” up"},
        rows[1] | {"offset": 0.123456, "duration": 0.654321, "text": "up"},
        rows[2] | {"duration": 1_234},
    ]
    corpus = manifest([*kept, {"audio": "gone.wav", "text": "up"}])
    sonant.check_corpus(corpus, write_clean=tmp_path / name)
    before, after = sonant.read_corpus(corpus), sonant.read_corpus(tmp_path / name)
    assert [(e.id, e.text, e.speaker, e.audio, e.offset) for e in after] == [
        (e.id, e.text, e.speaker, e.audio, e.offset) for e in before[:3]
    ]
    assert after[1].duration == 0.654321
    assert after[2].duration == pytest.approx(rows[2]["duration"], abs=0.01)


def test_the_clean_manifest_replaces_nothing(rows, manifest, tmp_path):
    corpus, late = manifest(rows[:1]), tmp_path / "late.jsonl"
    with pytest.raises(UsageError, match="never replaced"):
        sonant.check_corpus(corpus, write_clean=corpus)
    with pytest.raises(UsageError, match="never replaced"):
        sonant.check_corpus(corpus, write_clean=late, progress=lambda *_: late.write_text("mine"))
    assert (json.loads(corpus.read_text()), late.read_text()) == (rows[0], "mine")


def test_an_empty_manifest_is_not_written(manifest, tmp_path):
    with pytest.warns(SonantWarning, match="Every utterance has a fault"):
        sonant.check_corpus(manifest([{"audio": "gone.wav"}]), write_clean=tmp_path / "clean")
    assert not (tmp_path / "clean").exists()


def test_the_ranking_has_the_wrong_transcripts_first(rows, manifest):
    model = sonant.load(MODEL)
    rows = [row | {"text": model.transcribe(row["audio"]).text} for row in rows[:9]]
    rows[2]["text"] = rows[2]["text"][: len(rows[2]["text"]) // 3]
    rows[5]["text"] = "jazzy quizzy jazzy quiz"
    result = sonant.check_corpus(manifest([*rows, {"audio": "gone", "text": "up"}]), model=model)
    worst = [rows[5]["id"], rows[2]["id"]]
    assert [each.id for each in result.ranking if each.misfit] == worst
    assert [each.id for each in result.problems if each.kind == "doubtful_transcript"] == worst
    assert len(result.ranking) == 9


@pytest.mark.parametrize("is_small", [True, False])
def test_training_warns_once_of_each_kind_and_decodes_no_more(
    rows, speech, manifest, tmp_path, tiny_recipe, monkeypatch, is_small
):
    class Planned(Exception):
        pass

    def stop(admission, batches, *_):
        raise Planned(len(batches.clips.utterances))

    reads = []
    monkeypatch.setattr("sonant.pipelines.job.Admission.record", stop)
    monkeypatch.setattr(preparation, "is_small", lambda corpus: is_small)
    monkeypatch.setattr(
        preparation, "read_utterance", lambda *each: reads.append(each) or read_utterance(*each)
    )
    (tmp_path / "quiet.wav").write_bytes(to_wav(0 * speech, 16_000))
    (tmp_path / "loud.wav").write_bytes(to_wav(20 * speech, 16_000))
    planted = [{"audio": name, "text": "up"} for name in ("quiet.wav", "loud.wav")]
    planted += [rows[0] | {"id": "again"}, *(row | {"text": "up 2"} for row in rows[9:11])]
    corpus, valid = manifest(rows[:9] + planted), manifest(rows[1:2], "valid.jsonl")
    with warnings.catch_warnings(record=True) as caught, pytest.raises(Planned, match=r"^14$"):
        warnings.simplefilter("always", SonantWarning)
        sonant.train(corpus, tmp_path / "run", recipe=tiny_recipe, valid=valid)
    assert [str(each.message).partition(" of 14")[0] for each in caught] == [
        *["Silent audio in 1", "Clipped audio in 1"] * is_small,
        *["Duplicate audio in 1", "Digits in 2", "Overlap with --valid in 1"],
    ]
    assert len(reads) == 15 * is_small
