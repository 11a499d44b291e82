"""Label smoothing, guided attention over heads, and arguments of the wrong type."""

import numpy as np
import pytest
import torch

from sonant import losses, nn

RNG = np.random.default_rng(0)
LOGITS, LABELS = RNG.normal(size=(2, 4, 5)).astype("f"), RNG.integers(1, 5, size=(2, 4))
LENGTHS = np.array([4, 2])


def test_label_smoothing_is_that_of_pytorch():
    valid = np.arange(4) < LENGTHS[:, None]
    scores, labels = torch.tensor(LOGITS[valid]), torch.tensor(LABELS[valid])
    theirs = torch.nn.functional.cross_entropy(scores, labels, label_smoothing=0.2)
    padded = np.where(valid[..., None], LOGITS, np.nan)
    ours = losses.masked_cross_entropy(padded, LABELS, lengths=LENGTHS, label_smoothing=0.2)
    assert ours == pytest.approx(theirs.item(), rel=1e-6)


def test_guided_attention_is_the_mean_over_heads():
    heads = RNG.random((2, 3, 4, 6)).astype("f")
    heads[1, :, 2:] = np.nan
    each = [losses.guided_attention_loss(heads[:, n], LENGTHS, [5, 6], 0.2) for n in range(3)]
    assert losses.guided_attention_loss(heads, LENGTHS, [5, 6], 0.2) == pytest.approx(np.mean(each))


JOINT = np.zeros((2, 4, 5, 5), "f")
TARGETS = {"lengths": LENGTHS, "labels": LABELS, "label_lengths": [1, 1]}
CALLS = {
    "ctc_loss": {"logits": LOGITS, **TARGETS},
    "rnnt_loss": {"logits": JOINT, **TARGETS},
    "tdt_loss": {"logits": JOINT, "duration_logits": JOINT, **TARGETS},
    "weighted_mean": {"x": LOGITS, "weights": 1.0, "lengths": LENGTHS},
    "masked_l1": {"prediction": LOGITS, "target": LOGITS, "mask": 1.0, "lengths": LENGTHS},
    "masked_cross_entropy": {"logits": LOGITS, "labels": LABELS, "mask": 1, "label_smoothing": 0},
    "guided_attention_loss": {
        "attention": LOGITS,
        "decoder_lengths": LENGTHS,
        "encoder_lengths": LENGTHS,
        "width": 0.2,
    },
}


@pytest.mark.parametrize("wrong", ["text", {"a": 1}, ["a", "b"], losses.Ratio(1, 2)], ids=str)
@pytest.mark.parametrize("loss", CALLS)
def test_an_argument_of_the_wrong_type_is_named(loss, wrong):
    for name in CALLS[loss].keys() - {"label_smoothing" * isinstance(wrong, tuple)}:
        with pytest.raises(ValueError, match=rf"^{name} "):
            getattr(losses, loss)(**CALLS[loss] | {name: wrong})


def test_a_seq_in_the_place_of_an_array_is_explained():
    with pytest.raises(ValueError, match="logits must be an array, not a Seq"):
        losses.ctc_loss(nn.Seq.from_lengths(LOGITS), **TARGETS)
