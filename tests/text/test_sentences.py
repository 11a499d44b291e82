import random
import time

import pytest

from sonant.text.sentences import split_sentences


@pytest.mark.parametrize(
    "marked",
    [
        "One.| Two?!| three.| So did I.| No.| Fine",
        "I live on Main St.| It is near St. Paul's.| I said no.| 5 people left.",
        "Mr. J. R. Smith, e.g. Dr. No, paid 3.14 at example.com for No. 5 on p. 7.| Good.",
        "Pens, etc. are in the U.S. Army.| Ink, etc.| It took 5 ms.| Ms. Lee left.",
        '"Why?" he asked.| "Go."| Well... maybe…| Yes.',
        "« Quoi ? » dit-il.| « Rien. »| Bon.",
        "你好。|「好吗？」|好！",
        "यह एक है।| वह दो है।",
    ],
)
def test_sentence_ends(marked):
    expected = [each.strip() for each in marked.split("|")]
    assert split_sentences(marked.replace("|", ""), 200) == expected


def test_only_a_blank_line_ends_a_sentence():
    assert split_sentences(" A title\r\n \r\none\r\ntwo \t three\n", 99) == [
        "A title",
        "one two three",
    ]
    assert split_sentences(" \n\n", 99) == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("aa bb cc, dd ee ff gg hh", ["aa bb cc,", "dd ee ff gg hh"]),
        ("aa bb cc dd ee ff gg hh", ["aa bb cc dd", "ee ff gg hh"]),
        ("a, bb cc dd ee ff gg hh", ["a, bb cc dd", "ee ff gg hh"]),
        ("一二三四五六七八，" + "九" * 14, ["一二三四五六七八，", "九" * 14]),
        ("a" * 42, ["a" * 14] * 3),
    ],
)
def test_long_sentences_are_cut_evenly(text, expected):
    assert split_sentences(text, 20) == expected


def test_pieces_fit_and_lose_nothing():
    generator = random.Random(0)
    for _ in range(1000):
        text = "".join(generator.choices('aaaB  \n.,?-—"。»', k=40))
        limit = generator.randint(1, 20)
        pieces = split_sentences(text, limit)
        assert all(0 < len(piece) <= limit and piece == piece.strip() for piece in pieces)
        assert "".join("".join(pieces).split()) == "".join(text.split())


@pytest.mark.parametrize("unit", ["a", ".", " ", "\n", '"', "word, ", "Mrs. "])
def test_repetitive_text_takes_no_quadratic_time(unit):
    start = time.process_time()
    split_sentences("a." + unit * (100_000 // len(unit)) + "b", 100)
    assert time.process_time() - start < 2
