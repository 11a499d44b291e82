import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from torch.nn.utils import rnn

from sonant import nn

KEY = jax.random.key(0)


def pytorch_twin(layer):
    cells, first = [cell for cell in (layer.forward, layer.backward) if cell], layer.forward
    size, projected = sum(first.in_sizes), first.projection_weight is not None
    options = {"bidirectional": len(cells) == 2, "proj_size": first.out_size * projected}
    twin, weights = torch.nn.LSTM(size, first.hidden_size, **options).double(), {}
    for cell, suffix in zip(cells, ["l0", "l0_reverse"], strict=False):
        g, i, f, o = np.split(np.vstack([cell.weight, cell.bias]).T, 4)
        matrix = np.vstack([i, f, g, o])
        weights |= {f"weight_ih_{suffix}": matrix[:, :size], f"bias_ih_{suffix}": matrix[:, -1]}
        weights |= {
            f"weight_hh_{suffix}": matrix[:, size:-1],
            f"bias_hh_{suffix}": 0 * matrix[:, -1],
        }
        if projected:
            weights[f"weight_hr_{suffix}"] = np.array(cell.projection_weight.T)
    twin.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})
    return twin


@pytest.mark.parametrize(
    "options",
    [
        {},
        pytest.param({"projection_size": 3}, marks=pytest.mark.slow),
        {"bidirectional": True, "projection_size": 2},
    ],
)
def test_two_inputs_match_pytorch(randomized, options, dtype):
    layer = randomized(lambda: nn.LSTM([2, 3], 4, **options, key=KEY))
    twin = pytorch_twin(layer)

    @jax.jit
    def run(values, lengths, cotangent):
        def forward(values):
            return layer(
                [nn.Seq.from_lengths(part, lengths) for part in jnp.split(values, [2], 2)]
            ).values

        y, backward = jax.vjp(forward, values)
        return y, backward(cotangent)[0]

    for seed in range(5):
        rng = np.random.default_rng(seed)
        values, lengths = jnp.asarray(rng.normal(size=(3, 9, 5)), dtype), rng.integers(1, 10, 3)
        x = torch.tensor(np.float64(values), requires_grad=True)
        packed = rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
        expected, _ = rnn.pad_packed_sequence(twin(packed)[0], batch_first=True, total_length=9)
        cotangent = jnp.asarray(rng.normal(size=expected.shape), dtype)
        expected.backward(torch.tensor(np.float64(cotangent)))
        for ours, theirs in zip(
            run(values, lengths, cotangent), (expected.detach(), x.grad), strict=True
        ):
            assert ours.dtype == dtype
            np.testing.assert_allclose(
                np.float64(ours), theirs, atol=1e-5 if dtype == "float32" else 1e-2
            )


def test_zoneout_keeps_each_element_independently():
    plain, zoned = (nn.LSTMCell(2, 200, zoneout=rate, key=KEY) for rate in (0, 0.3))
    x, old = jnp.ones((50, 2)), nn.LSTMState(jnp.full((50, 200), 0.5), jnp.full((50, 200), 0.7))
    new = jax.jit(nn.LSTMCell.__call__)(plain, x, old)
    stepped = jax.tree.unflatten(
        jax.tree.structure(nn.LSTM(2, 200, zoneout=0.3, key=KEY)), jax.tree.leaves(zoned)
    )
    noise = nn.Noise.create(0, 0, range(50))
    _, found = jax.jit(lambda x: stepped.step(nn.Seq.from_lengths(x), old, noise))(x[:, None])
    kept = [np.asarray(a == b) for a, b in zip(found, old, strict=True)]
    np.testing.assert_allclose(found, np.where(kept, old, new), atol=1e-6)
    np.testing.assert_allclose(
        np.mean([*kept, kept[0] & kept[1]], (1, 2)), [0.3, 0.3, 0.09], atol=0.015
    )


def test_nan_does_not_cross_into_the_next_utterance():
    layer = functools.partial(jax.jit(nn.LSTM.__call__), nn.LSTM(2, 3, key=KEY))
    values = jnp.ones((1, 5, 2))
    y = layer(nn.Seq(values.at[0, 1].set(jnp.nan), jnp.array([[1, 1, 2, 2, 2]]))).values
    assert np.isnan(y[0, 1]).all()
    np.testing.assert_allclose(
        y[:, 2:], layer(nn.Seq.from_lengths(values[:, 2:])).values, atol=1e-6
    )


def test_an_integer_cap_holds_a_bfloat16_state():
    cell = nn.LSTMCell(1, 2, cell_cap=1, forget_bias=50, key=KEY)
    state = nn.LSTMState(jnp.zeros((1, 2), "bfloat16"), jnp.array([[9, -9]], "bfloat16"))
    after = cell(jnp.ones((1, 1), "bfloat16"), state)
    assert (after.cell.tolist(), after.cell.dtype) == ([[1, -1]], "bfloat16")
    uncapped = nn.LSTMCell(1, 2, cell_cap=None, forget_bias=50, key=KEY)
    assert (abs(uncapped(jnp.ones((1, 1)), jax.tree.map(lambda a: 3 * a, state)).cell) > 25).all()
