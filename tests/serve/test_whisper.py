"""The server with a tiny Whisper, which takes a prompt, detects the language and translates."""

from pathlib import Path

import openai
import pytest

import sonant
from sonant.serve.hints import Hints, choose_options

pytestmark = [
    pytest.mark.xdist_group("serve"),
    pytest.mark.filterwarnings("ignore:deprecated"),  # OpenAI's client says so of translations.
]


@pytest.fixture(scope="module")
def model():
    return sonant.load(Path(__file__).parents[1] / "store" / "whisper", fallback=False)


def test_a_prompt_and_a_translation_reach_the_model(start, model, wav):
    calls = [{}, {"prompt": "Some words."}, {"task": "translate"}]
    plain, prompted, translated = (model.transcribe(wav, **each) for each in calls)
    assert len({plain.words, prompted.words, translated.words}) == 3
    given = {"file": wav, "model": "", "response_format": "verbose_json"}
    with start(model=model).official() as official:
        found = [
            official.audio.transcriptions.create(**given, language="zz"),
            official.audio.transcriptions.create(**given, prompt="Some words."),
            official.audio.translations.create(**given),
        ]
    for each, expected in zip(found, (plain, prompted, translated), strict=True):
        assert (each.text, each.language) == (expected.text, expected.language)
        confidences = [word["confidence"] for word in each.to_dict()["words"]]
        assert confidences == [word.confidence for word in expected.words]
    assert [each.task for each in found] == ["transcribe", "transcribe", "translate"]


def test_a_model_that_cannot_translate_says_so(client, wav):
    with client.official() as official, pytest.raises(openai.BadRequestError, match="translate"):
        official.audio.translations.create(file=wav, model="")


def test_the_first_keywords_are_kept_if_not_all_fit(model):
    options, [warning] = choose_options(model, Hints(keywords=tuple(map(str, range(100, 900)))))
    count = len(options["hotwords"])
    assert options["hotwords"][0] == "100" and f"ignored: {100 + count}, " in warning
