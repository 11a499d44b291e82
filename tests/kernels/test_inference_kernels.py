"""The native product and attention on each instruction set, against NumPy in float64."""

import jax
import numpy as np
import pytest
import scipy.special

from sonant import models
from sonant.kernels.inference import Panels, native_attention
from sonant.nn import Seq
from sonant.nn.prepared import prepared


@pytest.mark.parametrize(
    ("window", "stride", "in_size", "out_size", "groups", "time"),
    [
        (1, 1, 1, 1, 1, 1),
        (1, 1, 1030, 200, 1, 250),  # Several depth blocks, row blocks and column blocks.
        (3, 2, 20, 33, 1, 40),
        (5, 1, 12, 96, 2, 17),
        (2, 3, 8, 8, 4, 1),  # No window fits.
    ],
)
def test_product(instruction_set, window, stride, in_size, out_size, groups, time):
    rng = np.random.default_rng(time)
    stack = rng.normal(size=(3, window, in_size // groups, out_size)).astype(np.float32)
    values = rng.normal(size=(2, time, in_size)).astype(np.float32)
    starts = np.arange(0, time - window + 1, stride)
    valid = (rng.random((2, len(starts))) < 0.8).astype(np.int32)
    windows = values[:, starts[:, None] + np.arange(window)].astype(np.float64)
    parts = zip(np.split(windows, groups, -1), np.split(stack[2], groups, -1), strict=True)
    expected = np.concatenate([np.einsum("btwi,wio->bto", *part) for part in parts], -1)

    panels = Panels.of(stack, rank=3, groups=groups).at(np.int32(2))
    result = panels.product(values, valid, stride, instruction_set)
    np.testing.assert_allclose(result, expected * valid[..., None], atol=2e-4)


def test_a_frame_gets_the_same_bits_beside_any_others(instruction_set):
    rng = np.random.default_rng(0)
    panels = Panels.of(rng.normal(size=(600, 70)), rank=2)
    values = rng.normal(size=(1, 300, 600)).astype(np.float32)
    whole, part = (
        panels.product(each, np.ones(each.shape[:2], np.int32), 1, instruction_set)
        for each in (values, values[:, 271:278])
    )
    np.testing.assert_array_equal(whole[:, 271:278], part)


def test_a_layer_beyond_the_stack_is_refused(built):
    panels = Panels.of(np.ones((2, 4, 4)), rank=2).at(np.int32(2))
    with pytest.raises(jax.errors.JaxRuntimeError, match="disagree"):
        np.asarray(panels.product(np.ones((1, 3, 4), np.float32), np.ones((1, 3), np.int32)))


@pytest.mark.parametrize("size", [1, 24, 80])
def test_attention_of_packed_rows_with_nan_between(instruction_set, size):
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
    result = native_attention(*arrays, segments, instruction_set)
    np.testing.assert_allclose(result, expected, atol=5e-5)


@pytest.mark.parametrize(
    "config",
    [
        models.ConformerConfig(num_mels=8, size=16, num_layers=2, hidden_size=24, kernel_size=3),
        models.Wav2Vec2Config(
            conv_sizes=(8, 20), conv_kernels=(10, 3), conv_strides=(5, 4), position_kernel=4,
            position_groups=2, size=16, num_layers=2, num_heads=2, hidden_size=24,
        ),
    ],
)  # fmt: skip
def test_a_prepared_network_equals_the_plain_one(built, randomized, config):
    network = randomized(lambda: models.build_network(config, 5, key=jax.random.key(0)))
    waves = np.random.default_rng(0).normal(size=(3, 3000)).astype(np.float32)
    waves[1, 1234:] = waves[2] = np.nan
    run = jax.jit(lambda network: network(Seq.from_lengths(waves, [3000, 1234, 0])))
    assert "sonant_attention" in run.lower(prepared(network)).as_text()
    plain, fast = run(network), run(prepared(network))
    np.testing.assert_array_equal(fast.segments, plain.segments)
    np.testing.assert_allclose(fast.values, plain.values, atol=2e-5)
