"""Masked moments against brute force in float64."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from sonant import nn


def brute_force(x, mask, axes, cumulative_axis=None):
    x, mask = np.asarray(x, np.float64), np.broadcast_to(mask, x.shape)
    if cumulative_axis is None:
        valid = np.ma.array(np.where(mask, x, 0), mask=~mask)
        return [f(axes, keepdims=True).filled(0) for f in (valid.mean, valid.var)]
    prefixes = [
        brute_force(
            *(a.take(range(end + 1), cumulative_axis) for a in (x, mask)), (*axes, cumulative_axis)
        )
        for end in range(x.shape[cumulative_axis])
    ]
    return np.concatenate(prefixes, axis=cumulative_axis % x.ndim + 1)


@pytest.mark.parametrize(
    ("axes", "cumulative_axis", "mask_shape"),
    [
        ((1,), None, (4, 4, 1)),  # As many rows as frames, where a misaligned mean would broadcast.
        ((-1, 0), None, (4, 4, 3)),
        ((2,), 1, (4, 4, 1)),
        ((0,), -1, (1, 4, 3)),
        ((), 1, (4, 4, 1)),
    ],
)
def test_any_axes_and_any_mask(axes, cumulative_axis, mask_shape, dtype):
    run = jax.jit(functools.partial(nn.moments, axes=axes, cumulative_axis=cumulative_axis))
    for seed, junk in enumerate([np.nan, np.inf, 1e30] * 3):
        rng = np.random.default_rng(seed)
        mask = rng.random(mask_shape) < seed / 8
        x = jnp.asarray(np.where(mask, rng.normal(100, 1, (4, 4, 3)), junk), dtype)
        for ours, theirs in zip(
            run(x, mask), brute_force(x, mask, axes, cumulative_axis), strict=True
        ):
            assert ours.dtype == np.float32
            np.testing.assert_allclose(ours, theirs.squeeze(axes), rtol=1e-5, atol=1e-6)


def test_the_cumulative_variance_is_that_of_the_prefix():
    assert nn.moments([0, 2, 4, 6], None, (), cumulative_axis=0)[1][-1] == 5


@pytest.mark.parametrize("cumulative_axis", [None, 0])
@pytest.mark.optimized
def test_a_mean_of_ten_thousand_costs_no_digits(cumulative_axis):
    x = np.random.default_rng(0).normal(1e4, 1, (200, 2)).astype(np.float32)
    axes = (0, 1) if cumulative_axis is None else (1,)
    options = {"axes": axes, "cumulative_axis": cumulative_axis, "keepdims": True}
    _, variance = jax.jit(functools.partial(nn.moments, **options))(x, None)
    np.testing.assert_allclose(variance, brute_force(x, True, axes, cumulative_axis)[1], rtol=1e-5)


def test_float16_does_not_overflow():
    mean, variance = nn.moments(np.tile(np.float16([60_000, 20_000]), 50), None, 0)
    np.testing.assert_allclose([mean, variance], [4e4, 4e8], rtol=1e-6)


@pytest.mark.parametrize("cumulative_axis", [None, 1])
def test_uneven_shards_weigh_correctly(sharded, cumulative_axis):
    x = np.random.default_rng(0).normal(50, 2, (4, 5, 2)).astype(np.float32)
    mask = (np.arange(5) < np.array([5, 0, 1, 3])[:, None])[..., None]
    options = {"axes": (0, 2), "cumulative_axis": cumulative_axis, "keepdims": True}
    found = sharded(functools.partial(nn.moments, **options, axis_name="shards"), 4)(x, mask)
    np.testing.assert_allclose(found, brute_force(x, mask, (0, 2), cumulative_axis), rtol=1e-5)
