import pytest

from sonant.decode.options import LMWeights
from sonant.errors import CorpusError
from sonant.evaluation.lm_tuning import TRANSDUCER_GRID, tune_lm
from sonant.text import Score


def tuned(errors, words=5_000):
    """Tune on a set whose errors are this function of the weight, bonus and penalty."""

    def score_with(weights):
        count = round(errors(*vars(weights).values()))
        return Score(words, count, 0, 0, 5 * words, count)

    return tune_lm(score_with, 0.1, TRANSDUCER_GRID)


def test_tuning_follows_a_transducers_narrow_valley():
    def errors(weight, bonus, penalty):
        return 100 + 2_000 * (weight - 0.3) ** 2 + 100 * (bonus - 5 * weight) ** 2 + penalty

    assert tuned(errors) == LMWeights(0.3, 1.5, 0)


def test_tuning_keeps_defaults_that_nothing_beats():
    def errors(weight, bonus, penalty):
        return 199 if (weight, bonus, penalty) == (0.1, 0.6, 0) else 400 if weight < 0.1 else 200

    assert tuned(errors) == LMWeights(0.1, 0.6, 0)


def test_references_without_words_are_refused():
    with pytest.raises(CorpusError, match="no words"):
        tuned(lambda *_: 0, words=0)
