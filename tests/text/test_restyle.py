"""References take a model's capitals and punctuation, and keep their own words."""

import random
import re

import pytest

from sonant.text.restyle import Lacking, Restyler, find_lacking

BOTH = Lacking(case=True, punctuation=True)
RESTYLE = Restyler(["Then I met Mary.", "So I left.", "Is it NASA's?"])


@pytest.mark.parametrize(
    ("reference", "hypothesis", "expected"),
    [
        ("WELL IS IT JOHN'S", "Well, is it John's?", "Well, is it John's?"),
        ("I SAW MARY RUN AWAY", "I so merry, run.", "I saw Mary, run away."),
        ("AND I DID", "Я делал", "And I did."),
        ("AND I DID", "and I did.", "And I did."),
        ("IPHONES WORK", "iPhones work.", "iPhones work."),
        ("AND I DID", "", "And I did."),
        ("it's over go home", "It's over. Go home", "It's over. Go home"),
        ("five percent more", "5% more.", "Five percent more."),
        (
            "it is twenty five dollars so go",
            "It is $25. So go.",
            "It is twenty five dollars. So go.",
        ),
        ("pay up twenty five is due", "Pay up. 25 is due.", "Pay up. Twenty five is due."),
        ("well known", "Well-known.", "Well known."),
        ("qué hora es", "¿Qué hora es?", "¿Qué hora es?"),
        ("你好我是小明", "你好，我是小名。", "你好，我是小明。"),
        ("", "Thank you.", ""),
    ],
)
def test_examples(reference, hypothesis, expected):
    assert RESTYLE(reference, hypothesis, BOTH) == expected


def test_a_style_that_the_reference_has_is_kept():
    assert RESTYLE("ask McCoy now", "Ask Mccoy, now.", Lacking(False, True)) == "ask McCoy, now."
    assert RESTYLE("ASK; NOW!", "Ask, now.", Lacking(True, False)) == "Ask; now!"


def test_no_word_ever_changes():
    rng, words = random.Random(0), ["a", "it's", "mary", "b2", "über", "да", "x-ray", "3.5"]
    for _ in range(300):
        reference = rng.choices(words, k=rng.randint(1, 6))
        hypothesis = " ".join(
            rng.choice([str.lower, str.title])(word) + rng.choice(["", "", ",", ".", " -", "%"])
            for word in rng.choices(words, k=rng.randint(0, 6))
        )
        restyled = RESTYLE(" ".join(reference).upper(), hypothesis, BOTH)
        assert re.sub(r"[,.](?= |$)| -", "", restyled).lower().split() == reference


def test_only_a_corpus_that_often_lacks_a_style_gets_it():
    def lacking(texts, case=True):
        return find_lacking(texts, case=case, punctuation=True)[-1]

    assert lacking(["Yes, it is."] * 9 + ["no"]) == (False, False)
    assert lacking(["Yes, it is."] * 2 + ["no"]) == (True, True)
    assert lacking(["It's well-known"]) == (False, True)
    assert lacking(["NO, THANKS."]) == (True, False)
    assert lacking(["no"], case=False) == (False, True)
