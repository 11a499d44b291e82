"""`sonant.pretrain`, and what its result is good for."""

import json
from operator import attrgetter
from pathlib import Path

import jax
import numpy as np
import pytest
import safetensors.numpy
import torch
import transformers

import sonant
from sonant.errors import ModelError, SonantWarning, TrainingError, UsageError
from sonant.records import no_progress
from sonant.runs.folder import RunFolder
from sonant.runs.prepared import Sources
from sonant.runs.pretrain import prepare
from sonant.runs.recipe import load_pretraining_recipe, load_recipe
from sonant.store import load_pretrained
from sonant.tasks.pretraining import Objective, PretrainingTask

CORPUS = Path(__file__).parents[2] / "examples" / "demo-corpus" / "test.jsonl"
CLIP = CORPUS.parent / "audio" / "test-000.opus"
QUICK = {"data.num_shapes": 1, "data.speeds": [1.0], "data.batch_seconds": 14}
QUICK |= {"length.validations": 1, "data.valid_share": 0, "optimizer.type": "adamw"}
TINY = QUICK | {"model.num_layers": 1, "model.size": 16, "model.hidden_size": 16}
TINY |= {"model.depthwise_kernel": 3, "quantizer.entries": 16, "objective.negatives": 10}
ONE = (1, 1, 1)

pytestmark = pytest.mark.xdist_group("pretraining")


def steps_of(run):
    lines = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return [line for line in lines if "loss" in line]


def tensors(folder):
    return safetensors.numpy.load_file(folder / "model.safetensors")


@pytest.fixture(scope="module")
def pretrained(tmp_path_factory):
    settings = TINY | {"data.valid_share": 0.1, "objective.feature_penalty": 10}
    return sonant.pretrain(
        CORPUS, tmp_path_factory.mktemp("run"), settings=settings, steps=120, mesh=ONE
    )


@pytest.fixture(scope="module")
def checkpoint(save_pretraining_wav2vec2):
    return save_pretraining_wav2vec2(num_hidden_layers=1)[0]


def test_it_learns_and_reports_against_chance(pretrained):
    run = pretrained.model.parent
    steps = steps_of(run)
    first, last = (np.mean([step["loss"] for step in part]) for part in (steps[:5], steps[-5:]))
    assert last < 0.95 * first
    assert first < 3, "A fixed front end has no penalty."
    assert steps[0]["chance_loss"] == pytest.approx(np.log(11))
    assert pretrained.validation["accuracy"] > pretrained.validation["chance_accuracy"]
    page = (run / "report.html").read_text()
    for title in ("Contrastive accuracy", "erplexity", "Code usage", "emperature"):
        assert title in page


def test_transformers_finds_the_same_features_and_codes_in_the_export(pretrained, tmp_path):
    ours, folder = sonant.load(pretrained.model), sonant.export(pretrained.model, tmp_path)
    theirs, loading = transformers.AutoModelForPreTraining.from_pretrained(
        folder, output_loading_info=True
    )
    assert not loading["missing_keys"] and not loading["unexpected_keys"]
    extract = transformers.AutoFeatureExtractor.from_pretrained(folder)
    inputs = extract(sonant.read_audio(CLIP, 16_000), sampling_rate=16_000, return_tensors="pt")
    with torch.no_grad():
        found = theirs.base_model(**inputs, output_hidden_states=True)
        codes = theirs.quantizer.weight_proj(found.extract_features[0]).unflatten(1, (2, -1))
    np.testing.assert_allclose(ours.embed(CLIP), found.last_hidden_state[0], atol=2e-3)
    np.testing.assert_allclose(ours.embed(CLIP, layer=0), found.hidden_states[0][0], atol=2e-3)
    np.testing.assert_array_equal(ours.codes(CLIP), codes.argmax(-1))
    before, after = (load_pretrained(each) for each in (pretrained.model, folder))
    for part in ("network.encoder", "pretraining_head"):
        pair = (jax.tree.leaves(attrgetter(part)(each)) for each in (before, after))
        jax.tree.map(np.testing.assert_array_equal, *pair)


def test_a_long_recording_has_every_frame_once(pretrained):
    model, clip = sonant.load(pretrained.model), sonant.read_audio(CLIP, 16_000)
    samples = np.resize(np.resize(clip, 640 * 50), 640 * 1_700)
    codes = model.codes(samples, sample_rate=16_000)
    assert len(codes) == (len(samples) - 1_520) // 640 + 1
    assert len(np.unique(codes, axis=0)) > 10
    assert (codes[50:] == codes[:-50]).mean() > 0.97
    assert model.embed(samples[:100], sample_rate=16_000).shape == (0, 16)


def test_what_a_model_lacks_is_named(pretrained, small_wav2vec2):
    with pytest.raises(ModelError, match="sonant train"):
        sonant.load(pretrained.model).transcribe(CLIP)
    with pytest.raises(ModelError, match="no quantiser"):
        sonant.load(small_wav2vec2).codes(CLIP)
    with pytest.raises(UsageError, match=r"layer must be from 0.*to 1"):
        sonant.load(pretrained.model).embed(CLIP, layer=2)


@pytest.mark.parametrize(
    ("key", "value"), [("model.filterbank", False), ("objective.mask_span", 400)]
)
def test_a_setting_that_would_spoil_it_is_refused(pretrained, tmp_path, key, value):
    with pytest.raises(UsageError, match=key):
        sonant.pretrain(CORPUS, tmp_path, init=pretrained.model, settings=QUICK | {key: value})


