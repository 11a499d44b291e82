"""The kernel on each instruction set, at the sizes where its vectors, band and checkpoints end."""

import functools
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
import torch

from sonant.kernels.ctc import native_ctc
from sonant.losses import ctc_loss


@functools.cache
def kernel(instruction_set="", with_gradient=True):
    options = {"with_gradient": with_gradient, "instruction_set": instruction_set}
    return jax.jit(functools.partial(native_ctc, blank=0, **options))


def random_batch(num_frames, num_classes, num_labels, num_rows):
    """Rows of every label count, from flat to very peaked, and from one frame short to roomy."""
    rng = np.random.default_rng([num_frames, num_classes])
    scales = rng.choice([0.1, 3, 100], (num_rows, 1, 1))
    logits = (scales * rng.normal(size=(num_rows, num_frames, num_classes))).astype(np.float32)
    labels = rng.integers(1, num_classes, (num_rows, num_labels), dtype=np.int32)
    label_lengths = np.linspace(0, num_labels, num_rows).round().astype(np.int32)
    live = np.arange(1, num_labels) < label_lengths[:, None]
    needed = label_lengths + (live & (labels[:, 1:] == labels[:, :-1])).sum(axis=1)
    lengths = needed + np.resize([0, num_frames, 1, -1, num_frames // 3], num_rows)
    return logits, lengths.clip(1, num_frames).astype(np.int32), labels, label_lengths


@functools.cache
def batch_and_answer(shape):
    batch = random_batch(*shape)
    logits, lengths, labels, label_lengths = map(torch.tensor, batch)
    logits = logits.double().requires_grad_()
    log_probs = logits.log_softmax(-1).transpose(0, 1)
    loss = torch.nn.functional.ctc_loss(log_probs, labels, lengths, label_lengths, reduction="none")
    gradient = torch.autograd.grad(loss.sum(), logits)[0]
    gradient[loss.isinf()] = 0
    return batch, loss.detach().numpy(), gradient.numpy()


@pytest.mark.parametrize(
    "shape",
    [(80, 2, 35, 36), (80, 16, 35, 72), (50, 35, 34, 105), (900, 9, 400, 6), (2500, 5, 20, 3)],
    ids=str,
)
def test_matches_pytorch_in_float64(instruction_set, shape):
    batch, expected_loss, expected_gradient = batch_and_answer(shape)
    loss, gradient = kernel(instruction_set)(*batch)
    np.testing.assert_allclose(loss, expected_loss, rtol=1e-6, atol=1e-6)
    np.testing.assert_allclose(gradient, expected_gradient, atol=1e-5)
    np.testing.assert_array_equal(kernel(instruction_set, with_gradient=False)(*batch)[0], loss)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_logit_that_is_not_finite_is_seen_in_every_lane(instruction_set, value):
    logits = np.zeros((35, 1, 35), np.float32)
    logits[:, 0][np.diag_indices(35)] = value
    ones = np.ones(35, np.int32)
    loss, gradient = kernel(instruction_set)(logits, ones, 7 * ones[:, None], ones)
    expected = np.where(np.arange(35) == 7, np.inf, np.log(34)) if value < 0 else np.nan
    np.testing.assert_allclose(loss, expected, rtol=1e-6)
    assert (np.isfinite if value < 0 else np.isnan)(gradient).all()


def test_a_row_has_the_same_bits_alone_and_among_concurrent_batches(built):
    batch = jax.device_put(random_batch(50, 35, 34, 105), jax.devices("cpu")[0])
    alone = kernel()(*(array[41:42] for array in batch))
    with ThreadPoolExecutor(8) as pool:
        for results in pool.map(lambda _: jax.device_get(kernel()(*batch)), range(32)):
            for found, expected in zip(results, alone, strict=True):
                np.testing.assert_array_equal(found[41:42], expected)


def test_an_unknown_instruction_set_is_refused(built):
    with pytest.raises(jax.errors.JaxRuntimeError, match="instruction_set"):
        jax.block_until_ready(kernel("MMX")(*random_batch(4, 3, 2, 2)))


@pytest.mark.parametrize("platform", ["cpu", "cuda", "tpu"])
def test_the_back_end_follows_the_platform_lowered_for(built, platform):
    step = jax.jit(jax.grad(lambda *batch: ctc_loss(*batch).sum()))
    text = step.trace(*random_batch(4, 3, 2, 2)).lower(lowering_platforms=(platform,)).as_text()
    assert text.count("@sonant_ctc") == (platform == "cpu")
    assert ("stablehlo.while" in text) == (platform != "cpu")
