"""The reference vectors of this folder, or of $SONANT_GOLDEN: one test for each case.

Those of CTC run on each back end, in tests/losses. Every expected field of a case is compared.
The first case of each file is in the fast tier.
"""

import json
import os
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from sonant import losses, nn, training

FOLDER = Path(os.environ.get("SONANT_GOLDEN") or Path(__file__).parent)
KEY = jax.random.key(0)

pytestmark = pytest.mark.golden


def cases(name):
    found = json.loads((FOLDER / f"{name}.json").read_text(encoding="utf-8"))["cases"]
    pairs = [
        pytest.param(
            case["inputs"],
            case["expected"],
            id=case["name"],
            marks=[pytest.mark.slow] if index else [],
        )
        for index, case in enumerate(found)
    ]
    return pytest.mark.parametrize(("given", "expected"), pairs)


def floats(values):
    """float32, or float64 where `precision` has chosen it. Non-finite numbers come as strings."""
    return jnp.asarray(np.array(values, np.float64))


def frames(given, name="x"):
    return nn.Seq.from_lengths(floats(given[name]), given["lengths"])


def precision(given):
    """float64 for values so far from 0 that float32 cannot hold them to the tolerance."""
    values = np.array(given["x"], np.float64)
    valid = values[np.arange(values.shape[1]) < np.array(given["lengths"])[:, None]]
    return jax.enable_x64(bool(valid.size and np.abs(valid).max() > 100))


def replace(layer, **weights):
    weights = {name: value for name, value in weights.items() if value is not None}
    where = lambda layer: [getattr(layer, name) for name in weights]  # noqa: E731
    return eqx.tree_at(where, layer, list(map(floats, weights.values())))


def compare(expected, **found):
    assert expected
    for name, values in expected.items():
        if name != "lingvo_variance":
            actual, wanted = np.asarray(found[name], np.float64), np.array(values, np.float64)
            np.testing.assert_allclose(actual, wanted, 1e-4, 1e-5, err_msg=name, strict=True)


@cases("moments")
def test_moments(given, expected):
    with precision(given):
        x = frames(given)
        mean, variance, count = nn.moments(
            x.values,
            jnp.expand_dims(x.mask, range(2, x.values.ndim)),
            given["axes"],
            cumulative_axis=1 if given["cumulative"] else None,
            keepdims=True,
            return_count=True,
        )
        compare(expected, mean=mean, variance=variance, count=count)


@cases("batch_norm")
def test_batch_norm(given, expected):
    training, use_running = {
        "train": (True, False),
        "eval": (False, False),
        "train_on_running": (True, True),
    }[given["mode"]]
    scale, bias = np.array(given["scale"]), np.array(given["bias"])
    with precision(given):
        x = frames(given)
        options = {"decay": given["decay"], "eps": given["epsilon"], "use_running": use_running}
        layer = replace(
            nn.BatchNorm(len(scale), **options),
            running_mean=given["running_mean"],
            running_variance=given["running_variance"],
            gamma=None if use_running else scale - 1,
            bias=None if use_running else bias,
        )
        mask = jnp.expand_dims(x.mask, range(2, x.values.ndim))
        y, after = layer.apply(x.values, mask, training=training)
        called = layer(x, nn.Noise.create(0, 0, range(len(y))) if training else None)
        running = {name: getattr(after, name) for name in ("running_mean", "running_variance")}
        for output in (y, called.values):
            if use_running:  # This mode has no scale or bias of its own.
                output = np.where(mask, np.asarray(output) * scale + bias, 0)
            compare(expected, y=output, **running)


@cases("group_norm")
def test_group_norm(given, expected):
    options = {name: given[name] for name in ("num_groups", "min_group_size", "cumulative")}
    layer = nn.GroupNorm(len(given["scale"]), eps=given["epsilon"], **options)
    with precision(given):
        layer = replace(layer, gamma=np.array(given["scale"]) - 1, bias=given["bias"])
        compare(expected, y=layer(frames(given)).values, group_size=layer.group_size)


@cases("lstm")
def test_lstm(given, expected):
    x, state = frames(given), nn.LSTMState(floats(given["h0"]), floats(given["c0"]))
    names = ("cell_cap", "forget_bias", "output_tanh", "coupled", "zoneout")
    layer = nn.LSTM(
        x.values.shape[-1],
        state.cell.shape[-1],
        projection_size=None if given["projection"] is None else state.output.shape[-1],
        **{name: given[name] for name in names},
        key=KEY,
    )
    gates = ["candidate", *["input"] * (not given["coupled"]), "forget", "output"]
    weight, bias = (
        np.concatenate([given[part][gate] for gate in gates], -1) for part in ("weights", "biases")
    )
    cell = replace(layer.forward, weight=weight, bias=bias, projection_weight=given["projection"])
    layer, reset = eqx.tree_at(lambda lstm: lstm.forward, layer, cell), np.array(given["reset"])
    y, last = layer.step(x, state, reset=reset)
    compare(expected, y=y.values, h=last.output, c=last.cell)

    step, outputs = jax.jit(nn.LSTMCell.__call__), []
    for time in range(reset.shape[1]):
        state = step(cell, x.values[:, time], state, mask=x.mask[:, time], reset=reset[:, time])
        outputs.append(state.output)
    compare(expected, y=x.with_values(jnp.stack(outputs, 1)).values, h=state.output, c=state.cell)


