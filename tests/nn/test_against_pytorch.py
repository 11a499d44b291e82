"""A consistently wrong layer is invariant too, so each is also compared with an outside oracle."""

from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from torch.nn import functional

from sonant import nn

KEY = jax.random.key(0)
both_dtypes = pytest.mark.parametrize("dtype", ["float32", "bfloat16"])


def tensor(array):
    return torch.tensor(np.asarray(array, np.float64))


def assert_matches(layer, oracle, shape, dtype):
    """Outputs and input gradients, against the oracle in float64."""
    rng = np.random.default_rng(1)
    values = jnp.asarray(rng.normal(size=shape), dtype)
    x = tensor(values).requires_grad_()
    expected = oracle(x)
    cotangent = jnp.asarray(rng.normal(size=expected.shape), dtype)
    expected.backward(tensor(cotangent))

    @jax.jit
    def run(layer, values):
        output, backward = jax.vjp(lambda v: layer(nn.Seq.from_lengths(v)).values, values)
        return output, backward(cotangent)[0]

    for ours, theirs in zip(run(layer, values), (expected.detach(), x.grad), strict=True):
        assert ours.dtype == dtype
        atol = (1e-5 if dtype == "float32" else 4e-2) * float(theirs.abs().max())
        np.testing.assert_allclose(np.asarray(ours, np.float64), theirs, atol=atol, rtol=0)


def linear(layer, x):
    return x @ tensor(layer.weight) + tensor(layer.bias)


@both_dtypes
def test_feed_forward(randomized, dtype):
    layer = randomized(lambda: nn.FeedForward(6, 9, key=KEY))
    oracle = lambda x: linear(layer.contract, functional.gelu(linear(layer.expand, x)))  # noqa: E731
    assert_matches(layer, oracle, (2, 5, 6), dtype)


@both_dtypes
def test_layer_norm(randomized, dtype):
    layer = randomized(lambda: nn.LayerNorm(6))
    weights = tensor(layer.scale), tensor(layer.bias)
    assert_matches(layer, lambda x: functional.layer_norm(x, (6,), *weights), (2, 5, 6), dtype)


@both_dtypes
@pytest.mark.parametrize("shape", [(2, 5, 6), (2, 5, 3, 6)])
def test_group_norm(randomized, shape, dtype):
    layer = randomized(lambda: nn.GroupNorm(6, num_groups=2))
    weights = 1 + tensor(layer.gamma), tensor(layer.bias)

    def oracle(x):
        return functional.group_norm(x.movedim(-1, 1), 2, *weights, eps=1e-3).movedim(1, -1)

    assert_matches(layer, oracle, shape, dtype)


CONVOLUTIONS = [
    (nn.Window(10, 5), 1),
    (nn.Window(2, 3), 1),
    (nn.Window(3, 2, (2, 0)), 1),
    (nn.Window.centred(4), 2),
    (nn.Window.centred(5), 6),
    (nn.Window(4), 6),
]


def convolve(window, groups, x, weight):
    padded = functional.pad(x.transpose(1, 2), window.padding)
    kernel = weight.permute(2, 1, 0)
    return functional.conv1d(padded, kernel, stride=window.stride, groups=groups).transpose(1, 2)


@both_dtypes
@pytest.mark.parametrize(("window", "groups"), CONVOLUTIONS)
def test_conv(randomized, window, groups, dtype):
    layer = randomized(lambda: nn.Conv(6, 6, window, groups=groups, key=KEY))
    weight, bias = tensor(layer.weight), tensor(layer.bias)
    assert_matches(layer, lambda x: convolve(window, groups, x, weight) + bias, (2, 23, 6), dtype)


@pytest.mark.parametrize(("size", "groups"), [(5, 6), (48, 2)])
def test_the_gradients_of_convolutions_that_are_written_by_hand(randomized, size, groups):
    layer = randomized(lambda: nn.Conv(6, 6, nn.Window.centred(size), groups=groups, key=KEY))
    values = np.random.default_rng(0).normal(size=(2, 2 * size - 1, 6)).astype(np.float32)
    weight, x = (tensor(each).requires_grad_() for each in (layer.weight, values))
    (convolve(layer.window, groups, x, weight) + tensor(layer.bias)).sin().sum().backward()
    loss = lambda layer, x: jnp.sin(layer(nn.Seq.from_lengths(x)).values).sum()  # noqa: E731
    layer_grad, input_grad = jax.jit(jax.grad(loss, (0, 1)))(layer, values)
    np.testing.assert_allclose(layer_grad.weight, weight.grad, atol=2e-6 * size)
    np.testing.assert_allclose(input_grad, x.grad, atol=2e-6 * size)


@both_dtypes
@pytest.mark.parametrize("rotary", [False, True])
def test_attention(randomized, rotary, dtype):
    layer = randomized(lambda: nn.SelfAttention(8, 2, rotary=rotary, key=KEY))

    def rotate(heads):
        angles = torch.outer(tensor(range(5)), tensor([1, 0.01]))
        turned = torch.complex(heads[..., :2], heads[..., 2:]) * torch.exp(1j * angles)
        return torch.cat([turned.real, turned.imag], -1) if rotary else heads

    def oracle(x):
        query, key, value = (
            linear(part, x).unflatten(2, (2, 4)).transpose(1, 2)
            for part in (layer.query, layer.key, layer.value)
        )
        mixed = functional.scaled_dot_product_attention(rotate(query), rotate(key), value)
        return linear(layer.output, mixed.transpose(1, 2).flatten(2))

    assert_matches(layer, oracle, (2, 5, 8), dtype)


def test_subsampling(randomized):
    layer = randomized(lambda: nn.Subsampling(9, 3, 4, key=KEY))

    def oracle(x):
        x = x[:, None]
        for conv in (layer.first, layer.second):
            kernel = tensor(conv.weight).reshape(3, 3, -1, 3).permute(3, 2, 0, 1)
            x = functional.conv2d(x, kernel, tensor(conv.bias), stride=2, padding=1).relu()
        return linear(layer.projection, x.permute(0, 2, 3, 1).flatten(2))

    assert_matches(layer, oracle, (2, 14, 9), "float32")


def test_log_mel():
    from transformers.audio_utils import mel_filter_bank

    filters = tensor(mel_filter_bank(257, 20, 0, 8000, 16_000))

    def oracle(x):
        hann = torch.hann_window(400, dtype=torch.float64)
        spectrum = torch.stft(x, 512, 160, 400, hann, pad_mode="constant", return_complex=True)
        return (spectrum.abs().square().transpose(1, 2) @ filters + 1e-6).log()

    assert_matches(nn.LogMel(num_mels=20), oracle, (2, 1000), "float32")


def test_the_attention_of_accelerators_equals_that_of_a_cpu(monkeypatch):
    layer = nn.SelfAttention(8, 2, rotary=True, key=jax.random.key(0))
    values = np.random.default_rng(0).normal(size=(1, 7, 8)).astype(np.float32)
    values[0, 3] = np.nan
    x = nn.Seq(values, np.array([[1, 1, 1, 0, 2, 2, 2]]), True)
    expected, attend = layer(x).values, mock.Mock(wraps=jax.nn.dot_product_attention)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(jax.nn, "dot_product_attention", attend)
    np.testing.assert_allclose(layer(x).values, expected, atol=1e-5)
    attend.assert_called_once()
