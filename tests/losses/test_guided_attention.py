import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from sonant.losses import attention_guide, guided_attention_loss


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_loss_and_gradient_match_brute_force(dtype):
    run = jax.jit(jax.value_and_grad(guided_attention_loss))
    for seed in range(8):
        rng = np.random.default_rng(seed)
        steps, inputs, width = rng.integers(0, 7, 3), rng.integers(0, 5, 3), rng.uniform(0.1, 1)
        attention, weights = np.full((3, 6, 4), np.nan), np.zeros((3, 6, 4))
        for row, (n_all, t_all) in enumerate(zip(steps, inputs, strict=True)):
            for n, t in itertools.product(range(n_all), range(t_all)):
                penalty = 1 - math.exp(-((n / n_all - t / t_all) ** 2) / (2 * width**2))
                attention[row, n, t], weights[row, n, t] = rng.random(), penalty / (n_all * t_all)
        weights /= max(1, np.count_nonzero(steps * inputs))
        attention = jnp.asarray(attention, dtype)
        loss, gradient = run(attention, steps, inputs, width)
        assert loss == pytest.approx(np.nansum(weights * np.float64(attention)), rel=1e-5)
        rtol = 1e-4 if dtype == "float32" else 1e-2
        np.testing.assert_allclose(np.float64(gradient), weights, rtol=rtol, atol=1e-7)


def test_half_precision_neither_overflows_nor_blurs_the_guide():
    guide = jax.jit(lambda: attention_guide([400], [200], (400, 200), 0.2))()
    rounded = jax.jit(lambda: attention_guide([400], [200], (400, 200), 0.2, jnp.bfloat16))()
    assert rounded.dtype == jnp.bfloat16
    np.testing.assert_allclose(np.float32(rounded), guide, atol=2e-3)
    loss = jax.jit(guided_attention_loss)(
        np.full((1, 400, 200), 2.0**-8, np.float16), None, None, 0.2
    )
    assert loss == pytest.approx(np.float64(guide).mean() / 256, rel=1e-4)


def test_bad_values_that_are_traced_give_nan_in_their_row():
    guide = jax.jit(lambda steps, width: attention_guide(steps, [2, 2], (3, 2), width))
    assert np.isnan(guide(jnp.array([3, 4]), 0.2)).any((1, 2)).tolist() == [False, True]
    assert np.isnan(guide(jnp.array([3, 3]), 0.0)).all()
