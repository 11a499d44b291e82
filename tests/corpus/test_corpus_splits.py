"""Corpora with a split field, such as Common Voice Spontaneous Speech."""

import json

import pytest

from sonant.corpus import find_listings, read_corpus
from sonant.errors import CorpusError, SonantWarning, UsageError
from sonant.records import Utterance

HEADER = "client_id\taudio_id\taudio_file\tduration_ms\tprompt_id\tprompt\t"


def spontaneous(folder, splits):
    rows = [f"{HEADER}transcription\tvotes\tage\tlanguage\tsplit\tchar_per_sec\tquality_tags"]
    for n, split in enumerate(splits):
        text = "" if split is None else f"[noise] Answer {n}"
        rows.append(f"c\t{n}\t{n}.mp3\t1500\t9\tWhy?\t{text}\t1\t\tEnglish\t{split or ''}\t9.5\t")
    (folder / "ss-corpus-en.tsv").write_text("\n".join(rows))
    (folder / "ss-reported-audios-en.tsv").write_text(f"{HEADER}reason\nc\t0\t0.mp3\t1\t9\tWhy?\tx")
    (folder / "ss-corpus-en-qa-summary.json").write_text('{"audio_count": 5}')
    return folder


def manifest(folder, splits, key="split"):
    rows = (json.dumps({"audio": f"{n}.wav", key: each}) for n, each in enumerate(splits))
    (folder / "a.jsonl").write_text("\n".join(rows))
    return folder / "a.jsonl"


def stems(path, **options):
    return "".join(each.audio.stem for each in read_corpus(path, **options))


def test_spontaneous_speech(tmp_path, caplog):
    folder = spontaneous(tmp_path, ["train", "test", None, "dev", "", "train"])
    assert find_listings(folder) == [folder / "ss-corpus-en.tsv"]
    assert read_corpus(f"{folder}:test") == [
        Utterance(
            "1.mp3",
            folder / "audios" / "1.mp3",
            "[noise] Answer 1",
            "c",
            duration=1.5,
            language="English",
        )
    ]
    assert stems(folder, default_split="all") == "012345"
    with caplog.at_level("INFO", "sonant.notes"):
        assert stems(folder, default_split="train") == "05"
    assert "Taking the train rows" in caplog.text
    with pytest.raises(CorpusError, match=r"are train \(2\), none \(2\), test \(1\), dev \(1\)\."):
        read_corpus(folder)


def test_an_answer_without_a_transcription_is_not_silence(tmp_path):
    with pytest.warns(SonantWarning, match="Leaving out 1 rows .*not transcribed"):
        assert stems(spontaneous(tmp_path, ["", None, ""]), default_split="train") == "02"


@pytest.mark.parametrize("key", ["split", " Split", "subset"])
def test_a_split_is_known_by_any_of_its_names(tmp_path, key):
    path = manifest(tmp_path, ["Train", "validation", "TEST ", "train.", None], key)
    assert stems(path, split="train") == "03"
    assert stems(path, split="dev") == stems(f"{path}:valid") == "1"
    assert stems(f"{path}:test", default_split="train") == "2"
    assert stems(f"{path}:none") == "4"
    assert stems(f"{path}:all") == "01234"


@pytest.mark.parametrize(("splits", "key"), [(["test"] * 2, "split"), (["red", "blue"], "set")])
def test_a_corpus_of_one_split_serves_any_purpose(tmp_path, splits, key):
    path = manifest(tmp_path, splits, key)
    assert stems(path) == stems(path, default_split="train") == "01"


@pytest.mark.parametrize(
    ("splits", "options", "message"),
    [
        (["train", "test"], {"default_split": "dev"}, "none is called 'dev'.*a.jsonl:train"),
        (["train"], {"split": "test"}, "none is called 'test'"),
        ([None], {"split": "test"}, 'has no "split" field'),
        ([0, 1], {}, r"are 0 \(1\), 1 \(1\)"),
    ],
)
def test_a_split_that_is_not_there_is_named(tmp_path, splits, options, message):
    with pytest.raises(CorpusError, match=message):
        read_corpus(manifest(tmp_path, splits), **options)


def test_a_file_with_a_colon_in_its_name_goes_first(tmp_path):
    path = manifest(tmp_path, ["train", "test"])
    with pytest.raises(UsageError, match="Give one of them"):
        read_corpus(f"{path}:test", split="train")
    (tmp_path / "a.jsonl:test").write_text('{"audio": "whole.wav"}')
    assert stems(f"{path}:test") == "whole"
