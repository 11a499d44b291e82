import jax
import numpy as np
import pytest

from sonant.core import Seq
from sonant.losses.attention_scores import score_attention


def scores(attention):
    steps, symbols = attention.shape
    padded = np.pad(attention, [(0, 3), (0, 2)])[None].astype(np.float32)
    segments = [np.pad([[1] * n], [(0, 0), (0, extra)]) for n, extra in ((steps, 3), (symbols, 2))]
    seqs = (Seq(each, each, packed=False) for each in segments)
    return [float(each[0]) for each in jax.jit(score_attention)(padded, *seqs)]


@pytest.mark.parametrize(
    ("peaks", "coverage", "monotonicity"),
    [
        (np.arange(20), 1, 19 / 20),
        (np.arange(40) // 2, 1, 19 / 20),
        (np.arange(20)[::-1], 1, -19 / 20),
        (np.full(20, 7), 3 / 20, 0),
        (np.r_[0:5, 15:20], 12 / 20, 8 / 20),
    ],
    ids=["diagonal", "slow", "backwards", "stuck", "skips"],
)
def test_scores_of_sharp_attention(peaks, coverage, monotonicity):
    assert scores(np.eye(20)[peaks]) == pytest.approx([1, coverage, monotonicity])


def test_even_attention_covers_the_text_and_follows_nothing():
    assert scores(np.full((20, 20), 0.05)) == pytest.approx([0.05, 1, 0])
