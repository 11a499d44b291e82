"""The native attention and layer norm on each instruction set, against NumPy in float64."""

from functools import partial

import jax
import numpy as np
import pytest
import scipy.special
import torch

from sonant.kernels.attention import native_attention
from sonant.kernels.layer_norm import NativeScale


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
