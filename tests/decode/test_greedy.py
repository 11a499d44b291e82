import itertools

import numpy as np
import pytest

from sonant.decode import greedy_words
from sonant.records import Word
from sonant.text import Vocabulary

VOCABULARY = Vocabulary(("a", "l", "|", "tʃ", "<unk>", "_"), blank=5, delimiter="|", silent=(4,))


def log_probs(path, peak=0.5):
    return np.log(np.where(np.eye(6, dtype=bool)[path], peak, (1 - peak) / 5))


def test_times_confidence_and_double_letters():
    words = greedy_words(log_probs([5, 0, 0, 1, 5, 1, 2, 2, 5, 3, 4, 3]), VOCABULARY, 0.02, 0.235)
    assert words == (Word("all", 0.02, 0.12, 0.5), Word("tʃtʃ", 0.18, 0.235, 0.5))


@pytest.mark.parametrize("seed", range(20))
def test_text_equals_collapsing_the_path(seed):
    path = np.random.default_rng(seed).integers(6, size=seed).tolist()
    expected = VOCABULARY.decode(token for token, _ in itertools.groupby(path))
    words = greedy_words(log_probs(path), VOCABULARY, 1, seed)
    assert [word.word for word in words] == expected.split()
    assert all(first.end < second.start for first, second in itertools.pairwise(words))
