"""What the loss promises about padding, edge cases and JAX's transformations."""

import jax
import numpy as np
import pytest
from scipy.special import log_softmax

from sonant.losses import ctc_feasible, ctc_lattice, ctc_loss


@pytest.mark.parametrize("junk", [np.nan, np.inf, -np.inf, 1e38])
def test_padding_and_order_affect_nothing(ctc, batch, junk):
    logits, lengths, labels, label_lengths = batch
    expected_loss, expected_gradient = ctc(*batch)
    logits = np.pad(logits, [(0, 0), (0, 11), (0, 0)])
    labels = np.pad(labels, [(0, 0), (0, 17)])
    padded_frames = np.arange(20) >= lengths[:, None]
    logits[padded_frames] = junk
    padded_labels = np.arange(21) >= label_lengths[:, None]
    labels[padded_labels] = np.resize([-7, 0, 2**31 - 1, 3], padded_labels.sum())

    loss, gradient = ctc(logits[::-1], lengths[::-1], labels[::-1], label_lengths[::-1])
    np.testing.assert_allclose(loss[::-1], expected_loss, rtol=1e-6)
    np.testing.assert_allclose(gradient[::-1, :9], expected_gradient, atol=1e-6)
    assert not gradient[::-1][padded_frames].any()


@pytest.mark.parametrize("zero_infeasible", [False, True])
def test_rows_without_a_path_have_no_gradient(ctc, batch, zero_infeasible):
    logits, lengths, labels, _ = batch
    expected_loss, expected_gradient = ctc(*batch)
    lengths[0] = 4  # Four labels, two of them equal neighbours.
    lengths[1] = 0
    logits[2, :, labels[2, 0]] = -np.inf
    loss, gradient = ctc(*batch, zero_infeasible=zero_infeasible)
    assert ctc_feasible(*batch[1:]).tolist() == [False, False, True, True]
    assert loss[:3].tolist() == [0 if zero_infeasible else np.inf] * 3
    assert not gradient[:3].any()
    np.testing.assert_allclose(loss[3], expected_loss[3], rtol=1e-6)
    np.testing.assert_allclose(gradient[3], expected_gradient[3], atol=1e-6)


@pytest.mark.parametrize("mask", [-np.inf, np.finfo(np.float32).min, -1e30, -1e9])
def test_masked_logits_act_as_probability_zero(ctc, batch, mask):
    logits = batch[0]
    masked = np.zeros(logits.shape, bool)
    masked[0, :, 3] = masked[1, 0, 0] = masked[3, 2:4, 1] = True  # Unused, blank and a label.
    loss, gradient = ctc(np.where(masked, np.float32(mask), logits), *batch[1:])
    expected_loss, expected_gradient = ctc(np.where(masked, np.float32(-60), logits), *batch[1:])
    np.testing.assert_allclose(loss, expected_loss, rtol=1e-6)
    np.testing.assert_allclose(gradient, expected_gradient, atol=1e-6, equal_nan=False)


@pytest.mark.parametrize("penalty", [1e5, 1e9, 1e30])
def test_huge_losses_are_exact(ctc, batch, penalty):
    logits = np.full_like(batch[0], -penalty)
    logits[..., 0] = 0
    loss, gradient = ctc(logits, *batch[1:])
    np.testing.assert_allclose(loss, penalty * batch[3], rtol=1e-4)
    assert (np.abs(gradient) <= 1 + 1e-6).all()


def test_loss_is_never_below_zero(ctc):
    margins = np.linspace(5, 40, 141, dtype=np.float32)
    logits = margins[:, None, None] * np.array([[0, 1], [0, 1]], np.float32)
    ones = np.ones(len(margins), int)
    loss, gradient = ctc(logits, 2 * ones, ones[:, None], ones)
    assert not np.signbit(loss).any()
    assert loss.max() < 1e-4
    assert np.isfinite(gradient).all()


@pytest.mark.parametrize("shape", [(2, 3, 0), (2, 0, 0), (2, 0, 2), (0, 3, 2)], ids=str)
def test_empty_axes(ctc, shape):
    num_rows, num_frames, num_labels = shape
    logits = np.random.default_rng(0).normal(size=(num_rows, num_frames, 4)).astype(np.float32)
    lengths = np.full(num_rows, num_frames)
    targets = lengths, np.ones((num_rows, num_labels), int), np.zeros(num_rows, int)
    loss, gradient = ctc(logits, *targets)
    log_probs = log_softmax(logits, axis=2)
    np.testing.assert_allclose(loss, -log_probs[..., 0].sum(axis=1), rtol=1e-6, strict=True)
    np.testing.assert_allclose(gradient, np.exp(log_probs) - np.eye(4)[0], atol=1e-6)
    assert ctc_feasible(*targets).tolist() == [True] * num_rows
    assert ctc_lattice(logits, *targets).log_alpha_label.shape == shape


def test_a_negative_blank_counts_from_the_end(ctc, batch):
    logits, lengths, labels, label_lengths = batch
    expected_loss, expected_gradient = ctc(*batch)
    loss, gradient = ctc(np.roll(logits, -1, 2), lengths, labels - 1, label_lengths, blank=-1)
    np.testing.assert_allclose(loss, expected_loss, rtol=1e-6)
    np.testing.assert_allclose(np.roll(gradient, 1, 2), expected_gradient, atol=1e-6)


def test_lists_and_absent_lengths(ctc, batch, backend):
    logits, _, labels, _ = batch
    loss = ctc_loss(logits.tolist(), None, labels.tolist(), None, backend=backend)
    np.testing.assert_allclose(loss, ctc(logits, [9] * 4, labels, [4] * 4)[0], rtol=1e-6)


def test_cotangents_scale_their_rows_and_zero_silences_nan(ctc, batch, backend):
    logits, *targets = batch
    _, gradient = ctc(*batch)
    weights = np.array([0.5, 0, -2, 3], np.float32)
    logits[1, 0, 0] = np.nan
    found = jax.grad(lambda x: ctc_loss(x, *targets, backend=backend) @ weights)(logits)
    np.testing.assert_allclose(found, weights[:, None, None] * gradient, atol=1e-6)


def test_nested_vmap_with_shared_targets(ctc, batch, backend):
    logits, *targets = batch
    stack = np.arange(6, dtype=np.float32).reshape(2, 3, 1, 1, 1) * logits

    def total(logits):
        return ctc_loss(logits, *targets, backend=backend).sum()

    inside = jax.jit(jax.vmap(jax.vmap(jax.value_and_grad(total))))(stack)
    for index in np.ndindex(2, 3):
        loss, gradient = ctc(stack[index], *targets)
        np.testing.assert_allclose(inside[0][index], loss.sum(), rtol=1e-6)
        np.testing.assert_allclose(inside[1][index], gradient, atol=1e-6)


def test_gradient_through_remat_scan_and_vmap_with_strict_promotion(ctc, batch, backend):
    logits, *targets = batch

    chosen = None if backend == "native" else backend  # The default route has more parts.

    def total(stack):
        loss = jax.checkpoint(jax.vmap(lambda x: ctc_loss(x, *targets, backend=chosen)))
        return jax.lax.map(loss, stack).sum()

    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        gradient = jax.jit(jax.grad(total))(np.stack([-logits, logits])[None])
    np.testing.assert_allclose(np.asarray(gradient)[0, 1], ctc(*batch)[1], atol=1e-6)
