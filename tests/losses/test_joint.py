"""A transducer's loss by chunks of its joint, against the loss of the joint's whole output."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from sonant import nn
from sonant.losses import rnnt_loss, tdt_loss

KEY = jax.random.key(0)


def whole_loss(transducer, frames, labels):
    """With the prediction network stepped as it is in decoding."""
    rows, tokens = len(labels.values), len(transducer.embedding)
    everyone, states = jnp.ones(rows, bool), [transducer.init_state(rows)]
    for column in [jnp.full(rows, transducer.blank), *labels.cleaned().T]:
        states.append(transducer.predict(column, states[-1], mask=everyone))
    outputs = jnp.stack([each.output for each in states[1:]], axis=1)
    hidden = jax.nn.relu(frames.cleaned()[:, :, None] + outputs[:, None])
    logits = hidden @ transducer.joint.weight + transducer.joint.bias
    targets = frames.lengths, labels.values, labels.lengths
    if not transducer.durations:
        return rnnt_loss(logits, *targets, transducer.blank)
    both = logits[..., :tokens], logits[..., tokens:]
    return tdt_loss(*both, *targets, transducer.durations, transducer.blank)


@pytest.mark.parametrize("durations", [pytest.param((), marks=pytest.mark.slow), (0, 1, 3)])
def test_the_loss_and_every_gradient_are_those_of_the_whole_joint(
    randomized, monkeypatch, durations
):
    monkeypatch.setattr("sonant.losses.joint._MOST_NODES_AT_ONCE", 13)
    transducer = randomized(
        lambda: nn.Transducer(6, 8, num_layers=2, blank=5, durations=durations, key=KEY)
    )
    rng = np.random.default_rng(0)
    frames = nn.Seq.from_lengths(rng.normal(size=(3, 9, 8)).astype("f"), [9, 5, 2])
    labels = nn.Seq.from_lengths(rng.integers(0, 5, (3, 3)), [3, 0, 2])

    def with_gradient(loss):
        def total(transducer, values):
            x = nn.Seq(jnp.where(frames.mask[..., None], values, jnp.nan), frames.segments, False)
            return loss(transducer, x, labels) @ jnp.arange(1.0, 4)

        return jax.jit(jax.value_and_grad(total, (0, 1)))(transducer, frames.values)

    ours, expected = map(with_gradient, (nn.Transducer.loss, whole_loss))
    for found, wanted in zip(*map(jax.tree.leaves, (ours, expected)), strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-4, equal_nan=False)


@pytest.mark.optimized
def test_the_joint_of_30_seconds_and_8193_tokens_needs_under_a_tenth_of_its_output():
    transducer = jax.eval_shape(
        lambda: nn.Transducer(8_193, 640, num_layers=2, blank=8_192, durations=range(5), key=KEY)
    )
    frames = jax.eval_shape(nn.Seq.from_lengths, np.zeros((1, 375, 640), "f"))
    labels = jax.eval_shape(nn.Seq.from_lengths, np.zeros((1, 180), "i4"))
    gradient = jax.jit(
        jax.grad(lambda *each: nn.Transducer.loss(*each).sum(), (0, 1), allow_int=True)
    )
    memory = gradient.lower(transducer, frames, labels).compile().memory_analysis()
    assert 0 < memory.temp_size_in_bytes < 375 * 181 * 8_198 * 4 / 10
