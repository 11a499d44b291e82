import itertools

import jax.numpy as jnp
import numpy as np
import scipy.stats

from sonant.core import Noise, Seq, hash_ids

X = Seq.from_lengths(jnp.zeros((1, 400)))


def draws(seed=0, step=0, name="a", site="x"):
    noise = Noise.at(Noise.create(seed, step, hash_ids([name])), site)
    return np.asarray(noise.per_frame(X, 100))[0]


def test_draws_are_uniform_and_never_0_or_1():
    values = draws().ravel()
    assert scipy.stats.kstest(values, "uniform").pvalue > 0.001
    assert values.min() > 0
    assert values.max() < 1


def test_every_part_of_the_key_gives_independent_draws():
    base = draws()
    others = [draws(seed=1), draws(step=1), draws(name="b"), draws(site="y"), draws(site=0)]
    others += [np.roll(base, 1, axis=0), np.roll(base, 1, axis=1)]
    for first, second in itertools.combinations([base, *others], 2):
        assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.02
    np.testing.assert_array_equal(base, draws())


def test_seed_and_step_do_not_trade_places():
    assert not np.allclose(draws(seed=1, step=2), draws(seed=2, step=1))
