import itertools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
import scipy.stats
import torch

from sonant import nn

KEY = jax.random.key(0)
quantize = jax.jit(nn.GumbelQuantizer.quantize, static_argnames="channels_first")


def with_logits(logits):
    """A quantiser of one group, whose logits are these for every frame."""
    layer = nn.GumbelQuantizer(1, 2, groups=1, entries=len(logits), key=KEY)
    weights = (jnp.zeros((1, len(logits))), jnp.asarray(logits, jnp.float32))
    return eqx.tree_at(lambda q: (q.layers[0].weight, q.layers[0].bias), layer, weights)


def test_training_matches_pytorch(dtype):
    layer = nn.GumbelQuantizer(4, 6, entries=5, key=KEY)

    def objective(x, layer, mask, gumbel, cotangent):
        result = layer.quantize(x, mask=mask, gumbel=gumbel, temperature=0.7)
        return (result.vectors * cotangent).sum() + 3 * result.diversity_loss, result

    run = jax.jit(jax.grad(objective, (0, 1), has_aux=True))
    for seed in range(5):
        rng = np.random.default_rng(seed)
        mask, gumbel = rng.random((2, 6)) < 0.7, rng.gumbel(size=(2, 6, 2, 5))
        x = jnp.asarray(np.where(mask[..., None], rng.normal(size=(2, 6, 4)), np.nan), dtype)
        cotangent = rng.integers(-2, 3, (2, 6, 6)).astype(np.float32)
        (input_grad, layer_grad), result = run(x, layer, mask, gumbel, cotangent)

        arrays = (np.float64(x)[mask], layer.layers[0].weight, layer.codebook)
        frames, weight, codebook = (torch.tensor(np.float64(a), requires_grad=True) for a in arrays)
        logits = (frames @ weight).reshape(-1, 2, 5)
        soft = ((logits + torch.tensor(gumbel[mask])) / 0.7).softmax(-1)
        choice = torch.nn.functional.one_hot(soft.argmax(-1), 5) + soft - soft.detach()
        vectors = torch.einsum("ngv,gve->nge", choice, codebook).flatten(1)
        loss = 1 - torch.special.entr(logits.softmax(-1).mean(0)).sum(-1).exp().sum() / 10
        ((vectors * torch.tensor(cotangent[mask])).sum() + 3 * loss).backward()

        assert (result.vectors.dtype, result.diversity_loss.dtype) == (dtype, "float32")
        ours = (
            result.vectors[mask],
            result.diversity_loss,
            input_grad[mask],
            *jax.tree.leaves(layer_grad)[::2],
        )
        theirs = (vectors, loss, frames.grad, weight.grad, codebook.grad)
        for found, expected in zip(ours, theirs, strict=True):
            tolerance = 1e-5 if dtype == "float32" else 1e-2
            np.testing.assert_allclose(np.float64(found), expected.detach(), tolerance, tolerance)


def test_training_picks_each_code_with_its_softmax_probability():
    logits, x = [0.0, 1.0, -1.0, 0.5], nn.Seq.from_lengths(jnp.zeros((4, 2500, 1)))
    result = quantize(with_logits(logits), x, nn.Noise.create(0, 100_000, range(4)))
    counts = np.bincount(np.ravel(result.codes))
    assert scipy.stats.chisquare(counts, 10_000 * scipy.special.softmax(logits)).pvalue > 0.001
    assert result.temperature == pytest.approx(2 * 0.999995**100_000, rel=1e-6)
    assert result.hard_perplexity == 1


def test_evaluation_takes_the_first_of_a_tie_and_sends_no_gradient_to_the_logits():
    layer, x = with_logits([0, 3, 3]), jnp.ones((1, 2, 1))
    assert quantize(layer, x).codes.ravel().tolist() == [1, 1]
    gradient = jax.jit(jax.grad(lambda layer: layer.quantize(x).vectors.sum()))(layer)
    assert not gradient.layers[0].bias.any()
    assert gradient.codebook[0, :, 0].tolist() == [0, 2, 0]


