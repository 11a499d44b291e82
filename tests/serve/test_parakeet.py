"""The server with a tiny transducer, which has languages, detects speech and streams by phrase."""

import json
from pathlib import Path

import numpy as np
import pytest
import soundfile

import sonant
from sonant.records import to_json
from sonant.serve.hints import terms_of

pytestmark = pytest.mark.xdist_group("serve")

STORED = Path(__file__).parents[1] / "store" / "parakeet-tdt"


@pytest.fixture(scope="module")
def model():
    return sonant.load(STORED)


def finals(events):
    return [event for event in events if event["type"] == "final"]


def test_a_stream_gets_the_finals_of_the_python_api(start, model, pcm):
    samples, live = np.r_[pcm, np.zeros(16_000, "<i2"), pcm], model.stream(sample_rate=16_000)
    expected = [json.loads(to_json(each)) for each in live.push(samples) + live.finish()]
    assert sum(event["type"] == "final" for event in expected) == 2
    messages = [each.tobytes() for each in np.array_split(samples, 7)]
    events, close_code = start(model=model).stream(messages)
    assert (finals(events), close_code) == (finals(expected), 1000)


def test_a_stream_takes_a_language_and_hotwords(start, model, pcm):
    client, texts = start(model=model, model_name="ours"), set()
    asked = {
        "": {},
        "language=RU": {"language": "ru"},
        "hotwords=ab,ba": {"hotwords": ["ab", "ba"]},
    }
    for query, options in asked.items():
        [final] = finals(client.stream([pcm.tobytes()], query)[0])
        assert final["text"] == model.transcribe(pcm, sample_rate=16_000, **options).text
        texts.add(final["text"])
    [event], close_code = client.stream([], "language=ja")
    assert len(texts) == 3 and close_code == 1008 and "of ours" in event["error"]["message"]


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


def test_keywords_and_the_terms_of_a_prompt_are_boosted(start, model, wav):
    boosted = model.transcribe(wav, hotwords=["ab", "ba"]).text
    assert boosted != model.transcribe(wav).text
    with start(model=model).official() as official:
        for hints in ({"keywords": ["ab", "ba"]}, {"prompt": "ab, ba."}):
            assert official.audio.transcriptions.create(file=wav, model="", **hints).text == boosted
        found = official.audio.transcriptions.create(
            file=wav, model="", keywords=["ab", "你", "ba"]
        )
        assert found.text == boosted and found.warnings[0].endswith(": 你")


@pytest.mark.parametrize(
    ("prompt", "terms"),
    [
        ("ZyntriQix, Digique Plus, GPT-4.5; kubectl.", "ZyntriQix|Digique Plus|GPT-4.5|kubectl"),
        ("Today I'm talking to Ada King, of iRobot. NASA calls it so.", "Ada King|iRobot|NASA"),
        ("This one has no names in it at all.", ""),
        ("Hello, how are you?", ""),
        ("Yes. Okay, so, I think.", ""),
    ],
)
def test_the_terms_of_a_prompt_are_its_items_or_its_names(prompt, terms):
    assert "|".join(terms_of(prompt)) == terms
