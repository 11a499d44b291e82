import jax
import numpy as np
import pytest

from sonant import losses, nn
from sonant.testing import InvarianceError, check_invariance

RNG = np.random.default_rng(0)
PAIRS = [tuple(RNG.normal(size=(n, 4)).astype("f") for n in sizes) for sizes in ((3, 7), (5, 2))]
ATTENTION = nn.CrossAttention(4, 2, key=jax.random.key(0))
QUICK = {"devices": [2], "training": False}


def test_a_loss_of_two_inputs_and_two_terms_keeps_the_contract():
    def loss(attention, x, memory, noise):
        y, weights = attention.attend(x, attention.project(memory))
        guide = losses.guided_attention_loss.ratio(weights, x, memory, 0.2)
        return 0.5 * losses.masked_l1.ratio(y, x) + guide

    check_invariance(jax.tree_util.Partial(loss, ATTENTION), PAIRS, **QUICK)


def test_a_leak_from_the_padding_of_the_second_input_is_found():
    def leaks(x, memory, noise):
        return x.with_values(x.cleaned() + memory.values.sum(axis=1, keepdims=True))

    with pytest.raises(
        InvarianceError, match=r"padding with zeros.*gradient of input 2 on padding"
    ):
        check_invariance(leaks, PAIRS, **QUICK)
    with pytest.raises(ValueError, match="the same number of inputs"):
        check_invariance(leaks, [PAIRS[0], PAIRS[1][0]])
