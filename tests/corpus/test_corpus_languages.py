import json

import pytest

import sonant

RECORDING = {"id": "r", "sources": [{"source": "a.wav"}]}
SUPERVISION = {"id": "a", "start": 0, "duration": 1, "language": "pt-BR"}


@pytest.mark.parametrize(
    "files",
    [
        {"a.jsonl": '{"audio": "a.wav", "Language": " pt-BR "}'},
        {"a.jsonl": '{"audio_filepath": "a.wav", "language": null, "lang": "pt-BR"}'},
        {"a.tsv": "client_id\tpath\tsentence\tlocale\nc\ta.mp3\tolá\tpt-BR"},
        {"a.csv": "audio;language\na.wav;pt-BR"},
        {"a.jsonl": json.dumps({"id": "c", "recording": RECORDING, "supervisions": [SUPERVISION]})},
        {"wav.scp": "a a.wav", "utt2lang": "a pt-BR"},
    ],
)
def test_the_language_is_read_as_it_is_written(tmp_path, files):
    for name, content in files.items():
        (tmp_path / name).write_text(content, "utf-8")
    [utterance] = sonant.read_corpus(tmp_path / next(iter(files)))
    assert utterance.language == "pt-BR"


@pytest.mark.parametrize("value", ["", None, ["en", "fr"], {"code": "en"}, True])
def test_a_field_that_is_not_one_label_is_no_language(tmp_path, value):
    (tmp_path / "a.jsonl").write_text(json.dumps({"audio": "a.wav", "language": value}))
    assert sonant.read_corpus(tmp_path / "a.jsonl")[0].language is None
