"""What is found in transcripts, and how they are ranked."""

from pathlib import Path
from types import SimpleNamespace

import pytest

import sonant
from sonant import SonantWarning, Utterance
from sonant.decode.options import DecodeOptions
from sonant.inspection import rules
from sonant.inspection.ranking import RankedTranscript, describe_fit, fit_problems, misfit
from sonant.text import Normalizer

ENGLISH = "the cat sat on the mat, and didn't move"


def found(rule, text, seconds=3, others=ENGLISH):
    """What a rule finds in one text among 30 others of three seconds."""
    timed = [("it", text, seconds), *((f"u{n}", others, 3) for n in range(30))]
    entries = [
        rules.Entry(Utterance(id, Path(id), text), Normalizer()(text or ""), seconds, None)
        for id, text, seconds in timed
    ]
    problems = list(rule(entries))
    assert {each.id for each in problems} <= {"it"}
    return [(each.kind, each.fault) for each in problems]


@pytest.mark.parametrize(
    ("text", "others", "expected"),
    [
        (None, ENGLISH, [("empty_text", True)]),
        (" … ?", ENGLISH, [("empty_text", True)]),
        ("on the 3rd", ENGLISH, [("digits", False)]),
        ("page ٣", ENGLISH, [("digits", False)]),
        ("a café", ENGLISH, [("rare_characters", False)]),
        ("cat & mat", ENGLISH, [("rare_characters", False)]),
        ("the cаt", ENGLISH, [("rare_characters", False)]),  # With a Cyrillic letter.
        ("<noise> the [laughter] cat", ENGLISH, []),
        ("<noise>", ENGLISH, [("empty_text", True)]),
        ("“A jazz quiz”—isn’t it?", ENGLISH, []),
        ("à noël", "un café", []),
        ("小猫在睡觉", "今天天气很好", []),
    ],
)
def test_spelling(text, others, expected):
    assert found(rules.spelling_problems, text, others=others) == expected


@pytest.mark.parametrize("word", ["r&d", "%", "$", "#", "a@b"])
def test_a_sign_is_named_however_common_it_is(word):
    entry = rules.Entry(Utterance("u", Path("u")), Normalizer()(f"the {word}."), 3, None)
    problems = rules.spelling_problems([entry] * 9)
    assert [each.message for each in problems] == [f"It has {word}."] * 9


@pytest.mark.parametrize(
    ("text", "seconds", "others", "expected"),
    [
        (ENGLISH * 3, 3, ENGLISH, [("speaking_rate", True)]),
        (ENGLISH, 12, ENGLISH, [("speaking_rate", False)]),
        ("yes", 12, ENGLISH, [("speaking_rate", True)]),
        ("yes", 2, ENGLISH, []),
        ("three", 0.15, ENGLISH, []),
        ("1987 2024", 6, ENGLISH, []),
        ("今天天气很好" * 8, 12, "今天天气很好" * 2, []),
        ("今天天气很好" * 8, 3, "今天天气很好" * 2, [("speaking_rate", True)]),
    ],
)
def test_speaking_rates(text, seconds, others, expected):
    assert found(rules.rate_problems, text, seconds, others) == expected


@pytest.mark.parametrize(("seconds", "faults"), [(0.21, []), (0.2, [False]), (0.1, [True])])
def test_a_doubled_letter_needs_a_frame_between(seconds, faults):
    expected = [("too_long_for_ctc", fault) for fault in faults]
    assert found(rules.ctc_problems, "three", seconds) == expected


def test_half_a_sentence_fits_worse_than_one_wrong_word():
    assert misfit("a b c", "abc") == 0
    assert 0 < misfit("two", "to") < misfit("two", "six") < misfit(ENGLISH[:19], ENGLISH)


@pytest.mark.parametrize(
    ("usual", "expected"),
    [([0, 0.01, 0.02], [True, True, False]), ([0.1, 0.2, 0.3], [False])],
)
def test_a_weak_model_raises_fewer_doubts(usual, expected):
    ranking = [RankedTranscript("u", each, "a", "b") for each in [0.6, 0.4, 0.2, *usual * 9]]
    assert [each.fault for each in fit_problems(ranking, {})] == expected


def test_a_model_that_fits_nothing_condemns_nothing():
    with pytest.warns(SonantWarning, match="knows this language"):
        assert list(fit_problems([RankedTranscript("u", 0.8, "a", "b")] * 9, {})) == []


def test_long_texts_are_quoted_where_they_differ():
    message = describe_fit(RankedTranscript("u", 0.5, "la " * 99 + "end", "la " * 99 + "and on"))
    assert 'la end", and the model writes "…la' in message
    assert message.endswith('la and on".')
    assert len(message) < 150


@pytest.mark.parametrize(
    ("digits", "words"),
    [
        ("in 1984", "in nineteen eighty four"),
        ("15217", "one five two one seven"),
        ("97 des voix", "quatre vingt dix sept pour cent des voix"),
        ("нажмите 1 или два", "нажмите один или 2"),
    ],
)
def test_a_number_fits_its_words_in_any_language(digits, words):
    assert misfit(digits, words) == misfit(words, digits) == 0


def test_a_number_does_not_excuse_the_rest_of_a_transcript():
    assert misfit("room 12", "room 34") > 0
    assert misfit("room 12", "room") > 0
    assert misfit("press 1 to leave a message", "the quick brown fox is asleep again") > 0.3
    assert misfit("1", "the quick brown fox jumps over the lazy dog and runs off") > 0.3


def test_five_missing_words_are_a_fault_and_a_wrong_number_is_a_note(rows, manifest):
    said = "in fourteen fifty five the earliest book was printed with movable types by hand"
    said = f"{said} and it has never been surpassed as an example of fine typography"
    texts = [
        said.replace("was printed with movable types ", ""),
        said.replace("fourteen fifty five", "1456"),
    ]
    texts += [said.replace("fourteen fifty five", "1455")] * 9
    words = tuple(sonant.Word(word, n, n + 1, 0.99) for n, word in enumerate(said.split()))
    model = SimpleNamespace(normalizer=Normalizer(), languages=("en",), options=DecodeOptions())
    model.transcribe_all = lambda utterances: [
        sonant.Transcript(None, 30, said, words) for _ in utterances
    ]
    corpus = manifest([row | {"text": text} for row, text in zip(rows, texts, strict=False)])
    found = [
        x for x in sonant.check_corpus(corpus, model=model).problems if x.kind == "wrong_words"
    ]
    assert [(each.audio, each.fault) for each in found] == [
        (rows[1]["audio"], False),
        (rows[0]["audio"], True),
    ]
    assert '"1456" is recognised as "fourteen fifty five"' in found[0].message