def test_extreme_draws_and_a_code_of_probability_0_stay_finite(dtype):
    gumbel = -jnp.log(-jnp.log(jnp.array([[[[2.0**-24, 1 - 2.0**-24, 0.5]]]])))

    def objective(layer):
        result = layer.quantize(jnp.ones((1, 1, 1), dtype), gumbel=gumbel, temperature=1e-3)
        return result.vectors.sum() + result.diversity_loss, result.perplexity

    gradient, perplexity = jax.jit(jax.grad(objective, has_aux=True))(with_logits([0, -1e4, 0]))
    assert perplexity == pytest.approx(2)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradient))


def test_a_frame_that_is_not_finite_is_not_hidden():
    layer = nn.GumbelQuantizer(1, 2, key=KEY)
    vectors = quantize(layer, jnp.array([[[1.0], [jnp.nan], [jnp.inf]]])).vectors
    assert np.isnan(vectors).all(-1).tolist() == [[False, True, True]]


def test_layouts_a_callers_mask_and_devices_give_one_diversity_loss(sharded):
    layer = nn.GumbelQuantizer(4, 6, entries=5, shared=True, key=KEY)
    values = np.random.default_rng(0).normal(size=(4, 5, 4)).astype(np.float32)
    mask = np.arange(5) < np.array([5, 0, 2, 3])[:, None]
    expected = quantize(layer, values[mask][None])
    turned = quantize(layer, values.swapaxes(1, 2), mask=mask, channels_first=True)
    np.testing.assert_array_equal(turned.vectors.swapaxes(1, 2)[mask], expected.vectors[0])
    pooled = sharded(lambda v, m: layer.quantize(v, mask=m, axis_name="shards").diversity_loss, 4)
    counted = quantize(layer, values, counted=mask)
    found = [turned.diversity_loss, counted.diversity_loss, pooled(values, mask)]
    np.testing.assert_allclose(found, expected.diversity_loss, atol=1e-6)


@pytest.mark.parametrize("time", [0, 3])
def test_no_frames_give_zeros(time):
    x = nn.Seq.from_lengths(jnp.full((2, time, 1), jnp.nan), [0, 0])
    result = quantize(with_logits([0, 1]), x, nn.Noise.create(0, 0, [1, 2]))
    np.testing.assert_array_equal(result.vectors.values, np.zeros((2, time, 2), "f4"), strict=True)
    assert (result.codes == -1).all()
    assert (result.diversity_loss, result.perplexity, result.hard_perplexity) == (0, 0, 0)


def test_codewords_are_enumerated_and_sampled():
    layer = nn.GumbelQuantizer(1, 4, entries=3, key=KEY)
    words = np.array(
        [np.concatenate(pair) for pair in itertools.product(*np.array(layer.codebook))]
    )
    np.testing.assert_array_equal(layer.codewords(), words)
    matches = (np.array(layer.sample(KEY, 3, 1000))[:, :, None] == words).all(-1)
    assert matches.any(-1).all()
    assert scipy.stats.chisquare(matches.sum((0, 1))).pvalue > 0.001

    vast = nn.GumbelQuantizer(1, 8, groups=8, key=KEY)
    assert vast.sample(KEY, 2, 5).shape == (2, 5, 8)
    with pytest.raises(ValueError, match="codewords"):
        vast.codewords()


def test_initial_weights():
    plain, deep = (nn.GumbelQuantizer(100, 8, depth=d, factor=2, key=KEY) for d in (1, 3))
    assert scipy.stats.kstest(np.ravel(plain.layers[0].weight), "norm").pvalue > 0.001
    assert scipy.stats.kstest(np.ravel(plain.codebook), "uniform").pvalue > 0.001
    assert [each.weight.shape for each in deep.layers] == [(100, 200), (200, 200), (200, 640)]
    bounds = [abs(each.weight).max() * len(each.weight) ** 0.5 for each in deep.layers]
    np.testing.assert_allclose(bounds, 1, atol=0.01)
