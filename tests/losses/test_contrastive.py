"""Negatives, and what the contrastive loss makes of ties. test_objective.py has its oracle."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from sonant import nn
from sonant.losses.contrastive import contrastive_loss, sample_negatives


@pytest.mark.parametrize(
    "rate", [0.65, *(pytest.param(rate, marks=pytest.mark.slow) for rate in (0, 0.001, 1))]
)
def test_negatives_are_other_masked_frames_of_the_same_utterance(rate):
    lengths = np.arange(26)
    segments = np.zeros((26, 30), np.int32)
    for row, length in zip(segments, lengths, strict=True):
        row[:length], row[length + 2 : 27] = 1, 2
    x = nn.Seq(np.zeros((26, 30, 1), np.float32), segments, True)

    @jax.jit
    def draw(seed):
        noise = nn.Noise.create(seed, 0, np.arange(52).reshape(26, 2))
        masked = nn.SpanMask(rate, 4).mask(x, noise.site("mask"))
        return masked, sample_negatives(x, masked, 20, noise)

    for seed in range(30):
        masked, negatives = map(np.asarray, draw(seed))
        assert not masked[segments == 0].any()
        same = segments[:, :, None] == segments[:, None]
        allowed = same & masked[:, :, None] & masked[:, None] & ~np.eye(30, dtype=bool)
        np.testing.assert_array_equal(negatives >= 0, allowed.any(2)[..., None].repeat(20, 2))
        assert np.take_along_axis(allowed, negatives, 2)[negatives >= 0].all()


def test_negatives_are_uniform():
    x, masked = nn.Seq.from_lengths(np.zeros((1, 8, 1))), np.array([[1, 0, 1, 1, 0, 1, 0, 0]], bool)
    drawn = np.asarray(
        jax.jit(lambda: sample_negatives(x, masked, 3_000, nn.Noise.create(0, 0, [0])))()
    )
    shares = np.bincount(drawn[0, 2], minlength=8) / 3_000
    np.testing.assert_allclose(shares, np.array([1, 0, 0, 1, 0, 1, 0, 0]) / 3, atol=0.03)


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
@pytest.mark.parametrize(("codes", "loss"), [([0, 0, 0], 0), ([0, 1, 2], np.log(3))])
def test_a_tie_is_never_correct_and_a_constant_code_does_not_lower_the_strict_loss(
    dtype, codes, loss
):
    negatives = np.array([[[1, 2], [0, 2], [0, 1]]])

    def score(values):
        x = nn.Seq.from_lengths(values)
        found = contrastive_loss(x, x, np.array([codes])[..., None], negatives, 0.1)
        return found.loss.mean(), found

    gradient, found = jax.jit(jax.grad(score, has_aux=True))(jnp.zeros((1, 3, 4), dtype))
    assert found.accuracy.mean() == 0
    assert np.isfinite(gradient).all()
    np.testing.assert_allclose(
        [found.loss.mean(), found.strict_loss.mean()], [loss, np.log(3)], 1e-6
    )