@pytest.mark.slow
def test_every_layout_and_a_resume_give_the_same_losses_with_all_noise_on(checkpoint, tmp_path):
    settings = QUICK | {"objective.gumbel_decay": 0.6, "objective.layer_drop": 0.2}
    settings |= {"optimizer.learning_rate": 1e-3, "optimizer.decay_share": 0}
    settings |= {"optimizer.warmup_share": 0, "objective.diversity_weight": 10}

    def run(name, steps=4, **layout):
        out = tmp_path / name
        sonant.pretrain(CORPUS, out, init=checkpoint, settings=settings, steps=steps, **layout)
        keys = ("temperature", "loss", "diversity_loss", "gradient_norm", "hard_perplexity")
        return np.array([[step[key] for key in keys] for step in steps_of(out)])

    plain = run("plain", mesh=ONE)
    np.testing.assert_allclose(plain[:, 0], np.maximum(2 * 0.6 ** np.arange(1, 5), 0.5), rtol=1e-5)
    run("changed", steps=2, mesh=(2, 2, 1))
    np.testing.assert_allclose(run("changed", mesh=ONE, pack=True, accumulate=2), plain, rtol=1e-3)


@pytest.mark.parametrize("gradient", [0.1, 0])
def test_a_new_quantiser_warms_up_first_and_a_front_end_with_no_gradient_is_frozen(
    small_wav2vec2, tmp_path, gradient
):
    settings = QUICK | {"warm_up.frozen_share": 0.5, "objective.front_end_gradient": gradient}
    sources = Sources(CLIP, None, small_wav2vec2, None, settings)
    with RunFolder(tmp_path) as folder, pytest.warns(SonantWarning, match="quantiser is new"):
        run = prepare(sources, folder, no_progress)
    assert run.trainable("network.front_end.convs.0.weight") == (gradient > 0)
    assert run.trainable("network.encoder.layers.x")
    assert [run.rate_factor("network.encoder.layers.x", done) for done in (0.5, 1)] == [0, 1]
    assert run.rate_factor("pretext.mask_embedding", 0.1) == run.config.warm_up.rate_factor


@pytest.mark.slow
def test_a_ctc_model_gets_a_new_quantiser_which_warms_up_alone(small_wav2vec2, tmp_path):
    settings = QUICK | {"warm_up.frozen_share": 1, "quantizer.entries": 8}
    with pytest.warns(SonantWarning, match="quantiser is new.*encoder frozen"):
        result = sonant.pretrain(
            CORPUS, tmp_path / "run", init=small_wav2vec2, settings=settings, steps=2, mesh=ONE
        )
    before, after = tensors(small_wav2vec2), tensors(sonant.export(result.model, tmp_path / "out"))
    for name in before.keys() - {"lm_head.weight", "lm_head.bias", "wav2vec2.masked_spec_embed"}:
        np.testing.assert_allclose(after[name], before[name], atol=1e-7, err_msg=name)
    mask = "wav2vec2.masked_spec_embed"
    assert 0 < abs(after[mask] - before[mask]).max() < 0.01


@pytest.mark.slow
def test_a_constant_code_stops_the_run_and_is_never_saved(save_pretraining_wav2vec2, tmp_path):
    folder, model = save_pretraining_wav2vec2(num_hidden_layers=1)
    model.quantizer.weight_proj.bias.data[::5] = 1e3
    model.save_pretrained(folder)
    settings = QUICK | {"length.validations": 100}
    with pytest.raises(TrainingError, match=r"stopped at step 25.*collapsed.*perplexity of 2\.0"):
        sonant.pretrain(CORPUS, tmp_path, init=folder, settings=settings, steps=100, mesh=ONE)
    assert {step["accuracy"] for step in steps_of(tmp_path)} == {0}
    assert not (tmp_path / "model").exists() and not list(tmp_path.glob("checkpoints/*/*"))
    assert "collapsed" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("step", "changes", "expected"),
    [
        (500, {}, None),
        (50, {"contrastive_loss": 4.6}, None),
        (500, {"contrastive_loss": 4.6}, "no better than chance"),
        (500, {"accuracy": 0.02}, "no better than chance"),
        (500, {"hard_perplexity": 6}, "near collapse"),
    ],
)
def test_a_run_that_does_not_learn_is_diagnosed(step, changes, expected):
    recipe = load_pretraining_recipe(None, {})
    task = PretrainingTask(
        None, None, objective=Objective(recipe.objective), codebook=recipe.quantizer
    )
    healthy = {"contrastive_loss": 3, "accuracy": 0.3, "chance_accuracy": 0.03}
    found = task.diagnose(step, healthy | {"hard_perplexity": 60} | changes)
    assert expected in found if expected else found is None
    assert task.fatal_symptom(healthy | {"hard_perplexity": 60} | changes) is None
    assert "has collapsed" in task.fatal_symptom({"hard_perplexity": 2})


def test_recipes_and_models_of_another_kind_are_refused(tmp_path):
    with pytest.raises(UsageError, match="for `sonant train`"):
        load_pretraining_recipe("conformer-small", {})
    with pytest.raises(UsageError, match="for `sonant pretrain`"):
        load_recipe("pretrain-base", {})
    with pytest.raises(UsageError, match=r"Did you mean finetune\.layer_drop"):
        load_recipe(None, {"finetune.layerdrop": 0}, load_pretraining_recipe(None, {}).model)
    with pytest.raises(ModelError, match="is a Conformer"):
        sonant.pretrain(CORPUS, tmp_path, init=Path(__file__).parents[1] / "store" / "format-1")
