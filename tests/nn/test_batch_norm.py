import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from sonant import nn


def ragged(time, seed=0):
    """Four rows, of which the second is empty, padded with NaN to `time` frames."""
    lengths, values = np.array([5, 0, 2, 4]), np.full((4, time, 3), np.nan, np.float32)
    values[:, :5] = np.random.default_rng(seed).normal(3, 2, (4, 5, 3))
    values[np.arange(time) >= lengths[:, None]] = np.nan
    return nn.Seq.from_lengths(values, lengths)


@pytest.mark.parametrize(
    "shape",
    [(2, 6, 3), *(pytest.param(shape, marks=pytest.mark.slow) for shape in [(9, 3), (2, 4, 2, 3)])],
)
def test_steps_and_evaluation_match_pytorch_on_the_valid_frames(shape, dtype):
    layer = nn.BatchNorm(3, decay=0.8)
    oracle = torch.nn.BatchNorm1d(3, eps=1e-3, momentum=0.2).double()

    @functools.partial(jax.jit, static_argnums=3)
    def run(layer, x, mask, training, cotangent):
        y, backward, after = jax.vjp(
            lambda x: layer.apply(x, mask, training=training), x, has_aux=True
        )
        return y, backward(cotangent)[0], after

    for seed, training in enumerate([True, True, True, False]):
        rng = np.random.default_rng(seed)
        mask = rng.random(shape[:-1]) < 0.7
        x = jnp.asarray(np.where(mask[..., None], rng.normal(2, 3, shape), np.inf), dtype)
        cotangent = jnp.asarray(rng.normal(size=shape), dtype)
        y, gradient, layer = run(layer, x, mask, training, cotangent)

        valid, before = (
            torch.tensor(np.float64(x)[mask], requires_grad=True),
            oracle.running_var.clone(),
        )
        expected = oracle.train(training)(valid)
        expected.backward(torch.tensor(np.float64(cotangent)[mask]))
        if training:  # PyTorch keeps the sample variance, and Sonant the population's.
            oracle.running_var = 0.8 * before + 0.2 * valid.detach().var(0, correction=0)
        for ours, theirs in ((y, expected.detach()), (gradient, valid.grad)):
            assert ours.dtype == dtype
            assert not ours[~mask].any()
            atol = 1e-5 if dtype == "float32" else 2e-2
            np.testing.assert_allclose(np.float64(ours)[mask], theirs, atol=atol)
        np.testing.assert_allclose(layer.running_mean, oracle.running_mean, rtol=1e-5)
        np.testing.assert_allclose(layer.running_variance, oracle.running_var, rtol=1e-5)


@pytest.mark.parametrize(
    ("devices", "time"),
    [(2, 6), *(pytest.param(*case, marks=pytest.mark.slow) for case in [(1, 5), (1, 9), (4, 7)])],
)
def test_running_moments_inside_a_stack_ignore_padding_and_devices(sharded, devices, time):
    stack = nn.Stack(lambda key: nn.BatchNorm(3, decay=0.5), 2, key=jax.random.key(0))

    def train(x, ids):
        noise = nn.Noise.create(0, 0, ids, axis_name="shards")
        loss = lambda stack: (jax.lax.psum(stack(x, noise).values.sum(), "shards"), None)  # noqa: E731
        gradient, statistics, _ = nn.gradient_and_statistics(loss, stack)
        return gradient.layers, nn.update_statistics(stack, statistics).layers

    x = ragged(time)
    gradient, after = sharded(train, devices)(x, np.arange(4))
    valid = np.float64(x.values)[x.mask]
    mean, variance = valid.mean(0), valid.var(0)
    np.testing.assert_allclose(after.running_mean, [mean / 2, [0] * 3], atol=1e-6)
    variances = np.array([variance, variance / (variance + 1e-3)])
    np.testing.assert_allclose(after.running_variance, 0.5 + variances / 2, rtol=1e-5)
    assert not gradient.running_mean.any()
    assert gradient.bias[1].tolist() == [11] * 3


def test_devices_pool_only_when_they_are_named(sharded):
    x = ragged(5)

    def normalized(layer):
        run = lambda x: layer.apply(x.values, x.mask, training=True)[0]  # noqa: E731
        return sharded(run, 2, result=("shards",))(x)

    plain = jax.jit(lambda *arrays: nn.BatchNorm(3).apply(*arrays, training=True))
    whole, half = plain(x.values, x.mask)[0], plain(x.values[:2], x.mask[:2])[0]
    np.testing.assert_allclose(normalized(nn.BatchNorm(3, axis_name="shards")), whole, atol=1e-5)
    np.testing.assert_allclose(normalized(nn.BatchNorm(3))[:2], half, atol=1e-5)


def test_padding_that_is_not_zeroed_is_that_of_a_frame_of_zeros():
    x, layer = ragged(6), nn.BatchNorm(3, zero_padding=False)
    y, valid = layer(x, nn.Noise.create(0, 0, range(4))), np.float64(x.values)[x.mask]
    np.testing.assert_allclose(y.values[1, 0], -valid.mean(0) / np.sqrt(valid.var(0) + 1e-3), 1e-5)


def test_micro_batches_count_as_one_batch():
    layer, noise = nn.BatchNorm(1, decay=0), nn.Noise.create(0, 0, [0])

    @jax.jit
    def seen(values):
        x = nn.Seq.from_lengths(values[None, :, None])
        return nn.gradient_and_statistics(lambda norm: (norm(x, noise).values.sum(), 0), layer)[1]

    after = nn.update_statistics(layer, seen(jnp.array([-1.0, 1])), seen(jnp.array([9.0, 11])))
    np.testing.assert_allclose([after.running_mean, after.running_variance], [[5], [26]], 1e-6)
