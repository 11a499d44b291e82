"""The native matmul in each precision and on each instruction set, against NumPy in float64."""

import jax
import numpy as np
import pytest
import scipy.special

from sonant.kernels.matmul import FrozenWeights, PackedWeights

# The root mean square of the error, as a share of that of the result.
ERRORS = {"float32": 1e-6, "bfloat16": 4e-3, "int8": 2.5e-2}


@pytest.fixture(params=list(ERRORS))
def precision(request):
    return request.param


def multiply(packed, values, instruction_set, valid=None, **options):
    valid = np.ones(values.shape[:2], np.int32) if valid is None else valid
    return np.asarray(packed.matmul(values, valid, instruction_set=instruction_set, **options))


def rms(values):
    return np.sqrt(np.square(values).sum() / max(1, values.size))


def exact_gelu(x):
    return x * scipy.special.ndtr(x)


@pytest.mark.parametrize(
    ("window", "stride", "in_size", "out_size", "groups", "time"),
    [
        (1, 1, 1, 1, 1, 1),
        (1, 1, 2100, 200, 1, 500),  # Several blocks of depth, of rows and of columns.
        (3, 2, 20, 33, 1, 40),
        (5, 1, 12, 96, 2, 17),
        (2, 3, 8, 8, 4, 1),  # No window fits.
    ],
)
def test_matmul_with_gain_bias_and_gelu(
    instruction_set, precision, window, stride, in_size, out_size, groups, time
):
    rng = np.random.default_rng(time)
    stack = rng.normal(size=(3, window, in_size // groups, out_size)).astype(np.float32)
    values = rng.normal(size=(2, time, in_size)).astype(np.float32)
    gain, bias = rng.normal(size=(2, 2, out_size)).astype(np.float32)
    starts = np.arange(0, time - window + 1, stride)
    valid = (rng.random((2, len(starts))) < 0.8).astype(np.int32)
    windows = values[:, starts[:, None] + np.arange(window)].astype(np.float64)
    parts = zip(np.split(windows, groups, -1), np.split(stack[2], groups, -1), strict=True)
    products = np.concatenate([np.tensordot(*part, 2) for part in parts], -1) * gain[:, None]

    packed = PackedWeights.pack(stack, rank=3, groups=groups, precision=precision).at(np.int32(2))
    options = {"stride": stride, "gain": gain, "bias": bias, "activation": "gelu"}
    result = multiply(packed, values, instruction_set, valid, **options)
    expected = exact_gelu(products + bias[:, None]) * valid[..., None]
    assert rms(result - expected) <= ERRORS[precision] * rms(products)
    assert not result[valid == 0].any()


@pytest.mark.parametrize(
    ("activation", "exact", "error"),
    [
        ("gelu", exact_gelu, 2e-7),
        ("silu", lambda x: x * scipy.special.expit(x), 3e-7),
        ("relu", lambda x: x.clip(0), 0),
    ],
)
def test_an_activation_is_exact(instruction_set, activation, exact, error):
    x = np.concatenate([np.linspace(-9, 9, 20_001), [-1e30, -1e4, -1e-20, 1e-20, 1e4, 1e30]])
    x = np.append(x, np.nan).astype(np.float32)
    result = multiply(
        PackedWeights.pack(np.ones((1, 1)), rank=2),
        x[None, :, None],
        instruction_set,
        activation=activation,
    )
    np.testing.assert_allclose(result.ravel(), exact(x.astype(float)), rtol=error, atol=1e-7)


def test_a_frame_gets_the_same_bits_beside_any_others(instruction_set, precision):
    rng = np.random.default_rng(0)
    packed = PackedWeights.pack(rng.normal(size=(600, 70)), rank=2, precision=precision)
    values = rng.normal(size=(1, 300, 600)).astype(np.float32)
    values[0, 270] *= 1e6
    values[0, 278, 5], values[0, 279, 599], values[0, 280] = np.nan, np.inf, 0
    whole, part = (multiply(packed, x, instruction_set) for x in (values, values[:, 271:278]))
    np.testing.assert_array_equal(whole[:, 271:278], part)
    assert not np.isfinite(whole[0, 278:280]).any()
    assert not whole[0, 280].any()


def test_inputs_too_many_to_quantise_at_once_get_the_same_bits(instruction_set, precision):
    rng = np.random.default_rng(0)
    packed = PackedWeights.pack(rng.normal(size=(128, 48, 48)), rank=3, precision=precision)
    values = rng.normal(size=(1, 1127, 48)).astype(np.float32)
    whole = multiply(packed, values, instruction_set, np.ones((1, 1000), np.int32))
    part = multiply(packed, values[:, 960:], instruction_set, np.ones((1, 40), np.int32))
    np.testing.assert_array_equal(whole[:, 960:], part)


def test_int8_does_not_saturate(instruction_set):
    """One value in each Hadamard transform of 16 puts all of them on the highest level."""
    pattern = np.zeros((12, 256), np.float32)
    pattern[:, :16] = 1
    weight = pattern.reshape(-1, 1) * [1, -1]
    packed = PackedWeights.pack(weight, rank=2, precision="int8")
    assert (np.abs(np.asarray(packed.matrices)[..., :2, :]) == 127).all()
    result = multiply(packed, pattern.reshape(1, 1, -1), instruction_set)
    np.testing.assert_allclose(result.ravel(), [192, -192], rtol=1e-5)


def test_int8_withstands_a_large_input_with_small_weights(instruction_set):
    rng = np.random.default_rng(0)
    weight, values = rng.normal(size=(768, 64)), rng.normal(size=(1, 50, 768)).astype(np.float32)
    weight[7] /= 100
    values[..., 7] *= 100
    result = multiply(PackedWeights.pack(weight, rank=2, precision="int8"), values, instruction_set)
    assert rms(result - values @ weight) < ERRORS["int8"] * rms(result)


def test_a_weight_that_is_traced_or_transposed_is_packed_the_same(built):
    weight = np.random.default_rng(0).normal(size=(2, 3, 5, 40)).astype(np.float32)
    expected = PackedWeights.pack(weight, rank=3, groups=2).matrices
    np.testing.assert_array_equal(
        jax.jit(lambda w: PackedWeights.pack(w, rank=3, groups=2).matrices)(weight), expected
    )
    matrix = weight.reshape(30, 40)
    ways = [
        PackedWeights.pack(each, rank=2, precision="int8")
        for each in (matrix, np.asfortranarray(matrix))
    ]
    jax.tree.map(np.testing.assert_allclose, *ways)


def test_a_layer_beyond_the_stack_is_refused(built):
    packed = PackedWeights.pack(np.ones((2, 4, 4)), rank=2).at(np.int32(2))
    with pytest.raises(jax.errors.JaxRuntimeError, match="disagree"):
        multiply(packed, np.ones((1, 3, 4), np.float32), "")


@pytest.mark.parametrize(
    ("precision", "error"), [("float32", 0), ("bfloat16", 0.02), ("int8", 0.05)]
)
def test_columns_are_read_back_from_packed_weights(built, precision, error):
    weight = np.random.default_rng(0).normal(size=(300, 37)).astype(np.float32)
    packed = PackedWeights.pack(weight, rank=2, precision=precision)
    found = np.asarray(packed.columns(np.array([[36, 0, 17], [37, -1, 5]])))
    np.testing.assert_allclose(found[0], weight.T[[36, 0, 17]], atol=error)
    assert np.isnan(found[1, :2]).all()


def test_a_gradient_passes_through_frozen_weights(built, precision):
    rng = np.random.default_rng(0)
    shapes = (70, 150), (150, 90), (90,), (70, 90)
    frames, weight, bias, cotangent = (rng.normal(size=x).astype(np.float32) for x in shapes)
    cotangent *= np.logspace(-12, 0, 70, dtype=np.float32)[:, None]  # Each frame has its own scale.
    valid, frozen = rng.random(70) < 0.8, FrozenWeights.pack(weight, precision)
    expected = frames @ weight + bias, cotangent.astype(np.float64) @ weight.T
    frames[~valid], cotangent[~valid] = np.nan, np.nan
    output, backward = jax.vjp(lambda x: frozen.matmul(x, valid.astype(np.int32), bias), frames)
    for ours, theirs in zip(map(np.asarray, (output, *backward(cotangent))), expected, strict=True):
        sizes = np.linalg.norm(theirs, axis=1, keepdims=True)
        assert rms(((ours - theirs) / sizes)[valid]) <= ERRORS[precision] * rms(theirs / sizes)
        assert not ours[~valid].any()


def test_the_gradient_through_int8_weights_keeps_its_small_channels():
    """Those channels may meet activations that are a thousand times as large as the others."""
    cotangent = np.random.default_rng(0).normal(size=(8, 64)).astype(np.float32)
    cotangent[:, 5] *= 1e-3
    frozen, valid = FrozenWeights.pack(np.eye(64, dtype=np.float32), "int8"), np.ones(8, np.int32)
    _, backward = jax.vjp(lambda x: frozen.matmul(x, valid, None), np.zeros_like(cotangent))
    np.testing.assert_allclose(backward(cotangent)[0], cotangent, rtol=1e-2)
