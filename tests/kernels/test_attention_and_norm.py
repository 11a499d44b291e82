"""The native attention and layer norm on each instruction set, against NumPy in float64."""

from functools import partial

import jax
import numpy as np
import pytest
import scipy.special
import torch

from sonant.kernels.attention import (
    DISTANCES,
    MAX_RELATIVE_FRAMES,
    native_attention,
    relative_attention,
)
from sonant.kernels.layer_norm import NativeScale
from sonant.kernels.matmul import PackedWeights


@pytest.mark.parametrize(("allow_bfloat16", "error"), [(False, 5e-5), (True, 0.15)])
@pytest.mark.parametrize("size", [1, 24, 80])
def test_attention_of_packed_rows_with_nan_between(instruction_set, size, allow_bfloat16, error):
    segments = np.zeros((3, 90), np.int32)
    segments[0, :83], segments[0, 5:7] = 1, 0
    segments[1, 2:3], segments[1, 3:20], segments[1, 30:] = 1, 2, 3
    arrays = np.random.default_rng(size).normal(0, 2, (3, 3, 90, 2, size)).astype(np.float32)
    arrays[:, segments == 0] = np.nan
    expected = np.zeros(arrays.shape[1:])
    for row, segment in [(0, 1), (1, 1), (1, 2), (1, 3)]:
        frames = segments[row] == segment
        query, key, value = arrays[:, row, frames].astype(np.float64)
        weights = scipy.special.softmax(np.einsum("qhd,khd->hqk", query, key) / size**0.5, -1)
        expected[row, frames] = np.einsum("hqk,khd->qhd", weights, value)
    options = {"allow_bfloat16": allow_bfloat16, "instruction_set": instruction_set}
    result = native_attention(*arrays, segments, **options)
    np.testing.assert_allclose(result, expected, atol=error)
    assert np.abs(result - expected).mean() < error / 30


@pytest.mark.parametrize(("precision", "error"), [("float32", 2e-5), ("bfloat16", 0.05)])
@pytest.mark.parametrize("size", [1, 40])
def test_attention_with_relative_positions(instruction_set, size, precision, error):
    rng, time = np.random.default_rng(size), MAX_RELATIVE_FRAMES
    segments = np.zeros((2, time), np.int32)
    segments[0], segments[1, 2:3], segments[1, 3:20], segments[1, 30:81] = 1, 1, 2, 3
    segments[1, 40:42] = 0
    arrays = rng.normal(size=(3, 2, time, 2, size)).astype(np.float32)
    arrays[:, segments == 0] = np.nan
    biases = rng.normal(size=(2, 2, size)).astype(np.float32)
    stack = rng.normal(size=(3, size, 2, len(DISTANCES)))
    packed = PackedWeights.pack(stack.reshape(3, size, -1), rank=2, groups=2, precision=precision)
    attend = partial(
        relative_attention,
        relative_keys=packed.at(np.int32(1)),
        content_bias=biases[0],
        position_bias=biases[1],
        instruction_set=instruction_set,
    )
    if precision == "bfloat16" and not instruction_set.endswith(("BF16", "AMX")):
        with pytest.raises(jax.errors.JaxRuntimeError, match="no attention in bfloat16"):
            attend(*arrays, segments).block_until_ready()
        return

    expected = np.zeros(arrays.shape[1:])
    for row, segment in [(0, 1), (1, 1), (1, 2), (1, 3)]:
        frames = segments[row] == segment
        query, key, value = arrays[:, row, frames].astype(np.float64)
        scores = np.einsum("qhd,khd->hqk", query + biases[0], key)
        for i in range(len(query)):
            first = DISTANCES.index(i)
            by_key = stack[1, :, :, first : first + len(key)]
            scores[:, i] += np.einsum("hd,dhk->hk", query[i] + biases[1], by_key)
        weights = scipy.special.softmax(scores / size**0.5, -1)
        expected[row, frames] = np.einsum("hqk,khd->qhd", weights, value)
    np.testing.assert_allclose(attend(*arrays, segments), expected, atol=error)
    longer = np.zeros((3, 1, time + 1, 2, size), np.float32)
    with pytest.raises(jax.errors.JaxRuntimeError, match="disagree"):
        attend(*longer, np.ones((1, time + 1), np.int32)).block_until_ready()


