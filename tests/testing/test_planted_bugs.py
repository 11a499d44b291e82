"""The contract can fail: each of these faults is caught, and named."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from sonant.losses import Ratio
from sonant.nn import BatchNorm, Noise, Seq
from sonant.testing import InvarianceError, check_invariance

UTTERANCES = [np.random.default_rng(n).normal(size=(n, 3)).astype(np.float32) for n in (5, 8)]


def masks_by_multiplication(x, noise):
    return Seq(x.values * x.mask[..., None], x.segments, x.packed)


def leaks_across_segments(x, noise):
    return x.with_values(jnp.cumsum(x.cleaned(), axis=1))


def averages_over_padding(x, noise):
    return x.with_values(x.cleaned() - x.cleaned().mean(axis=1, keepdims=True))


def keys_noise_by_shape(x, noise):
    if noise is None:
        return x.with_values(x.values)
    return x.with_values(
        x.cleaned() + jax.random.normal(jax.random.key(noise.keys[0, 0]), x.values.shape)
    )


def leaves_padding_dirty(x, noise):
    return Seq(x.cleaned() + 1, x.segments, x.packed)


class CleansOnlyItsOutput(eqx.Module):
    scale: jax.Array

    def __call__(self, x, noise):
        return x.with_values(x.values * self.scale)


class RunningSum(eqx.Module):
    """Correct offline. As a stream, it keeps what `carry` gives it."""

    carry: object = eqx.field(static=True)

    def __call__(self, x, noise):
        same = x.segments[:, :, None] == x.segments[:, None]
        return x.with_values(jnp.tril(same) @ x.cleaned())

    def init_state(self, batch_size):
        return jnp.zeros((batch_size, 1, 3))

    def step(self, x, state, noise):
        y = x.with_values(state + self(x, noise).values)
        return y, self.carry(x, y, state)


class PoolsOnlyItsOwnDevice(eqx.Module):
    norm: BatchNorm

    def __call__(self, x, noise):
        return self.norm(x, noise and Noise(noise.keys, noise.step))


def pools_padding_into_the_batch(x, noise):
    centre = x.cleaned().mean((0, 1), keepdims=True) if noise else 0
    return x.with_values(x.cleaned() - centre)


def counts_padding_in_a_loss(x, noise):
    return Ratio((x.cleaned() ** 2).sum(), x.values.size)


def divides_by_an_empty_length(x, noise):
    return Ratio((x.cleaned().sum((1, 2)) / x.lengths).sum(), x.starts.sum())


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (masks_by_multiplication, "padding with NaN, with noise off: the output on padding"),
        (leaks_across_segments, r"packing, with noise off: the output of utterance 1 \(row 1\)"),
        (averages_over_padding, "padding with zeros, with noise off: the output of utterance 0"),
        (keys_noise_by_shape, "padding with zeros, with noise on: the output"),
        (leaves_padding_dirty, "the output on padding is 1 at index"),
        (CleansOnlyItsOutput(jnp.array(2.0)), "NaN.*the gradient of the weight scale is nan"),
        pytest.param(
            RunningSum(lambda x, y, state: state),
            r"streaming, .* output of utterance 0 \(row 0\)",
            marks=pytest.mark.slow,
        ),
        (RunningSum(lambda x, y, state: y.values[:, -1:]), "streaming, with noise off"),
        (PoolsOnlyItsOwnDevice(BatchNorm(3)), "sharding over 2 devices, with noise on"),
        (counts_padding_in_a_loss, "padding with zeros, with noise off: the loss's weight is 66"),
        (divides_by_an_empty_length, "a batch of empty rows, .*: the loss's total is nan"),
    ],
)
def test_a_planted_bug_is_caught(layer, message):
    with pytest.raises(InvarianceError, match=message):
        check_invariance(layer, UTTERANCES)


def test_a_right_stream_passes():
    carry = lambda x, y, state: state + x.cleaned().sum(1, keepdims=True)  # noqa: E731
    check_invariance(RunningSum(carry), UTTERANCES, devices=[1])


def test_a_layer_that_pools_its_batch_must_still_ignore_padding():
    with pytest.raises(InvarianceError, match="padding with zeros, with noise on"):
        check_invariance(pools_padding_into_the_batch, UTTERANCES, pools_batch=True, devices=[1])


@pytest.mark.slow
def test_devices_that_the_process_lacks_are_simulated():
    count = 2 * jax.local_device_count()
    check_invariance(BatchNorm(3), UTTERANCES, devices=[count])
    with pytest.raises(InvarianceError, match=f"sharding over {count} devices"):
        check_invariance(PoolsOnlyItsOwnDevice(BatchNorm(3)), UTTERANCES, devices=[count])


def test_what_is_not_a_layer_is_refused():
    with pytest.raises(ValueError, match=r"what the layer returns.*Seq or Ratio"):
        check_invariance(lambda x, noise: x.values, UTTERANCES)


def test_one_utterance_is_not_enough():
    with pytest.raises(ValueError, match="utterances"):
        check_invariance(leaks_across_segments, UTTERANCES[:1])


def test_holes_are_checked_on_request():
    def delays(x, noise):
        return x.with_values(jnp.where(x.positions[..., None] > 0, jnp.roll(x.cleaned(), 1, 1), 0))

    with pytest.raises(InvarianceError, match="holes in the mask"):
        check_invariance(delays, UTTERANCES, holes=True)


def test_nan_of_the_layers_own_is_not_blamed_on_padding():
    with pytest.raises(InvarianceError, match=r"NaN before any padding.*output of utterance 0"):
        check_invariance(lambda x, noise: x.map(jnp.log), UTTERANCES)
