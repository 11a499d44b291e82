import json
import random
import unicodedata

import jiwer
import pytest

from sonant.errors import CorpusError, SonantWarning, UsageError
from sonant.text import Normalizer, Score, score


def test_each_kind_of_error_is_counted():
    assert score(["a b", "c d", "e f"], ["a x", "c", "e f g"]) == Score(6, 1, 1, 1, 9, 5)


def test_errors_are_pooled_in_any_order():
    long = " ".join(["word"] * 20)
    assert score(["yes", long], ["no", long]).wer == 1 / 21
    assert score([long, "yes"], [long, "no"]).wer == 1 / 21


def test_random_corpora_agree_with_jiwer():
    rng = random.Random(0)

    def sentences(min_words):
        words = ["a", "an", "the", "été", "猫", "it's"]
        return [" ".join(rng.choices(words, k=rng.randint(min_words, 12))) for _ in range(5)]

    for _ in range(100):
        references, hypotheses = sentences(1), sentences(0)
        ours, theirs = score(references, hypotheses), jiwer.process_words(references, hypotheses)
        assert ours.substitutions == theirs.substitutions
        assert (ours.deletions, ours.insertions) == (theirs.deletions, theirs.insertions)
        assert ours.wer == pytest.approx(theirs.wer)
        assert ours.cer == pytest.approx(jiwer.cer(references, hypotheses))


def test_spacing_and_composition_are_not_errors():
    text = "tiếng việt 한국어"
    result = score([text], [f" {unicodedata.normalize('NFD', text).replace(' ', '  ')}\n"])
    assert (result.wer, result.cer) == (0, 0)


def test_an_empty_reference_warns_and_its_words_are_insertions():
    with pytest.warns(SonantWarning, match="Empty references: 1 of 2"):
        result = score(["a b", " "], ["a b", "c"])
    assert (result.words, result.insertions, result.wer) == (2, 1, 0.5)


@pytest.mark.parametrize("references", [[], [""], ["", " "]])
def test_no_reference_words_is_an_error(references):
    with pytest.raises(CorpusError, match="no words"):
        score(references, ["a"] * len(references))


@pytest.mark.parametrize(("references", "hypotheses"), [("ab", "ab"), (["a", "b"], ["a"])])
def test_a_wrong_call_is_refused(references, hypotheses):
    with pytest.raises(UsageError):
        score(references, hypotheses)


@pytest.mark.slow
def test_the_known_score_of_transformers_on_librispeech(data):
    def texts(name):
        lines = (data / "librispeech" / name).read_text().splitlines()
        return [Normalizer()(json.loads(line)["text"]) for line in lines]

    result = score(texts("test.jsonl"), texts("test.transformers.jsonl"))
    assert (result.words, result.wer) == (2523, 107 / 2523)
