import json

import pytest

from sonant.text.languages import find_english, parse_language

ENGLISH = ["She said that it would rain.", "Rain, again.", "WHAT IS THE TIME", "Stop."]
DUTCH = "Het was een gunstig effect of is het in de war, zei hij toen."
POLISH = "To my mamy ten dom, a one go nie mają od lat."


@pytest.mark.parametrize(
    ("code", "labels"),
    [
        ("en", ["en", " EN ", "en-US", "en_GB.UTF-8", "eng", "English", "English (US)"]),
        ("de", ["deu", "ger", "German"]),
        ("zh", ["zh-CN", "cmn", "cmn_hans_cn", "Chinese", "Mandarin"]),
        ("el", ["Greek"]),
        ("th", ["Thai"]),
        (None, ["", "und", "unknown", "N/A", "3", "en, fr"]),
    ],
)
def test_a_language_is_read_from_a_code_a_locale_or_a_name(code, labels):
    assert {parse_language(label) for label in labels} == {code}


def test_short_texts_go_with_their_corpus_unless_their_script_differs():
    assert find_english([*ENGLISH, "Спасибо, the end, всем пока."]) == [True] * 4 + [False]
    assert not any(find_english([DUTCH, POLISH] * 4 + ["The Beatles", "Stop."]))
    assert not any(find_english(["annulé", "six", "", "42"]))


def test_a_mixed_corpus_is_judged_text_by_text():
    assert find_english([ENGLISH[0], DUTCH, ENGLISH[2], POLISH]) == [True, False, True, False]


def test_real_corpora_are_told_apart(data):
    english = ["librispeech/test", "accented/test", "an4/test", "fsdd/test", "languages/en"]
    paths = [
        *data.glob("languages/*.jsonl"),
        data / "french/test.jsonl",
        data / "russian/test.jsonl",
    ]
    expected = dict.fromkeys(paths, False) | {data / f"{name}.jsonl": True for name in english}
    for path, is_english in expected.items():
        texts = [json.loads(line)["text"] for line in path.read_text().splitlines()]
        assert set(find_english(texts)) == {is_english}, path
