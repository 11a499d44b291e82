"""The CTC task through the loop, on short recordings of noise."""

import jax
import numpy as np
import pytest
import soundfile

from sonant.models import Conformer, ConformerConfig
from sonant.models.family import family_of
from sonant.nn import Noise, hash_ids
from sonant.records import Utterance
from sonant.tasks.batches import Batches
from sonant.tasks.ctc import CtcTask
from sonant.tasks.dataset import Dataset
from sonant.tasks.feature_cache import FeatureCache
from sonant.text import Vocabulary
from sonant.training import OptimizerConfig, fit, make_mesh

TEXTS = ["ab", "ba a", "b", "a", "aab", "a b", "bb"]
SHAPE = dict(  # noqa: C408
    num_mels=8, subsampling_channels=2, size=8, num_layers=1, num_heads=2, hidden_size=8,
    kernel_size=3, band_width=2, time_share=0.2,
)  # fmt: skip


@pytest.fixture
def make_task(tmp_path, randomized):
    def make(texts, norm="layer", pack=False, stated=None):
        config = ConformerConfig(**SHAPE, conv_norm=norm)
        model = randomized(lambda: Conformer(config, 4, key=jax.random.key(0)))
        model = jax.tree.map_with_path(lambda p, x: abs(x) if "variance" in str(p) else x, model)
        lengths = np.array([9_600, 6_080, 1_600, 1_000, 5_120, 4_800, 4_480, 4_160])[: len(texts)]
        utterances, noted = [], {}
        for n, (text, length) in enumerate(zip(texts, lengths, strict=True)):
            path = tmp_path / f"{n}.wav"
            soundfile.write(path, np.random.default_rng(n).normal(0, 0.1, length), 16_000)
            utterances.append(Utterance(f"clip-{n}", path, text))
        dataset = Dataset(
            utterances,
            lengths if stated is None else stated(lengths),
            sample_rate=16_000,
            leave_out=noted.__setitem__,
            front_end=family_of(config).fixed_front_end(model),
            cache=FeatureCache(tmp_path / "cache"),
        )
        window = dataset.window_of(model)
        task = CtcTask(
            Batches(dataset, seconds=5, pack_for=window if pack else None),
            dataset,
            window=window,
            text_of=lambda each: each.text,
            normalize=lambda each, text: text,
            vocabulary=Vocabulary.from_texts(TEXTS),
            note_too_short=noted.setdefault,
        )
        return model, task, noted

    return make


def test_an_impossible_row_is_counted_and_adds_no_gradient(make_task):
    model, spoiled, noted = make_task([*TEXTS, "aaaaa"])

    @jax.jit
    def gradient_and_terms(arrays, ids):
        def total(model):
            terms = spoiled.loss(model, arrays, Noise.create(0, 1, ids))
            return terms["loss"].total, terms

        return jax.grad(total, has_aux=True)(model)

    assert {each.id: speeds for each, speeds in spoiled.too_short().items()} == {"clip-7": 1}
    batch = next(spoiled.batches())
    ids, arrays = np.concatenate(batch.ids), batch.load(range(8))
    assert [each.id for each in noted] == ["clip-7"]
    without = jax.tree.map(lambda x: (x.T * (ids != "clip-7")).T, arrays)
    (gradient, terms), (expected, clean) = (
        gradient_and_terms(x, hash_ids(ids)) for x in (arrays, without)
    )
    assert (terms["too_short"], clean["too_short"]) == (1, 0)
    np.testing.assert_allclose(terms["loss"], clean["loss"], rtol=1e-5)
    jax.tree.map(lambda *pair: np.testing.assert_allclose(*pair, atol=1e-4), gradient, expected)


@pytest.mark.slow
def test_devices_and_packing_change_no_loss_and_no_score_even_with_batch_norm(make_task):
    def run(shape, pack):
        model, task, _ = make_task(TEXTS, "batch", pack)
        mesh = make_mesh(shape, jax.devices("cpu"))
        steps = list(fit(model, task, OptimizerConfig(), steps=4, mesh=mesh))
        assert sorted(each.id for each in task.hypotheses) == [f"clip-{n}" for n in range(7)]
        return [step.metrics["loss"] for step in steps], steps[-1]

    (plain, last), (packed, packed_last) = run((1, 1, 1), False), run((2, 2, 1), True)
    np.testing.assert_allclose(packed, plain, rtol=1e-4)
    assert packed_last.validation == last.validation


def test_packed_rows_have_the_loss_of_padded_ones(make_task):
    def loss(pack):
        model, task, _ = make_task(TEXTS, pack=pack)
        batch = next(task.batches())
        assert any(len(set(row) - {""}) > 1 for row in batch.ids) == pack
        return jax.jit(task.loss)(model, batch.load(range(len(batch.ids))), None)["loss"]

    np.testing.assert_allclose(loss(pack=True), loss(pack=False), rtol=1e-4)


@pytest.mark.parametrize(
    ("step", "loss", "blank_rate", "expected"),
    [
        (300, 1.0, 0.5, None),
        (100, 1.0, 0.99, None),
        (300, 1.0, 0.99, "writes almost nothing"),
        (100, 9.0, 0.5, "worse than guessing"),
    ],
)
def test_a_run_that_does_not_learn_is_diagnosed(make_task, step, loss, blank_rate, expected):
    found = make_task(TEXTS)[1].diagnose(step, {"loss": loss, "blank_rate": blank_rate})
    assert expected in found if expected else found is None


def test_a_clip_that_is_longer_than_stated_is_left_out_and_named(make_task):
    _, task, noted = make_task(TEXTS, stated=lambda lengths: np.minimum(lengths, 6_080) + 100)
    inputs, labels = next(task.batches()).load(range(8))
    [(each, fault)] = noted.items()
    assert (each.id, fault) == (
        "clip-0",
        'It lasts 0.60 s, longer than stated. Fix its "duration".',
    )
    assert np.count_nonzero(inputs.lengths) == np.count_nonzero(labels.lengths) == 6


def test_a_cached_file_that_was_cut_short_is_computed_again(make_task, tmp_path):
    _, task, _ = make_task(TEXTS)
    before = next(task.batches()).load(range(8))
    for size, path in enumerate(sorted(tmp_path.glob("cache/*/*.npy"))):
        path.write_bytes(path.read_bytes()[: 25 * size])
    jax.tree.map(np.testing.assert_array_equal, next(task.batches()).load(range(8)), before)
