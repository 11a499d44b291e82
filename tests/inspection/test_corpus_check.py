"""`check_corpus` as a whole, and the part of it that `train` runs."""

import json
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest
import soundfile

import sonant
from sonant.audio.encoding import to_wav
from sonant.audio.reading import read_utterance
from sonant.errors import SonantWarning, UsageError
from sonant.runs import train as preparation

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


def test_the_clean_manifest_keeps_every_field(rows, manifest, tmp_path):
    own = {"id": 7, "speaker": 19, "text": "up", "start": 0, "end": 0.75, "split": "test"}
    own |= {"gain": 1e-7, "zip": "007", "big": 2**70, "words": [{"at": 0.5, "ok": True}], "x": None}
    other = {"audio_filepath": rows[1]["audio"], "normalized_text": "up", "channel": "BBC"}
    corpus = manifest([own | {"audio": rows[0]["audio"]}, other | {"split": "train"}])
    sonant.check_corpus(corpus, write_clean=tmp_path / "new" / "clean.jsonl")
    written = map(json.loads, (tmp_path / "new" / "clean.jsonl").read_text().splitlines())
    for before, after in zip((own, other), written, strict=True):
        assert json.dumps({key: after[key] for key in before}) == json.dumps(before)
    assert sonant.read_corpus(f"{tmp_path}/new/clean.jsonl:test") == sonant.read_corpus(
        corpus, split="test"
    )


def test_the_clean_manifest_keeps_the_columns_and_channels_of_a_table(speech, tmp_path):
    soundfile.write(tmp_path / "call.wav", np.stack([speech, speech[::-1]], axis=1), 16_000)
    (tmp_path / "a.csv").write_text(
        "File;Sentence;Start (ms);End (ms);Channel;Note;Note;\n"
        "call.wav;up;0,5;1000;A;007;x;\ncall.wav;down;500;1900;B;;;\ncall.wav;go;;;0+1;;;"
    )
    sonant.check_corpus(tmp_path / "a.csv", write_clean=tmp_path / "new" / "clean")
    written = list(map(json.loads, (tmp_path / "new" / "clean").read_text().splitlines()))
    assert [row["channel"] for row in written] == [0, 1, [0, 1]]
    assert (written[0]["Note"], written[0]["Note (2)"]) == ("007", "x")
    before, after = map(sonant.read_corpus, (tmp_path / "a.csv", tmp_path / "new" / "clean"))
    assert [(e.id, e.audio, e.text, e.offset, e.duration or 2, e.channel) for e in before] == [
        (e.id, e.audio, e.text, e.offset, e.duration, e.channel) for e in after
    ]


@pytest.mark.parametrize(
    ("name", "content", "paths"),
    [
        (
            "a.jsonl",
            '{"audio_filename": "a.wav", "text_filepath": "a.txt", "file_name": "first take"}',
            {"audio_filename": "a.wav", "text_filepath": "a.txt"},
        ),
        ("a.jsonl", '{"file_name": "a.wav", "sentence": "up"}', {"file_name": "a.wav"}),
        ("a.csv", "Path,text\na.wav,up", {"Path": "a.wav"}),
    ],
)
def test_the_clean_manifest_rebases_every_path(speech, tmp_path, name, content, paths):
    soundfile.write(tmp_path / "a.wav", speech, 16_000)
    (tmp_path / "a.txt").write_text("up")
    (tmp_path / name).write_text(content)
    sonant.check_corpus(tmp_path / name, write_clean=tmp_path / "new" / "clean")
    written = json.loads((tmp_path / "new" / "clean").read_text())
    assert {key: written[key] for key in paths} == {k: str(tmp_path / v) for k, v in paths.items()}
    assert ("first take" in written.values()) == ("first take" in content)


def test_the_clean_manifest_keeps_the_fields_of_a_lhotse_supervision(speech, tmp_path):
    soundfile.write(tmp_path / "a.wav", speech, 16_000)
    own = {"language": "English", "gender": "f", "custom": {"age": 31, "zip": "007", "at": [0.5]}}
    part = {"id": "s", "start": 0, "duration": 1, "text": "up"} | own
    recording = {"id": "r", "sources": [{"source": "a.wav"}]}
    cut = {"id": "c", "supervisions": [part], "recording": recording}
    (tmp_path / "cuts.jsonl").write_text(json.dumps(cut))
    sonant.check_corpus(tmp_path / "cuts.jsonl", write_clean=tmp_path / "clean")
    assert own.items() <= json.loads((tmp_path / "clean").read_text()).items()


def test_the_clean_manifest_replaces_nothing(rows, manifest, tmp_path):
    corpus, late = manifest(rows[:1]), tmp_path / "late.jsonl"
    with pytest.raises(UsageError, match="never replaced"):
        sonant.check_corpus(corpus, write_clean=corpus)
    with pytest.raises(sonant.SonantError, match="appeared during the run"):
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

    def stop(setup, batches, *_, **__):
        raise Planned(len(batches.dataset.utterances))

    reads = []
    monkeypatch.setattr("sonant.runs.prepared.RunSetup.record", stop)
    monkeypatch.setattr("sonant.runs.data.is_small", lambda corpus: is_small)
    monkeypatch.setattr(
        preparation, "read_utterance", lambda *each: reads.append(each) or read_utterance(*each)
    )
    (tmp_path / "quiet.wav").write_bytes(to_wav(0 * speech, 16_000))
    (tmp_path / "loud.wav").write_bytes(to_wav(20 * speech, 16_000))
    planted = [{"audio": name, "text": "up"} for name in ("quiet.wav", "loud.wav")]
    planted += [rows[0] | {"id": "again"}, *(row | {"text": "up 2"} for row in rows[9:11])]
    corpus, valid = manifest(rows[:9] + planted), manifest(rows[1:2], "valid.jsonl")
    with warnings.catch_warnings(record=True) as caught, pytest.raises(Planned, match=r"^13$"):
        warnings.simplefilter("always", SonantWarning)
        sonant.train(corpus, tmp_path / "run", recipe=tiny_recipe, valid=valid)
    assert [str(each.message).partition(" of 1")[0] for each in caught] == [
        "Leaving out 1",
        *["Silent audio in 1", "Clipped audio in 1"] * is_small,
        *["Duplicate audio in 1", "Digits in 2"],
    ]
    assert len(reads) == 15 * is_small
