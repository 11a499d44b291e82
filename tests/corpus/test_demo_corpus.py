from pathlib import Path

import pytest

from sonant.audio import find_audio, read_audio
from sonant.corpus import read_corpus

FOLDER = Path(__file__).resolve().parents[2] / "examples" / "demo-corpus"


def test_the_test_sentences_are_new_but_their_words_are_not():
    train, test = (
        {each.text for each in read_corpus(FOLDER / name)} for name in ("train.jsonl", "test.jsonl")
    )
    assert train.isdisjoint(test)
    assert set(" ".join(test).split()) <= set(" ".join(train).split())


def test_the_manifests_describe_the_audio():
    utterances = read_corpus(FOLDER / "test.jsonl") + read_corpus(FOLDER / "train.jsonl")
    assert [utterance.audio for utterance in utterances] == find_audio(FOLDER)
    for utterance in utterances[::20]:
        seconds = len(read_audio(utterance.audio, 16000)) / 16000
        assert seconds == pytest.approx(utterance.duration, abs=0.02)


def test_it_takes_under_two_megabytes_of_disk_blocks():
    assert sum(-(-path.stat().st_size // 4096) for path in FOLDER.rglob("*")) * 4096 < 2_000_000
