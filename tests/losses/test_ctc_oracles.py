"""Compares the loss with its definition on small rows, and with PyTorch in float64 on long ones."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from scipy.special import softmax

from sonant.losses import ctc_feasible, ctc_lattice, ctc_loss


def paths_that_spell(probabilities, labels, blank):
    """Yield every path over these frames that collapses to `labels`, with its probability."""
    num_frames, num_classes = probabilities.shape
    for path in itertools.product(range(num_classes), repeat=num_frames):
        if [k for k, _ in itertools.groupby(path) if k != blank] == list(labels):
            yield list(path), probabilities[range(num_frames), list(path)].prod()


def torch_ctc(logits, lengths, labels, label_lengths):
    logits = torch.tensor(logits, dtype=torch.float64, requires_grad=True)
    log_probs = logits.log_softmax(-1).transpose(0, 1)
    targets = map(torch.tensor, (labels, lengths, label_lengths))
    loss = torch.nn.functional.ctc_loss(log_probs, *targets, reduction="none")
    return loss.detach().numpy(), torch.autograd.grad(loss.sum(), logits)[0].numpy()


@pytest.mark.parametrize("backend", ["native", "jax"], indirect=True)
def test_every_short_transcript_matches_the_sum_over_paths(ctc):
    blank = 1
    texts = [text for size in range(4) for text in itertools.product([0, 2], repeat=size)]
    rows = list(itertools.product(texts, range(6)))
    logits = 2 * np.random.default_rng(0).normal(size=(len(rows), 5, 3)).astype(np.float32)
    labels = [[*text, *[blank] * (3 - len(text))] for text, _ in rows]
    targets = [length for _, length in rows], labels, [len(text) for text, _ in rows]
    loss, gradient = ctc(logits, *targets, blank=blank)
    feasible = np.asarray(ctc_feasible(*targets))

    for row, (text, length) in enumerate(rows):
        probabilities = softmax(logits[row].astype(np.float64), axis=1)[:length]
        paths = list(paths_that_spell(probabilities, text, blank))
        total = sum(probability for _, probability in paths)
        expected = np.zeros((5, 3))
        for path, probability in paths:
            expected[:length] += probability / total * (probabilities - np.eye(3)[path])
        assert feasible[row] == bool(paths)
        np.testing.assert_allclose(loss[row], -np.log(total) if paths else np.inf, 1e-6, 1e-6)
        np.testing.assert_allclose(gradient[row], expected, atol=1e-6)


def test_lattice_matches_the_sum_over_paths_and_is_zero_on_padding():
    logits = np.random.default_rng(1).normal(size=(1, 6, 3)).astype(np.float32)
    probabilities = softmax(logits[0].astype(np.float64), axis=1)
    logits[0, 5] = np.nan
    labels = [1, 1, 2]
    lattice = jax.tree.map(np.asarray, ctc_lattice(logits, [5], [[*labels, 99]], [3]))

    for t, u in itertools.product(range(5), range(4)):
        paths = list(paths_that_spell(probabilities[: t + 1], labels[:u], 0))
        on_blank = sum(probability for path, probability in paths if path[-1] == 0)
        on_label = sum(probability for path, probability in paths if path[-1] != 0)
        np.testing.assert_allclose(np.exp(lattice.log_alpha_blank[0, t, u]), on_blank, 1e-5)
        if u > 0:
            np.testing.assert_allclose(np.exp(lattice.log_alpha_label[0, t, u - 1]), on_label, 1e-5)
    log_probs = np.log(probabilities[:5])
    np.testing.assert_allclose(lattice.log_prob_blank[0, :5], log_probs[:, 0], 1e-5)
    np.testing.assert_allclose(lattice.log_prob_label[0, :5, :3], log_probs[:, labels], 1e-5)
    assert not any(field[0, 5].any() for field in lattice)
    assert not any(field[..., -1].any() for field in lattice if field.ndim == 3)


def test_differentiating_the_lattice_gives_the_analytic_gradient(batch):
    logits, lengths, labels, label_lengths = batch
    logits[1, 6:] = np.nan

    def loss(logits):
        lattice = ctc_lattice(logits, lengths, labels, label_lengths)
        on_blank = lattice.log_alpha_blank[np.arange(4), lengths - 1, label_lengths]
        on_label = lattice.log_alpha_label[np.arange(4), lengths - 1, label_lengths - 1]
        return -jnp.logaddexp(on_blank, on_label).sum()

    _, expected = torch_ctc(np.nan_to_num(logits), lengths, labels, label_lengths)
    np.testing.assert_allclose(jax.jit(jax.grad(loss))(logits), expected, atol=1e-5)


@pytest.mark.parametrize("scale", [0.1, 3, 30, 1000])
@pytest.mark.optimized
def test_long_rows_match_pytorch_however_sure_and_wrong_the_logits(ctc, scale):
    rng = np.random.default_rng(2)
    logits = (scale * rng.normal(size=(2, 3000, 29)) + 50).astype(np.float32)
    batch = logits, [3000, 330], rng.integers(1, 29, (2, 300)), [250, 300]
    loss, gradient = ctc(*batch)
    expected_loss, expected_gradient = torch_ctc(*batch)
    assert scale < 30 or expected_loss[0] > 1e5
    np.testing.assert_allclose(loss, expected_loss, rtol=1e-6)
    np.testing.assert_allclose(gradient, expected_gradient, atol=1e-5)


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
def test_half_precision_is_upcast_before_the_softmax(ctc, dtype):
    rng = np.random.default_rng(3)
    logits = (3 * rng.normal(size=(1, 500, 8))).astype(dtype)
    targets = [500], rng.integers(1, 8, (1, 40)), [40]
    loss, gradient = ctc(logits, *targets)
    expected_loss, expected_gradient = torch_ctc(logits.astype(np.float64), *targets)
    assert (loss.dtype, gradient.dtype) == (np.float32, dtype)
    np.testing.assert_allclose(loss, expected_loss, rtol=1e-6)
    rounding = float(jnp.finfo(dtype).eps)
    np.testing.assert_allclose(gradient.astype(np.float64), expected_gradient, rounding, 1e-6)


def test_float64_keeps_its_precision(batch):
    logits, *targets = batch
    logits = logits.astype(np.float64) / 3
    with jax.enable_x64():
        loss, gradient = jax.value_and_grad(lambda x: ctc_loss(x, *targets).sum())(logits)
        with pytest.raises(ValueError, match="backend 'native' works in float32"):
            ctc_loss(logits, *targets, backend="native")
    expected_loss, expected_gradient = torch_ctc(logits, *targets)
    np.testing.assert_allclose(loss, expected_loss.sum(), rtol=1e-13)
    np.testing.assert_allclose(gradient, expected_gradient, atol=1e-13)
