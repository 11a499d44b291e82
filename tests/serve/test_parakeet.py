"""The server with a tiny transducer, which has languages, detects speech and streams by phrase."""

import json
from pathlib import Path

import numpy as np
import pytest
import soundfile

import sonant
from sonant.records import to_json

pytestmark = pytest.mark.xdist_group("serve")

STORED = Path(__file__).parents[1] / "store" / "parakeet-tdt"


@pytest.fixture(scope="module")
def model():
    return sonant.load(STORED)


def test_a_stream_gets_the_events_of_the_python_api(start, model, pcm):
    samples, live = np.r_[pcm, np.zeros(16_000, "<i2"), pcm], model.stream(sample_rate=16_000)
    expected = [json.loads(to_json(each)) for each in live.push(samples) + live.finish()]
    assert sum(event["type"] == "final" for event in expected) == 2
    messages = [each.tobytes() for each in np.array_split(samples, 7)]
    assert start(model=model).stream(messages) == (expected, 1000)


def test_an_upload_skips_what_is_not_speech(start, model, pcm, tmp_path):
    soundfile.write(path := tmp_path / "late.wav", np.r_[np.zeros(80_000, "<i2"), pcm], 16_000)
    body = start(model=model).upload(path, response_format="verbose_json").json()
    expected = model.transcribe(path)
    assert body["text"] == expected.text and body["words"][0]["start"] > 4
    assert [each["text"] for each in body["segments"]] == [each.text for each in expected.segments]


def test_a_language_takes_effect_if_the_model_has_it_and_is_accepted_if_not(start, model, wav):
    client, plain = start(model=model), model.transcribe(wav).text
    body = client.upload(wav, language="RU-ru", response_format="verbose_json").json()
    assert body["text"] == model.transcribe(wav, language="ru").text != plain
    assert body["language"] == "ru" and "warnings" not in body
    for language in ("ja", "?"):
        body = client.upload(wav, language=language).json()
        assert body["text"] == plain and f"'{language}' is ignored" in body["warnings"][0]


def test_a_language_that_rules_out_the_servers_hotwords_is_ignored_with_a_warning(start, wav):
    model = sonant.load(STORED, hotwords=["ab"])
    body = start(model=model).upload(wav, language="ru").json()
    assert body["text"] == model.transcribe(wav).text and "hotwords" in body["warnings"][0]
