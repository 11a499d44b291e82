"""Bad input raises an error that names it or, once traced, spoils its own row and no other."""

import jax
import numpy as np
import pytest

from sonant.losses import ctc_feasible, ctc_lattice, ctc_loss

NAMES = ("logits", "lengths", "labels", "label_lengths")

# Each is in row 1: the argument, the index, the value, and what the message says.
BAD_VALUES = [
    ("lengths", 1, -1, r"^lengths\[1\] is -1"),
    ("lengths", 1, 10, r"^lengths\[1\] is 10"),
    ("label_lengths", 1, -1, r"^label_lengths\[1\] is -1"),
    ("label_lengths", 1, 5, r"^label_lengths\[1\] is 5"),
    ("labels", (1, 1), 0, r"^labels\[1, 1\] is 0, which is the blank"),
    ("labels", (1, 1), 5, r"^labels\[1, 1\] is 5"),
    ("labels", (1, 0), -1, r"^labels\[1, 0\] is -1"),
]
BAD_LOGITS = [
    ("logits", (1, 5, 4), np.nan),
    ("logits", (1, 0, 0), np.inf),
    ("logits", (1, 2), -np.inf),
]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("logits", np.zeros((4, 9))),
        ("logits", np.zeros((4, 9, 0))),
        ("logits", np.zeros((4, 9, 5), int)),
        ("lengths", [9, 9]),
        ("lengths", [9.0] * 4),
        ("labels", [1, 2, 3, 4]),
        ("labels", [[1], [1, 2], [1], [1]]),
        ("labels", np.ones((3, 4), int)),
        ("labels", np.ones((4, 4))),
        ("label_lengths", 2),
        ("blank", 5),
        ("blank", -6),
        ("blank", 0.0),
        ("backend", "cuda"),
    ],
)
def test_bad_shapes_and_options_are_named(batch, name, value):
    with pytest.raises(ValueError, match=f"^{name} "):
        ctc_loss(**dict(zip(NAMES, batch, strict=True)) | {name: value})


@pytest.mark.parametrize(("name", "index", "value", "message"), BAD_VALUES)
@pytest.mark.parametrize("function", [ctc_loss, ctc_lattice])
def test_concrete_bad_values_raise(batch, function, name, index, value, message):
    batch[NAMES.index(name)][index] = value
    with pytest.raises(ValueError, match=message):
        function(*batch)
    with pytest.raises(ValueError, match=message):
        jax.jit(lambda logits: function(logits, *batch[1:]))(batch[0])


@pytest.mark.parametrize(("name", "index", "value"), [bad[:3] for bad in BAD_VALUES] + BAD_LOGITS)
def test_traced_bad_values_spoil_one_row(ctc, batch, name, index, value):
    expected_loss, expected_gradient = ctc(*batch, zero_infeasible=True)
    batch[NAMES.index(name)][index] = value
    loss, gradient = ctc(*batch, zero_infeasible=True)

    expected_loss, expected_gradient = expected_loss.copy(), expected_gradient.copy()
    expected_loss[1] = np.nan
    expected_gradient[1] = np.where(np.arange(9) < batch[1][1], np.nan, 0)[:, None]
    np.testing.assert_array_equal(loss, expected_loss)
    np.testing.assert_array_equal(gradient, expected_gradient)


def test_a_64_bit_label_does_not_wrap_round_to_a_good_one(ctc, batch):
    batch[2][1, 0] += 2**32
    with jax.enable_x64():
        loss, _ = ctc(*batch)
    assert np.isnan(loss).tolist() == [False, True, False, False]


def test_feasibility_checks_its_lengths():
    labels = np.ones((3, 1), int)
    with pytest.raises(ValueError, match=r"^label_lengths\[1\] is 2"):
        ctc_feasible([5, 5, 5], labels, [1, 2, -1])
    with pytest.raises(ValueError, match=r"^lengths must be given"):
        ctc_feasible(None, labels, None)
    assert jax.jit(ctc_feasible)([5, 5, 5], labels, [1, 2, -1]).tolist() == [True, False, False]
