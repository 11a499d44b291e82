import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from sonant.losses import packed_ctc_loss
from sonant.nn import Seq

FRAMES = np.array([[1, 1, 1, 1, 0, 2, 2, 2, 3, 3], [0, 2, 2, 2, 2, 2, 0, 0, 0, 0], [0] * 10])
LABELS = Seq(
    np.array([[1, 1, 3, 2, 2], [-7, 3, 1, 99, 0], [0] * 5]),
    np.array([[1, 1, 2, 3, 3], [0, 2, 2, 0, 0], [0] * 5]),
)


def logits(seed=0, dtype="float32"):
    values = np.random.default_rng(seed).normal(0, 2, (*FRAMES.shape, 4))
    return Seq(jnp.asarray(np.where(FRAMES[..., None], values, np.nan), dtype), FRAMES)


@pytest.mark.parametrize("dtype", ["float32", pytest.param("bfloat16", marks=pytest.mark.slow)])
def test_each_utterance_matches_pytorch(backend, dtype):
    @jax.jit
    def run(x, labels):
        loss = functools.partial(packed_ctc_loss, num_segments=3, max_frames=5, backend=backend)
        losses, backward = jax.vjp(lambda values: loss(x.with_values(values), labels), x.values)
        return losses, backward(jnp.ones_like(losses))[0]

    for seed in range(3):
        x, expected = logits(seed, dtype), np.array([[0, 0, np.inf], [0, 0, 0], [0, 0, 0]])
        values = torch.tensor(np.float64(x.cleaned()), requires_grad=True)
        for row, segment in [(0, 1), (0, 2), (1, 2)]:
            scores = values[row, FRAMES[row] == segment].log_softmax(-1)
            target = torch.tensor(LABELS.values[row, LABELS.segments[row] == segment])
            loss = torch.nn.functional.ctc_loss(
                scores, target, [len(scores)], [len(target)], reduction="sum"
            )
            loss.backward()
            expected[row, segment - 1] = loss.item()
        losses, gradient = run(x, LABELS)
        np.testing.assert_allclose(losses, expected, rtol=1e-5)
        np.testing.assert_allclose(
            np.float64(gradient), values.grad, atol=1e-5 if dtype == "float32" else 4e-3
        )


def test_bounds_are_found_from_concrete_rows_and_enforced_on_traced_ones():
    found = packed_ctc_loss(logits(), LABELS)
    assert found.shape == (3, 3)
    for bounds, spoiled in [({"num_segments": 2}, 0), ({"num_segments": 3, "max_frames": 4}, 1)]:
        losses = jax.jit(functools.partial(packed_ctc_loss, **bounds))(logits(), LABELS)
        assert np.isnan(losses).all(1).tolist() == [row == spoiled for row in range(3)]
        np.testing.assert_allclose(losses[1 - spoiled, :2], found[1 - spoiled, :2], rtol=1e-6)
        with pytest.raises(ValueError, match="must be at least"):
            packed_ctc_loss(logits(), LABELS, **bounds)
    with pytest.raises(ValueError, match="num_segments"):
        jax.jit(packed_ctc_loss)(logits(), LABELS)
