"""The matmuls that train a layer: against PyTorch on each instruction set, and in whole models."""

import equinox as eqx
import jax
import numpy as np
import pytest
import torch

from sonant import nn
from sonant.core import Noise, Seq
from sonant.kernels.dense import dense
from sonant.kernels.ffi import bfloat16_products, native_training
from sonant.models import Conformer, ConformerConfig, Wav2Vec2, Wav2Vec2Config


# The last two are deeper than one pass of the kernel, and large enough for several threads.
@pytest.mark.parametrize(
    ("count", "window", "in_size", "out_size", "share"),
    [
        (5, 1, 16, 16, 0),
        (1, 1, 16, 48, 1),
        (61, 3, 32, 80, 0.7),
        (601, 1, 400, 432, 0.8),
        (203, 9, 112, 400, 0.9),
    ],
)
def test_output_and_gradients_equal_those_of_pytorch(
    instruction_set, count, window, in_size, out_size, share
):
    rng = np.random.default_rng(count)
    shapes = (
        (count + window - 1, in_size),
        (window * in_size, out_size),
        (out_size,),
        (count, out_size),
    )
    *arrays, cotangent = (rng.normal(size=shape).astype(np.float32) for shape in shapes)
    valid = rng.random(count) < share
    frames, weight, bias = exact = [torch.tensor(each).double().requires_grad_() for each in arrays]
    kernel = weight.reshape(window, in_size, out_size).permute(2, 1, 0)
    expected = torch.nn.functional.conv1d(frames.T, kernel, bias).T * torch.tensor(valid[:, None])
    expected.backward(torch.tensor(cotangent))

    is_read = np.convolve(valid, np.ones(window)) > 0
    arrays[0][~is_read], cotangent[~valid] = np.nan, np.nan
    output, backward = jax.vjp(lambda *each: dense(*each, valid, instruction_set), *arrays)
    np.testing.assert_allclose(output, expected.detach(), atol=5e-4)
    for ours, theirs in zip(backward(cotangent), exact, strict=True):
        np.testing.assert_allclose(ours, theirs.grad, atol=1e-3)


@pytest.mark.parametrize(
    ("count", "window", "in_size", "out_size"), [(601, 1, 400, 432), (203, 9, 112, 400)]
)
def test_bfloat16_products_round_their_operands_and_sum_in_float32(
    instruction_set, count, window, in_size, out_size
):
    rng = np.random.default_rng(count)
    shapes = (count + window - 1, in_size), (window * in_size, out_size), (count, out_size)
    *arrays, cotangent = exact = [rng.normal(size=shape).astype(np.float32) for shape in shapes]
    valid = rng.random(count) < 0.8

    def results(frames, weight, cotangent):
        output, backward = jax.vjp(
            lambda *each: dense(*each, None, valid, instruction_set), frames, weight
        )
        return output, *backward(cotangent)

    is_used = instruction_set in ("AVX-512+AMX", "AVX-512+BF16")
    rounded = [torch.tensor(each).bfloat16().float().numpy() for each in exact]
    expected = results(*rounded if is_used else exact)
    arrays[0][np.convolve(valid, np.ones(window)) == 0], cotangent[~valid] = np.nan, np.nan
    with bfloat16_products(True):
        found = results(*arrays, cotangent)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-3)


def test_windows_past_the_last_frame_are_refused(built):
    with pytest.raises(jax.errors.JaxRuntimeError, match="shapes of the dense kernel"):
        dense(np.ones((4, 16), "f"), np.ones((32, 16), "f"), None, np.ones(4)).block_until_ready()


CONFORMER = ConformerConfig(
    size=32, num_layers=2, hidden_size=48, subsampling_channels=8, kernel_size=3
)
WAV2VEC2 = Wav2Vec2Config(
    conv_sizes=(16, 16), conv_kernels=(10, 8), conv_strides=(5, 8), size=32, num_layers=5,
    num_heads=2, hidden_size=48, position_kernel=8, position_groups=2, attention_dropout=0.0,
)  # fmt: skip


@pytest.mark.parametrize(
    ("network", "config", "width"),
    [pytest.param(Conformer, CONFORMER, 40, marks=pytest.mark.slow), (Wav2Vec2, WAV2VEC2, 16)],
)
def test_a_packed_model_on_the_kernels_has_the_gradient_of_a_padded_one_in_xla(
    built, randomized, network, config, width
):
    model = randomized(lambda: network(config, 16, key=jax.random.key(0)))
    rng, lengths = np.random.default_rng(0), np.array([40, 23])
    features = rng.normal(size=(2, 40, width)).astype(np.float32)
    row, segments = np.full((1, 100, width), np.nan, np.float32), np.zeros((1, 100), np.int32)
    for index, start in enumerate([0, 72]):
        frames = slice(start, start + lengths[index])
        row[0, frames], segments[0, frames] = features[index, : lengths[index]], index + 1

    @eqx.filter_jit
    @eqx.filter_value_and_grad
    def loss(model, x, ids):
        return jax.numpy.sin(model.classify(x, Noise.create(0, 0, ids)).cleaned()).sum()

    ids = np.array([[1], [2]], np.uint32)
    expected = loss(model, Seq.from_lengths(features, lengths), ids)
    with native_training(True):
        packed = model, Seq(row, segments, True), ids.T
        text, result = loss.lower(*packed).as_text(), loss(*packed)
    assert all(f"sonant_{name}_gradient" in text for name in ("dense", "layer_norm", "attention"))
    for ours, theirs in zip(*map(jax.tree.leaves, (result, expected)), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4 * max(1, np.abs(theirs).max()))


@pytest.mark.parametrize(
    ("size", "stride", "padding"), [(3, 2, (0, 0)), (2, 2, (0, 0)), (5, 3, (2, 2)), (2, 3, (0, 0))]
)
def test_a_strided_convolution_has_the_gradients_of_pytorch(built, size, stride, padding):
    conv = nn.Conv(16, 32, nn.Window(size, stride, padding), key=jax.random.key(0))
    lengths, values = [23, 10], np.random.default_rng(0).normal(size=(2, 23, 16)).astype("f")
    weight, frames = (torch.tensor(np.array(x), requires_grad=True) for x in (conv.weight, values))
    bias, kernel = torch.tensor(np.array(conv.bias)), weight.permute(2, 1, 0)
    for row, length in zip(frames, lengths, strict=True):
        torch.conv1d(row[:length].T, kernel, bias, stride, padding[0]).sin().sum().backward()

    def loss(conv, values):
        return jax.numpy.sin(conv(Seq.from_lengths(values, lengths)).values).sum()

    values[1, 10:] = np.nan
    with native_training(True):
        gradient = jax.jit(jax.grad(loss, (0, 1)))
        assert "sonant_dense_gradient" in gradient.lower(conv, values).as_text()
        by_conv, by_values = gradient(conv, values)
    np.testing.assert_allclose(by_conv.weight, weight.grad, atol=1e-4)
    np.testing.assert_allclose(by_values, frames.grad, atol=1e-4)
