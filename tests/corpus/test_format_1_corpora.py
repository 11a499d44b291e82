"""The expected values are those of the reader that stored runs in format 1."""

import json

import pytest

from sonant.corpus.reading import read_as_in_format_1
from sonant.records import Utterance


def lines(*entries):
    return "\n".join(map(json.dumps, entries))


def cut(channel):
    source = {"type": "file", "source": "a.wav", "channels": [0, 1]}
    part = {"id": "s", "start": 1, "duration": 2, "channel": [0, 1], "text": "hi"}
    recording = {"id": "r", "sources": [source]}
    return {"id": f"c{channel}", "channel": channel, "supervisions": [part], "recording": recording}


CASES = {
    "splits and times": (
        {
            "m.jsonl": lines(
                {"audio": "a.wav", "text": "x", "split": "train", "start": 5, "end": 6},
                {"audio": "b.wav", "split": "test", "duration": 2, "begin_time": "noon"},
            )
        },
        [("a.wav", "a.wav", "x"), ("b.wav", "b.wav", None, None, 2)],
    ),
    "other keys": (
        {
            "m.jsonl": lines(
                {"audio_filepath": "a.wav", "audio_filename": "z.wav", "normalized_text": "x"},
                {"audio": "b.wav", "text_filepath": "gone.txt"},
                {"file_name": "c.wav", "audio_file": "z.wav", "sentence": "1", "transcript": "2"},
            )
        },
        [("a.wav", "a.wav"), ("b.wav", "b.wav"), ("c.wav", "c.wav", "1")],
    ),
    "channels": (
        {"m.jsonl": lines(*({"audio": "a.wav", "channel_selector": x} for x in (0, 1, "odd")))},
        [("a.wav", "a.wav"), ("a.wav#2", "a.wav"), ("a.wav#3", "a.wav")],
    ),
    "the working directory": (
        {"m.jsonl": lines({"audio": "here.wav"}), "../here.wav": ""},
        [("here.wav", "here.wav")],
    ),
    "shifted cells": (
        {"t.csv": "audio,text,notes\na.wav,Hello, world"},
        [("a.wav", "a.wav", "Hello")],
    ),
    "a table's times": (
        {"t.csv": "audio;start_ms;end_ms;channel\na.wav;500;2000;1"},
        [("a.wav@0.5", "a.wav", None, None, 1.5, 0.5)],
    ),
    "untranscribed answers": (
        {"t.tsv": "client_id\taudio_file\tprompt\ttranscription\nc\ta.mp3\tWhy?\t", "audios/b": ""},
        [("a.mp3", "clips/a.mp3", "", "c")],
    ),
    "padded bars": (
        {"t.csv": "audio|text,,\na.wav|Yes, sir,"},
        [("a.wav", "a.wav", "Yes, sir,")],
    ),
    "LJSpeech": (
        {"metadata.csv": 'Title|\na1|One,,\nb2|Yes, sir,\n"c3|Say ""no"""'},
        [
            ("Title", "wavs/Title.wav", ""),
            ("a1", "wavs/a1.wav", "One,,"),
            ("b2", "wavs/b2.wav", "Yes, sir,"),
            ("c3", "wavs/c3.wav", 'Say "no"'),
        ],
    ),
    "Kaldi": (
        {"wav.scp": "r a.wav", "segments": "s r 1 3 odd", "reco2file_and_channel": "r"},
        [("s", "a.wav", None, None, 2, 1)],
    ),
    "Lhotse": ({"cuts.jsonl": lines(cut(0), cut(1))}, [("s", "a.wav", "hi", None, 2, 1)]),
    "rare suffixes": (
        {"a.wav": "", "a.txt": "one", "b.mxf": "", "b.txt": "two"},
        [("a", "a.wav", "one")],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_corpus_is_read_as_its_stored_run_read_it(case, tmp_path, monkeypatch):
    files, expected = CASES[case]
    folder = tmp_path / "corpus"
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True, parents=True)
        (folder / name).write_text(content)
    monkeypatch.chdir(tmp_path)
    assert read_as_in_format_1(folder) == [
        Utterance(id, folder / audio, *rest) for id, audio, *rest in expected
    ]
