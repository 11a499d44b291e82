import random
import time

import pytest

from sonant.text.sentences import (
    FOR_ALIGNMENT,
    FOR_SEGMENTS,
    FOR_SYNTHESIS,
    split_evenly,
    split_sentences,
)


def chunks(text, max_length):
    return [each[span] for each in split_sentences(text) for span in split_evenly(each, max_length)]


@pytest.mark.parametrize(
    ("pair", "in_synthesis", "in_segments", "in_alignment"),
    [
        ("there. Then", True, True, True),
        ("there?”) Then", True, True, True),
        ("好。」 好", True, True, True),
        ("well… Then", True, True, True),
        ("there, Then", False, False, False),
        ("3.14 Then", False, False, False),
        ("Mr. Smith", False, False, True),
        ("J. Smith", False, False, True),
        ('why?" he', False, False, True),
        ("Prof. Smith", False, False, True),
        ("Hr. Jensen", True, False, True),
        ("Tom. Then", True, True, True),
        ("there. then", True, False, True),
        ("there.* Then", True, False, True),
        ("etc., Then", False, False, True),
        ("ነው። እሱ", True, True, False),
    ],
)
def test_where_the_rules_agree_and_differ(pair, in_synthesis, in_segments, in_alignment):
    rules = FOR_SYNTHESIS, FOR_SEGMENTS, FOR_ALIGNMENT
    found = [rule.ends_sentence(*pair.split()) for rule in rules]
    assert found == [in_synthesis, in_segments, in_alignment]
    assert len(list(split_sentences(pair))) == 1 + in_synthesis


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
    assert list(split_sentences(marked.replace("|", ""))) == expected


def test_only_a_blank_line_ends_a_sentence():
    assert chunks(" A title\r\n \r\none\r\ntwo \t three\n", 99) == [
        "A title",
        "one two three",
    ]
    assert chunks(" \n\n", 99) == []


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
    assert chunks(text, 20) == expected


def test_chunks_fit_and_lose_nothing():
    generator = random.Random(0)
    for _ in range(1000):
        text = "".join(generator.choices('aaaB  \n.,?-—"。»', k=40))
        limit = generator.randint(1, 20)
        found = chunks(text, limit)
        assert all(0 < len(chunk) <= limit and chunk == chunk.strip() for chunk in found)
        assert "".join("".join(found).split()) == "".join(text.split())


@pytest.mark.slow
@pytest.mark.parametrize("unit", ["a", ".", " ", "\n", '"', "word, ", "Mrs. "])
def test_repetitive_text_takes_no_quadratic_time(unit):
    start = time.process_time()
    chunks("a." + unit * (100_000 // len(unit)) + "b", 100)
    assert time.process_time() - start < 2