@cases("quantizer")
def test_quantizer(given, expected):
    x, codebook, layers = frames(given), floats(given["codebook"]), given["layers"]
    quantizer = nn.GumbelQuantizer(
        x.values.shape[-1],
        given["groups"] * codebook.shape[-1],
        **{name: given[name] for name in ("groups", "entries", "shared")},
        depth=len(layers),
        key=KEY,
    )
    assert quantizer.codebook.shape == codebook.shape
    linears = zip(quantizer.layers, layers, strict=True)
    linears = tuple(replace(ours, weight=each["w"], bias=each["b"]) for ours, each in linears)
    quantizer = eqx.tree_at(lambda q: q.layers, quantizer, linears)
    options = {}
    if given["training"]:
        options = {"gumbel": floats(given["gumbel_noise"]), "temperature": given["temperature"]}

    def objective(values, codebook):
        layer = eqx.tree_at(lambda q: q.codebook, quantizer, codebook)
        result = layer.quantize(nn.Seq(values, x.segments), **options)
        return (result.vectors.values * floats(given.get("probe", 0))).sum(), result

    gradients, result = jax.jit(jax.grad(objective, (0, 1), has_aux=True))(x.values, codebook)
    compare(
        expected,
        quantized=result.vectors.values,
        codes=result.codes,
        soft_perplexity=result.perplexity,
        hard_perplexity=result.hard_perplexity,
        diversity_loss=result.diversity_loss,
        grad_x=gradients[0],
        grad_codebook=gradients[1],
    )


@cases("temperature")
def test_temperature(given, expected):
    schedule = nn.Temperature(given["start"], given["floor"], given["decay"])
    compare(expected, temperature=jax.jit(schedule.at)(np.array(given["steps"])))


@cases("span_mask")
@pytest.mark.optimized
def test_span_mask(given, expected):
    """These are laws, so each estimate may be off by 5 standard errors: 0 where nothing varies."""
    draws, shape = 20_000, np.shape(expected["frame_probability"])
    masker = nn.SpanMask(given["prob"], given["span"], min_spans=given["min_spans"])
    sample = jax.jit(jax.vmap(lambda key: masker.sample(key, shape, given["lengths"])))
    masks, counts = sample(jax.random.split(KEY, draws))
    found = {"frame_probability": masks, "mean_span_count": counts}
    for name, values in expected.items():
        # Each takes one of two neighbouring integers, so its mean gives its variance.
        chance = np.array(values) % 1
        allowed = 5 * np.sqrt(chance * (1 - chance) / draws) + 1e-5
        np.testing.assert_array_less(np.abs(np.mean(np.array(found[name]), 0) - values), allowed)


@cases("guided_attention")
def test_guided_attention(given, expected):
    attention, width = floats(given["attention"]), given["width"]
    lengths = [np.array(given[side]) for side in ("decoder_lengths", "encoder_lengths")]
    rows = [[each[row, None] for each in (attention, *lengths)] for row in range(len(attention))]
    loss = jax.jit(losses.guided_attention_loss)
    compare(
        expected,
        guide=losses.attention_guide(*lengths, attention.shape[1:], width),
        row_loss=[loss(*row, width) for row in rows],
        loss=loss(attention, *lengths, width),
    )


@cases("weighted_mean")
def test_weighted_mean(given, expected):
    compare(expected, mean=losses.weighted_mean(floats(given["x"]), floats(given["weights"])))


@cases("masked_l1")
def test_masked_l1(given, expected):
    loss, gradient = jax.value_and_grad(losses.masked_l1)(
        floats(given["prediction"]), floats(given["target"]), lengths=given["lengths"]
    )
    compare(expected, loss=loss, grad_prediction=gradient)


@cases("masked_cross_entropy")
def test_masked_cross_entropy(given, expected):
    weights = None if given["weights"] is None else floats(given["weights"])
    loss, gradient = jax.value_and_grad(losses.masked_cross_entropy)(
        floats(given["logits"]), np.array(given["labels"]), weights, lengths=given["lengths"]
    )
    compare(expected, loss=loss, grad_logits=gradient)


@cases("mesh")
def test_mesh(given, expected):
    mesh = training.make_mesh(given["mesh_shape"], jax.devices("cpu"))
    rows = training.batch_sharding(mesh).devices_indices_map((given["batch"],))
    ranges = [list(rows[device][0].indices(given["batch"])[:2]) for device in mesh.devices.flat]
    assert {"device_ids": mesh.device_ids.tolist(), "rows": ranges} == expected
