"""Causal layers against their definitions. The contract holds their streams to their calls."""

import jax
import numpy as np
import pytest
import torch

from sonant import models, nn

KEY = jax.random.key(0)
FRAMES = np.random.default_rng(0).normal(1, 1, (1, 11, 8)).astype(np.float32)
call = jax.jit(lambda layer, values: layer(nn.Seq.from_lengths(values)).values)


def test_chunked_attention_is_pytorch_s_under_a_mask(randomized):
    layer = randomized(lambda: nn.SelfAttention(8, 2, chunk=3, left_chunks=1, key=KEY))
    heads = [
        torch.tensor(np.asarray(call(part, FRAMES))).unflatten(2, (2, 4)).transpose(1, 2)
        for part in (layer.query, layer.key, layer.value)
    ]
    seen = [[3 * (q // 3 - 1) <= k < 3 * (q // 3 + 1) for k in range(11)] for q in range(11)]
    mixed = torch.nn.functional.scaled_dot_product_attention(*heads, torch.tensor(seen))
    expected = call(layer.output, mixed.transpose(1, 2).flatten(2).numpy())
    np.testing.assert_allclose(call(layer, FRAMES), expected, atol=1e-5)


def test_a_causal_convolution_is_pytorch_s_with_zeros_before_it(randomized):
    layer = randomized(lambda: nn.Conv(8, 3, nn.Window.causal(5, 2), key=KEY))
    weight, bias, x = (
        torch.tensor(np.array(each)) for each in (layer.weight.T, layer.bias, FRAMES)
    )
    expected = torch.conv1d(torch.nn.functional.pad(x.mT, (3, 0)), weight, bias, 2).mT
    np.testing.assert_allclose(call(layer, FRAMES), expected, atol=1e-5)


def test_the_running_mean_fades_favours_loud_frames_and_ignores_digital_silence():
    frames, expected = FRAMES.copy(), np.zeros_like(FRAMES)
    frames[0, [0, 1, 6]] = -9
    for time in range(2, 11):
        seen = [row for row in frames[0, : time + 1] if row[0] != -9]
        weights = np.exp(-np.arange(len(seen))[::-1] / 4 + 0.5 * np.mean(seen, axis=1))
        expected[0, time] = frames[0, time] - np.average(seen, axis=0, weights=weights)
    np.testing.assert_allclose(call(nn.RunningMeanNorm(8, 4, -8, 0.5), frames), expected, atol=1e-5)


def test_no_frame_sees_beyond_its_chunk(randomized):
    config = models.StreamingConformerConfig(num_layers=2, size=16, hidden_size=8)
    network = randomized(lambda: models.StreamingNetwork(config, 5, key=KEY))
    assert network.chunk == 0.32 * 16_000
    samples = np.random.default_rng(0).normal(0, 0.1, (1, 3 * network.chunk)).repeat(2, axis=0)
    samples[1, 2 * network.chunk :] *= 3
    first, second = call(network, samples.astype(np.float32))
    assert (abs(first - second).max(axis=1) > 1e-5).tolist() == [False] * 16 + [True] * 8


@pytest.mark.parametrize(
    "layer",
    [
        lambda: nn.Conv(8, 3, nn.Window.centred(3), key=KEY),
        lambda: nn.SelfAttention(8, 2, key=KEY),
        lambda: nn.Subsampling(8, 2, 4, key=KEY),
        nn.LogMel,
    ],
)
def test_a_layer_that_looks_ahead_refuses_to_stream(layer):
    layer = jax.eval_shape(layer)
    assert not layer.streams
    with pytest.raises(ValueError, match="streams only"):
        layer.init_state(1)
