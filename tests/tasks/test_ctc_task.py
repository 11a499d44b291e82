"""The CTC task through the loop, on random features."""

from pathlib import Path

import jax
import numpy as np
import pytest

from sonant.models import Conformer, ConformerConfig
from sonant.nn import Noise, hash_ids
from sonant.records import Utterance
from sonant.tasks.ctc import CtcTask
from sonant.tasks.examples import Example, Take
from sonant.tasks.feature_cache import FeatureCache
from sonant.text import Normalizer, Vocabulary
from sonant.training import OptimizerConfig, fit

TEXTS = ["ab", "ba a", "b", "", "aab", "a b", "bb"]
SHAPE = dict(  # noqa: C408
    num_mels=8, subsampling_channels=2, size=8, num_layers=1, num_heads=2, hidden_size=8,
    kernel_size=3, band_width=2, time_share=0.2,
)  # fmt: skip


@pytest.fixture
def make_task(tmp_path):
    cache = FeatureCache(tmp_path)

    def make(texts):
        examples = []
        for number, text in enumerate(texts):
            features = np.random.default_rng(number).normal(size=(40 - 2 * number, 8))
            take = Take(cache.append(features), len(features), -(-len(features) // 4))
            utterance = Utterance(f"clip-{number}", Path(), text)
            examples.append(Example(utterance, len(features) / 100, (take,)))
        spoken = [example for example in examples if example.utterance.text]
        vocabulary = Vocabulary.from_texts(TEXTS)
        options = {"batch_seconds": 3.2, "num_shapes": 1, "seed": 0}
        return CtcTask(examples, spoken, cache, Normalizer(), vocabulary, **options)

    yield make
    cache.close()


def test_an_impossible_row_is_counted_and_adds_no_gradient(make_task, randomized):
    model = randomized(lambda: Conformer(ConformerConfig(**SHAPE), 4, key=jax.random.key(0)))

    def gradient_and_terms(task):
        batch = next(task.batches())
        ids = np.resize(hash_ids(batch.ids), 8)

        def total(model):
            terms = task.loss(model, batch.arrays, Noise.create(0, 1, ids))
            return terms["loss"].total, terms

        return jax.jit(jax.grad(total, has_aux=True))(model)

    spoiled = make_task([*TEXTS, "aaaaa"])
    assert spoiled.too_short() == {"clip-7": 1}
    (gradient, terms), (expected, clean) = map(gradient_and_terms, (spoiled, make_task(TEXTS)))
    assert (terms["too_short"], clean["too_short"]) == (1, 0)
    np.testing.assert_allclose(terms["loss"], clean["loss"], rtol=1e-5)
    jax.tree.map(lambda *pair: np.testing.assert_allclose(*pair, atol=1e-4), gradient, expected)


@pytest.mark.parametrize("norm", ["layer", "batch"])
def test_the_number_of_devices_changes_no_loss_and_no_score(make_task, norm):
    config = ConformerConfig(**SHAPE, conv_norm=norm)
    model = jax.jit(lambda: Conformer(config, 4, key=jax.random.key(0)))()
    task = make_task(TEXTS)
    one, four = (
        list(fit(model, task, OptimizerConfig(), steps=4, devices=jax.devices("cpu")[:count]))
        for count in (1, 4)
    )
    losses = [[step.metrics["loss"] for step in steps] for steps in (one, four)]
    np.testing.assert_allclose(*losses, rtol=1e-4)
    assert one[-1].validation == four[-1].validation
