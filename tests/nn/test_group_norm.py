import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from sonant import nn
from sonant.core.compiler import cpu_options

SEGMENTS = np.array([[1, 1, 0, 1, 2, 2, 2, 0], [0, 1, 1, 1, 1, 1, 1, 1], [0] * 8])


def batch(frame, dtype, seed=0, mean=0):
    values = np.random.default_rng(seed).normal(mean, 2, (*SEGMENTS.shape, *frame))
    values[SEGMENTS == 0] = np.nan
    return nn.Seq(jnp.asarray(values, dtype), jnp.asarray(SEGMENTS))


def oracle(layer, x):
    """PyTorch on each utterance, or on each of its prefixes."""
    weights = [torch.tensor(np.float64(each)) for each in (1 + layer.gamma, layer.bias)]
    values, expected = np.float64(x.values), np.zeros(x.values.shape)
    for row, time in np.argwhere(SEGMENTS):
        seen = SEGMENTS[row] == SEGMENTS[row, time]
        seen[time + 1 :] &= not layer.cumulative
        frames = torch.tensor(values[row, seen]).movedim(-1, 0)[None]
        normal = torch.group_norm(frames, values.shape[-1] // layer.group_size, *weights, 1e-3)
        expected[row, time] = normal[0].movedim(0, -1)[seen[:time].sum()]
    return expected


@pytest.mark.parametrize("cumulative", [False, True])
@pytest.mark.parametrize("frame", [pytest.param((6,), marks=pytest.mark.slow), (2, 6)])
@pytest.mark.optimized
def test_packed_rows_with_holes_match_pytorch(randomized, frame, cumulative, dtype):
    layer = randomized(lambda: nn.GroupNorm(6, num_groups=2, cumulative=cumulative))
    # The default code generator, which fuses products into the sums that follow them.
    options = cpu_options(xla_cpu_use_fusion_emitters=True)
    run = jax.jit(lambda x: layer(x).values, compiler_options=options)
    for seed, mean in enumerate([0, 10, 1e4 if dtype == "float32" else 100]):
        x = batch(frame, dtype, seed, mean)
        assert run(x).dtype == dtype
        atol = 1e-5 if dtype == "float32" else 2e-2
        np.testing.assert_allclose(np.float64(run(x)), oracle(layer, x), atol=atol)


@pytest.mark.parametrize("cumulative", [False, True])
def test_shards_of_time_pool_only_their_own_utterance(sharded, cumulative):
    layer = nn.GroupNorm(6, num_groups=3, cumulative=cumulative, time_axis_name="shards")
    x, by_time = batch((6,), "float32"), (None, "shards")
    y = sharded(lambda x: layer(x).values, 4, by_time, by_time)(x)
    np.testing.assert_allclose(y, oracle(layer, x), atol=1e-5)


def test_a_stream_restarts_with_a_new_utterance_and_survives_an_empty_push():
    layer, x = nn.GroupNorm(6, num_groups=2, cumulative=True), batch((6,), "float32")
    state, outputs = layer.init_state(3), []
    for push in (slice(0, 3), slice(3, 3), slice(3, 6), slice(6, 8)):
        y, state = jax.jit(nn.GroupNorm.step)(layer, jax.tree.map(lambda a: a[:, push], x), state)  # noqa: B023
        outputs.append(y.values)
    np.testing.assert_allclose(np.concatenate(outputs, 1), oracle(layer, x), atol=1e-5)


@pytest.mark.parametrize(
    ("size", "num_groups", "min_group_size", "group_size"),
    [(64, 32, 1, 2), (8, 32, 1, 1), (8, 32, 4, 4), (12, 4, 4, 4)],
)
def test_group_size(size, num_groups, min_group_size, group_size):
    layer = nn.GroupNorm(size, num_groups=num_groups, min_group_size=min_group_size)
    assert layer.group_size == group_size
