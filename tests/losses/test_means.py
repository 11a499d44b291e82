import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from torch.nn import functional

from sonant.losses import masked_cross_entropy, masked_l1, weighted_mean
from sonant.nn import Seq

both_dtypes = pytest.mark.parametrize(
    "dtype", ["float32", pytest.param("bfloat16", marks=pytest.mark.slow)]
)


def assert_matches(ours, valid, loss, dtype, where):
    loss.backward()
    value, gradient = ours
    assert (value.dtype, gradient.dtype) == ("float32", dtype)
    assert value == pytest.approx(loss.item(), rel=1e-5)
    rtol = 1e-4 if dtype == "float32" else 1e-2
    np.testing.assert_allclose(np.float64(gradient)[where], valid.grad, rtol=rtol, atol=1e-7)
    assert not gradient[~where].any()


@both_dtypes
@pytest.mark.parametrize(
    "shapes",
    [((2, 3, 1), (2, 3, 4)), ((2, 3, 4), (2, 1, 4)), ((1, 3), (2, 1)), ((), (3,)), ((3,), ())],
)
def test_weighted_mean_matches_numpy(shapes, dtype):
    rng = np.random.default_rng(0)
    x, weights = (jnp.asarray(rng.uniform(0.1, 9, shape), dtype) for shape in shapes)
    wide_x, wide_weights = np.broadcast_arrays(np.float64(x), np.float64(weights))
    assert weighted_mean(x, weights) == pytest.approx(np.average(wide_x, weights=wide_weights))


def test_weighted_mean_promotes_integers_and_float16():
    assert weighted_mean([1, 2], [0.25, 0.75]) == 1.75
    assert weighted_mean(*[np.full(1000, 300, np.float16)] * 2) == pytest.approx(300)


@pytest.mark.parametrize("weights", [[0.0, 0.0, 0.0], [0.0, 1.0, -1.0]])
def test_a_total_weight_of_0_gives_0_and_no_gradient(weights):
    arrays = jnp.array([jnp.nan, 1.0, 2.0]), jnp.array(weights)
    value, gradients = jax.value_and_grad(weighted_mean, (0, 1))(*arrays)
    assert value == 0
    assert not np.any(gradients)


@both_dtypes
def test_l1_matches_pytorch(dtype):
    run = jax.jit(jax.value_and_grad(masked_l1))
    for seed in range(5):
        rng = np.random.default_rng(seed)
        mask = rng.random((3, 5)) < 0.6
        arrays = np.where(mask[..., None], rng.integers(-3, 3, (2, 3, 5, 2)) / 2, np.inf)
        prediction, target = jnp.asarray(arrays, dtype)
        valid = torch.tensor(arrays[0][mask], requires_grad=True)
        loss = functional.l1_loss(valid, torch.tensor(arrays[1][mask]))
        assert_matches(run(prediction, target, mask[..., None]), valid, loss, dtype, mask)


@both_dtypes
def test_cross_entropy_matches_pytorch_in_every_form(dtype):
    run = jax.jit(jax.value_and_grad(masked_cross_entropy))
    for seed in range(5):
        rng = np.random.default_rng(seed)
        weights = rng.random((3, 5)) * (rng.random((3, 5)) < 0.6)
        mask = weights > 0
        logits = jnp.asarray(np.where(mask[..., None], rng.normal(0, 9, (3, 5, 5)), np.nan), dtype)
        logits, labels = (
            logits.at[..., 4].set(-jnp.inf),
            np.where(mask, rng.integers(0, 4, (3, 5)), 99),
        )
        valid = torch.tensor(np.float64(logits)[mask], requires_grad=True)
        each = functional.cross_entropy(valid, torch.tensor(labels[mask]), reduction="none")
        loss = each @ torch.tensor(weights[mask] / weights.sum())
        assert_matches(run(logits, labels, weights), valid, loss, dtype, mask)
    forms = [
        masked_cross_entropy(logits, labels[..., None], weights),
        masked_cross_entropy(logits, labels[..., None], weights[..., None]),
        masked_cross_entropy(logits.swapaxes(1, 2), labels[:, None], weights, axis=1),
        masked_cross_entropy(Seq.from_mask(logits, mask), labels, weights + ~mask),
        masked_cross_entropy(logits, Seq.from_mask(labels, mask), weights + ~mask),
    ]
    np.testing.assert_allclose(forms, loss.item(), rtol=1e-5)


def test_bad_values_that_are_traced_give_nan():
    logits, labels = jnp.zeros((1, 2, 3)), jnp.array([[0, 1]])
    for label_shift, length in [(2, 2), (-1, 2), (0, 3), (0, -1)]:
        lengths = jnp.array([length])
        assert jnp.isnan(
            jax.jit(masked_cross_entropy)(logits, labels + label_shift, lengths=lengths)
        )
    assert jnp.isnan(jax.jit(masked_l1)(logits, 1.0, lengths=jnp.array([3])))
    spoiled = jax.jit(lambda n: masked_cross_entropy(logits, Seq.from_lengths(labels, n)))
    assert jnp.isnan(spoiled(jnp.array([-1])))


def test_lengths_apply_after_broadcasting():
    assert weighted_mean([[1], [3]], [[1, 1], [1, 9]], lengths=[1, 1]) == 2
    assert masked_l1([[0.0], [0.0]], [[1, 3], [2, np.nan]], lengths=[2, 1]) == 2
