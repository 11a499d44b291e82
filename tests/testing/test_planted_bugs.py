"""The contract can fail: each of these faults is caught, and named."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from sonant.nn import Seq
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


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (masks_by_multiplication, "padding with NaN, with noise off: the output on padding"),
        (leaks_across_segments, r"packing, with noise off: the output of utterance 1 \(row 0\)"),
        (averages_over_padding, "padding with zeros, with noise off: the output of utterance 0"),
        (keys_noise_by_shape, "padding with zeros, with noise on: the output"),
        (leaves_padding_dirty, "the output on padding is 1 at index"),
        (CleansOnlyItsOutput(jnp.array(2.0)), "NaN.*the gradient of the weight scale is nan"),
    ],
)
def test_a_planted_bug_is_caught(layer, message):
    with pytest.raises(InvarianceError, match=message):
        check_invariance(layer, UTTERANCES)


def test_one_utterance_is_not_enough():
    with pytest.raises(ValueError, match="utterances"):
        check_invariance(leaks_across_segments, UTTERANCES[:1])
