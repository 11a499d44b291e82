"""The objective of wav2vec 2.0, against Transformers' and against its definition."""

import jax
import msgspec
import numpy as np
import pytest
import torch

from sonant.core.compiler import with_full_precision
from sonant.models.family import without_head
from sonant.models.wav2vec2.hub import Wav2Vec2Hub
from sonant.models.wav2vec2.pretraining import Pretraining
from sonant.nn import Noise, Seq
from sonant.runs.recipe import load_pretraining_recipe
from sonant.store import load_pretrained
from sonant.tasks.pretraining import Objective
from sonant.weights.tensors import weight_name

PAPER = load_pretraining_recipe("pretrain-base", {}).objective
THEIR_CONVENTIONS = {"feature_penalty": 0, "front_end_gradient": 1, "quantizer_dropout": 0}
NOISE = Noise.create(0, 0, np.arange(2))
LARGE = {"feat_extract_norm": "layer", "do_stable_layer_norm": True, "conv_bias": True}


def objective_with(**changes):
    return Objective(msgspec.structs.replace(PAPER, mask_span=3, negatives=9, **changes))


def load(folder):
    loaded = load_pretrained(folder)
    return Pretraining(without_head(loaded.network), loaded.pretraining_head)


def waves(lengths):
    rows = np.random.default_rng(0).normal(size=(len(lengths), max(lengths))).astype(np.float32)
    for row, length in zip(rows, lengths, strict=True):
        row[:length] = (row[:length] - row[:length].mean()) / row[:length].std()
    return Seq.from_lengths(rows, np.array(lengths))


def loss_and_gradient(objective, model, x, only_masked=False):
    def mean(model):
        features = objective.features(model, x)
        draws = objective.draw(model, features, NOISE)
        draws = draws._replace(counted=draws.masked) if only_masked else draws
        terms = objective.terms(model, features, draws, NOISE, None)
        return terms["loss"].mean(), (draws, terms, features)

    return jax.jit(with_full_precision(jax.value_and_grad(mean, has_aux=True)))(model)


# Transformers lets padding into BASE's group norm, so only the other variant is padded.
@pytest.mark.parametrize(
    ("options", "lengths"),
    [({}, [9_000] * 2), pytest.param(LARGE, [9_000, 5_200], marks=pytest.mark.slow)],
)
def test_loss_and_gradients_are_those_of_transformers(
    save_pretraining_wav2vec2, monkeypatch, options, lengths
):
    folder, theirs = save_pretraining_wav2vec2(**options)
    objective, x = objective_with(**THEIR_CONVENTIONS), waves(lengths)
    (loss, (draws, *_)), gradient = loss_and_gradient(objective, load(folder), x, only_masked=True)
    masked, negatives, gumbel = (torch.tensor(np.asarray(each)) for each in draws[:3])

    def gumbel_softmax(logits, tau, hard):
        soft = ((logits + gumbel.reshape(logits.shape)) / tau).softmax(-1)
        return torch.eye(soft.shape[-1])[soft.argmax(-1)] + (soft - soft.detach())

    monkeypatch.setattr(torch.nn.functional, "gumbel_softmax", gumbel_softmax)
    expected = theirs.train()(
        torch.tensor(np.asarray(x.cleaned())),
        attention_mask=torch.tensor(np.asarray(x.segments)),
        mask_time_indices=masked,
        sampled_negative_indices=negatives.clip(0)
        + masked.shape[1] * torch.arange(2)[:, None, None],
    ).loss
    (expected / masked.sum()).backward()
    np.testing.assert_allclose(loss, expected.item() / masked.sum().item(), atol=1e-4)
    ours = {}
    for part in (gradient.network, gradient.pretext):
        for path, leaf in jax.tree.leaves_with_path(part):
            name = weight_name(path)  # A group norm's scale is stored less 1.
            ours |= Wav2Vec2Hub().their_tensors(name, np.asarray(leaf) - name.endswith(".gamma"))
    assert ours.keys() == dict(theirs.named_parameters()).keys()
    for name, weight in theirs.named_parameters():
        np.testing.assert_allclose(ours[name], weight.grad, atol=1e-4, err_msg=name)
    assert np.median([abs(each).max() for each in ours.values()]) > 1e-2


def test_the_penalty_is_the_mean_square_and_the_front_end_gets_a_tenth(save_pretraining_wav2vec2):
    model, x = load(save_pretraining_wav2vec2(num_hidden_layers=1)[0]), waves([5_000, 3_000])
    (loss, (_, terms, features)), scaled = loss_and_gradient(objective_with(), model, x)
    _, whole = loss_and_gradient(objective_with(front_end_gradient=1), model, x)
    penalty = np.mean(np.asarray(features.values)[features.mask] ** 2)
    expected = (
        terms["contrastive_loss"].mean() + 0.1 * terms["diversity_loss"].mean() + 10 * penalty
    )
    np.testing.assert_allclose(loss, expected, rtol=1e-5)
    for (path, got), full in zip(
        jax.tree.leaves_with_path(scaled), jax.tree.leaves(whole), strict=True
    ):
        share = 0.1 if "front_end" in weight_name(path) else 1
        np.testing.assert_allclose(got, share * np.asarray(full), rtol=1e-3, atol=1e-5)