@pytest.mark.parametrize("size", [5, 100])
def test_a_residual_and_its_norm_in_one_pass(instruction_set, size):
    rng = np.random.default_rng(size)
    values, update = rng.normal(size=(2, 2, 300, size)).astype(np.float32)
    scale, bias = rng.normal(size=(2, size)).astype(np.float32)
    valid = rng.random((2, 300)) < 0.8
    total = torch.tensor(values + 0.5 * update)
    normed = torch.layer_norm(total, [size], torch.tensor(scale), torch.tensor(bias), 1e-5)
    values[~valid] = np.nan
    inputs = jax.device_put([values, update])
    options = {"weight": 0.5, "bias": bias, "eps": 1e-5, "instruction_set": instruction_set}
    results = NativeScale(scale).add_and_normalize(*inputs, segments=valid, **options)
    for result, expected in zip(results, (total, normed), strict=True):
        np.testing.assert_allclose(result, expected.numpy() * valid[..., None], atol=1e-5)
    np.testing.assert_array_equal(inputs, [values, update])


@pytest.mark.parametrize("size", [1, 24, 80])
def test_the_gradient_of_attention_equals_that_of_pytorch(instruction_set, size):
    segments = np.zeros((3, 110), np.int32)
    segments[0, :103], segments[0, 5:7] = 1, 0
    segments[1, 2:3], segments[1, 3:20], segments[1, 30:78], segments[1, 78:] = 1, 2, 3, 4
    arrays = np.random.default_rng(size).normal(size=(4, 3, 110, 2, size)).astype(np.float32)
    arrays[:, segments == 0] = np.nan
    expected = np.zeros(arrays[:3].shape)
    for row, segment in [(0, 1), (1, 1), (1, 2), (1, 3), (1, 4)]:
        frames = segments[row] == segment
        own = torch.tensor(arrays[:, row, frames], dtype=torch.float64, requires_grad=True)
        *inputs, cotangent = own.transpose(1, 2)
        torch.nn.functional.scaled_dot_product_attention(*inputs).backward(cotangent.detach())
        expected[:, row, frames] = own.grad[:3]
    attend = partial(native_attention, segments=segments, instruction_set=instruction_set)
    np.testing.assert_allclose(jax.vjp(attend, *arrays[:3])[1](arrays[3]), expected, atol=2e-5)


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("size", [3, 777])
def test_layer_norm_of_a_sum_with_a_large_mean(instruction_set, size, count):
    rng = np.random.default_rng(size)
    terms = rng.normal(10, 1, (count, 2, 40, 2, size)).astype(np.float32)
    scale, bias = rng.normal(size=(2, size)).astype(np.float32)
    segments = rng.integers(2, size=(2, 40))
    total = terms.sum(axis=0).astype(np.float64)
    centred = total - total.mean(-1, keepdims=True)
    expected = centred / np.sqrt(total.var(-1, keepdims=True) + 0.01) * scale + bias
    terms[:, segments == 0], expected[segments == 0] = np.nan, 0
    result = NativeScale(scale).normalize(list(terms), segments, bias, 0.01, instruction_set)
    np.testing.assert_allclose(result, expected, atol=5e-5)


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("size", [3, 777])
def test_the_gradient_of_layer_norm_equals_that_of_pytorch(instruction_set, size, count):
    rng = np.random.default_rng(size)
    *terms, cotangent = rng.normal(3, 1, (count + 1, 2, 100, size)).astype(np.float32)
    scale, bias = rng.normal(size=(2, size)).astype(np.float32)
    valid = rng.random((2, 100)) < 0.7
    exact = [torch.tensor(each).double().requires_grad_() for each in (scale, bias, *terms)]
    normal = torch.nn.functional.layer_norm(sum(exact[2:]), [size], *exact[:2], eps=0.01)
    normal.backward(torch.tensor(cotangent * valid[..., None]))
    for each in (*terms, cotangent):
        each[~valid] = np.nan

    def normalize(scale, bias, *terms):
        return NativeScale(scale).normalize(terms, valid, bias, 0.01, instruction_set)

    for ours, theirs in zip(
        jax.vjp(normalize, scale, bias, *terms)[1](cotangent), exact, strict=True
    ):
        np.testing.assert_allclose(ours, theirs.grad, atol=2e-4, rtol=1e-5)
