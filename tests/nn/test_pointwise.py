"""A layer that treats each frame alone gives a plain array what it gives a `Seq`."""

import jax
import numpy as np
import pytest

from sonant import nn

KEY, RNG = jax.random.key(0), np.random.default_rng(0)
FRAMES, IDS = RNG.normal(size=(2, 3, 4)).astype("f"), RNG.integers(5, size=(2, 3))
CASES = {
    "Linear": (lambda: nn.Linear(4, 6, key=KEY), FRAMES),
    "FeedForward": (lambda: nn.FeedForward(4, 6, dropout=0.5, key=KEY), FRAMES),
    "LayerNorm": (lambda: nn.LayerNorm(4), FRAMES),
    "Dropout": (lambda: nn.Dropout(0.5), FRAMES),
    "Embedding": (lambda: nn.Embedding(5, 4, key=KEY), IDS),
}


@pytest.mark.parametrize(("build", "x"), CASES.values(), ids=CASES)
def test_an_array_of_any_rank_gives_an_array(randomized, build, x):
    layer, noise = randomized(build), nn.Noise.create(0, 1, [7, 8])
    call = jax.jit(lambda x, noise=None: layer(x, noise))
    expected, noisy = (call(nn.Seq.from_lengths(x), each).values for each in (None, noise))
    for part in (np.s_[:], np.s_[:, 0], np.s_[1, 2], np.s_[None]):
        np.testing.assert_allclose(call(x[part]), expected[part], atol=1e-6)
    np.testing.assert_allclose(call(x, noise), noisy, atol=1e-6)
