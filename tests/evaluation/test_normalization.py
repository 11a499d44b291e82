"""Which normaliser each utterance gets, and what its language changes."""

import logging
from pathlib import Path

import pytest

import sonant
from sonant.errors import CorpusError, SonantWarning, UsageError

DEMO = Path(__file__).parents[2] / "examples" / "demo-corpus"
STORED = Path(__file__).parents[1] / "store" / "format-1"
ENGLISH = "Dr. Lee paid $25 on the 3rd.", "doctor lee paid twenty five dollars on the third"
FRENCH = "Il a été là.", "il a ete là"


@pytest.fixture
def scored(write):
    def scored(*rows, **options):
        """Each row is a reference, a hypothesis and perhaps a language."""
        keys = "text", "pred_text", "language"
        lines = (dict(zip(keys, row, strict=False), audio=f"{n}.wav") for n, row in enumerate(rows))
        path = write("corpus.jsonl", *lines)
        return sonant.evaluate(path, hypotheses=path, **options)

    return scored


@pytest.mark.parametrize(("name", "errors"), [("english", 0), ("basic", 5), ("none", 6)])
def test_the_normaliser_that_is_asked_for_is_used_and_named(scored, name, errors):
    result = scored(ENGLISH, normalize=name)
    assert (round(result.wer * result.words), result.normalize) == (errors, name)


@pytest.mark.filterwarnings("ignore:Empty references")
def test_each_row_is_scored_by_its_own_language(scored):
    result = scored((*ENGLISH, "en-US"), (*FRENCH, "French"), ("Işık", "ışık", "tr"), ("", "да"))
    rates = {code: (each.wer, each.normalize) for code, each in result.languages.items()}
    assert rates == {
        "en": (0, "english"),
        "fr": (0.25, "basic"),
        "tr": (0, "basic"),
        "und": (None, "basic"),
    }
    assert (result.normalize, result.words) == ("basic+english", 12)


def test_without_a_language_the_references_decide_and_the_choice_is_told(scored, caplog):
    with caplog.at_level(logging.INFO, "sonant.notes"):
        assert [scored(row).normalize for row in (ENGLISH, FRENCH)] == ["english", "basic"]
        assert scored(("Colour.", "color"), language="en").wer == 0
    english, other = caplog.messages
    assert "They read as English" in english and "do not read as English" in other


def test_a_rows_own_language_comes_before_the_option(scored):
    with pytest.warns(SonantWarning, match="--language en does not apply to 1 of the 2"):
        assert list(scored(ENGLISH, (*FRENCH, "fr"), language="en").languages) == ["en", "fr"]


def test_english_leaves_out_what_the_leaderboard_does(scored):
    empty = ("Um. [noise]", "so"), ("IGNORE_TIME_SEGMENT_IN_SCORING", "so")
    result = scored(ENGLISH, *empty, normalize="english")
    assert (result.wer, result.utterances, result.skipped) == (0, 1, ("1.wav", "2.wav"))
    with pytest.raises(CorpusError, match="no words"):
        scored(*empty, normalize="english")


def test_what_the_english_normaliser_misreads_is_named(scored):
    with pytest.warns(SonantWarning, match="curly apostrophe"):
        scored(("Don’t", "don't"), normalize="english")
    with pytest.raises(CorpusError, match=r"a number in a text of 0\.wav"):
        scored(("pi", "3" * 5_000), normalize="english")


@pytest.mark.parametrize("option", [{"normalize": "whisper"}, {"language": "en,fr"}])
def test_a_wrong_value_is_refused_first(option):
    with pytest.raises(UsageError, match=f"--{next(iter(option))} takes"):
        sonant.evaluate("unread.jsonl", **option)


def test_a_model_without_punctuation_keeps_its_own_form_whatever_the_rows_languages(write):
    model, clips = sonant.load(STORED), sonant.read_corpus(DEMO / "test.jsonl")[:3]
    rows = [{"audio": str(each.audio), "text": f"{each.text} Mr. 2"} for each in clips]
    plain = sonant.evaluate(write("plain.jsonl", *rows), model)
    labelled = (row | {"language": label} for row, label in zip(rows, ("ja", 3, {}), strict=True))
    result = sonant.evaluate(write("labelled.jsonl", *labelled), model)
    assert (result.normalize, result.wer, result.cer) == ("model", plain.wer, plain.cer)
    assert sonant.evaluate("plain.jsonl", model, normalize="english").cer != plain.cer
