"""`sonant.train(init=...)` and `sonant.export`, on small random models that Transformers saved."""

import json
import shutil
from pathlib import Path

import jax
import msgspec
import numpy as np
import pytest
import safetensors.numpy
import torch
import transformers

import sonant
from sonant import nn
from sonant.errors import ModelError, SonantWarning, UsageError
from sonant.runs.initial_model import TransferPlan, build_initial_model, plan_transfer
from sonant.runs.log import best_validation
from sonant.runs.recipe import load_recipe
from sonant.store import Pretrained, StoredModel, load_pretrained
from sonant.store.transformers import save_transformers
from sonant.weights.tensors import named_weights

CORPUS = Path(__file__).parents[2] / "examples" / "demo-corpus" / "test.jsonl"
CONFORMER = Path(__file__).parents[1] / "store" / "format-1"
SHALLOW = CONFORMER.with_name("format-1-wav2vec2")
CLIPS = sonant.read_corpus(CORPUS)
CLIP = CORPUS.parent / "audio" / "test-000.opus"
SMALL = {
    "data.num_shapes": 1,
    "data.speeds": [1.0],
    "data.batch_seconds": 14,
    "length.validations": 1,
}
SMALL |= {"finetune.channel_mask_span": 2, "optimizer.learning_rate": 3e-3}

KEEP_HEAD, NEW_HEAD = TransferPlan(keeps_head=True), TransferPlan(keeps_head=False)

pytestmark = pytest.mark.xdist_group("fine-tuning")


def tensors(folder):
    return safetensors.numpy.load_file(folder / "model.safetensors")


def losses(run):
    lines = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return [line["loss"] for line in lines if "loss" in line]


def initial_model(folder, text, recipe=None, plan=None, **settings):
    """Without a `plan`, the model transcribes a clip to make one, which takes longer."""
    init = load_pretrained(folder)
    config = load_recipe(recipe, settings, init.network.config)
    corpus = [sonant.Utterance("a", CLIP, text)]
    plan = plan or plan_transfer(config, init, corpus)
    return build_initial_model(plan, config=config, init=init, corpus=corpus)


@pytest.fixture(scope="module")
def deep(save_wav2vec2):
    return save_wav2vec2(num_hidden_layers=12)[0]


@pytest.fixture(scope="module")
def tuned(deep, tmp_path_factory):
    """With the default recipe, and subwords. Nothing is validated, so the last step is kept."""
    run = tmp_path_factory.mktemp("tuned")
    settings = SMALL | {"data.subwords": 40, "data.valid_share": 0}
    return sonant.train(CORPUS, run, init=deep, settings=settings, steps=3, mesh=(1, 1, 1))


def test_finetune_cpu_changes_only_the_layers_that_it_trains(deep, tuned, tmp_path):
    tuning = load_recipe(None, {}, load_pretrained(deep).network.config).finetune
    frozen = round(12 * tuning.frozen_share)
    before, after = tensors(deep), tensors(sonant.export(tuned.model, tmp_path))

    def layers(names):
        return {int(name.split(".")[3]) for name in names if ".encoder.layers." in name}

    changed = [
        n for n in after if not n.startswith("lm_head") and abs(after[n] - before[n]).max() > 1e-6
    ]
    assert layers(after) == set(range(frozen + tuning.trained_layers))
    assert layers(changed) == set(range(frozen, frozen + tuning.trained_layers))
    assert all(".encoder.layers." in name for name in changed)
    assert not (tuned.model.parent / "cache").exists()


@pytest.mark.parametrize(
    "kind",
    [
        "subwords",
        *(pytest.param(each, marks=pytest.mark.slow) for each in ("characters", "pre-norm")),
    ],
)
def test_transformers_gives_the_same_logits_for_an_exported_model(
    tuned, save_wav2vec2, tmp_path, kind
):
    variant = {"do_stable_layer_norm": True, "feat_extract_norm": "layer", "conv_bias": True}
    source = (
        tuned.model
        if kind == "subwords"
        else save_wav2vec2(**variant if kind == "pre-norm" else {})[0]
    )
    folder = sonant.export(source, tmp_path / "out")
    model, info = transformers.Wav2Vec2ForCTC.from_pretrained(folder, output_loading_info=True)
    assert not any(info.values())
    processor, samples = (
        transformers.AutoProcessor.from_pretrained(folder),
        sonant.read_audio(CLIP, 16_000),
    )
    with torch.no_grad():
        logits = model(**processor(samples, sampling_rate=16_000, return_tensors="pt")).logits[0]
    ours = sonant.load(source)
    # The export may add a token for unknown characters, which is never written.
    expected = logits.log_softmax(-1)[:, : len(ours.vocabulary)]
    np.testing.assert_allclose(ours.log_probs([CLIP])[0], expected, atol=1e-3)
    written = [id for id in range(len(ours.vocabulary)) if id not in ours.vocabulary.silent]
    assert processor.decode(written).split() == ours.vocabulary.decode(written).split()
    assert list(map(load_pretrained(folder).recognizer.vocabulary.spell, written)) == list(
        map(ours.vocabulary.spell, written)
    )


def test_an_exported_bar_stays_a_bar(small_wav2vec2, tmp_path):
    initial = initial_model(small_wav2vec2, "x |y")
    model = StoredModel(initial.model.module.merged(), initial.vocabulary, initial.normalizer)
    save_transformers(Pretrained(model.network, model), tmp_path)
    ids = initial.vocabulary.encode("x| y")
    assert transformers.AutoProcessor.from_pretrained(tmp_path).decode(ids) == "x| y"
    assert load_pretrained(tmp_path).recognizer.vocabulary.decode(ids) == "x| y"


def test_export_refuses_a_conformer_and_a_used_folder(small_wav2vec2, tmp_path):
    with pytest.raises(ModelError, match="is a Conformer"):
        sonant.export(CONFORMER, tmp_path / "out")
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(UsageError, match="not an empty folder"):
        sonant.export(small_wav2vec2, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_only_a_new_language_with_new_letters_gets_a_new_head(deep):
    old = load_pretrained(deep)
    kept, new = (initial_model(deep, text, "finetune") for text in ("a cab!", "à cab"))
    assert (kept.vocabulary, kept.normalizer.case) == (old.recognizer.vocabulary, "upper")
    np.testing.assert_array_equal(kept.model.module.top.head.weight, old.network.head.weight)
    assert new.vocabulary.tokens == ("<blank>", " ", "a", "b", "c", "à")
    assert new.model.module.top.head.weight.shape == (16, 6)
    assert new.model.module.top.head.bias.argmax() == new.vocabulary.blank


def test_digits_and_signs_are_added_to_the_head_and_change_no_word(deep):
    old, initial = load_pretrained(deep).recognizer, initial_model(deep, "cab 2 5% a|b", "finetune")
    tokens = initial.vocabulary.tokens
    assert tokens == (" ", *old.vocabulary.tokens[1:], "%", "2", "5", "|")
    assert initial.summary.startswith("Fine-tuned. Its vocabulary is kept, and gains '%', '2', '5'")
    assert initial.vocabulary.decode(initial.vocabulary.encode("A|B 2")) == "A|B 2"
    head = initial.model.module.top.head
    np.testing.assert_array_equal(head.weight[:, :-4], old.network.head.weight)
    before, after = (
        sonant.Recognizer(each).log_probs([CLIP])[0] for each in (old, initial.baseline)
    )
    np.testing.assert_array_equal(after.argmax(axis=1), before.argmax(axis=1))


def test_a_foreign_name_does_not_cost_the_head(deep):
    init = load_pretrained(deep)
    corpus = [sonant.Utterance(f"u{n}", CLIP, "cab" if n else "çab") for n in range(10)]
    assert plan_transfer(load_recipe(None, {}, init.network.config), init, corpus).keeps_head


def test_a_run_that_makes_its_model_worse_keeps_the_initial_model(tmp_path, caplog):
    """The validation texts are what the model writes, so no step can beat it."""
    model = sonant.load(SHALLOW)
    rows = [{"audio": str(e.audio), "text": model.transcribe(e.audio).text} for e in CLIPS[:3]]
    (valid := tmp_path / "valid.jsonl").write_text("\n".join(map(json.dumps, rows)))
    options = {"init": SHALLOW, "settings": SMALL | {"optimizer.learning_rate": 0.5}, "steps": 2}
    options |= {"valid": valid, "mesh": (1, 1, 1)}
    stages = []

    def train():
        def progress(stage, done, total):
            stages.append((stage, caplog.text))

        return sonant.train(CORPUS, tmp_path / "run", progress=progress, **options)

    with caplog.at_level("INFO", "sonant.notes"), pytest.warns(SonantWarning, match="also in --v"):
        result, again = train(), train()
    told = next(text for stage, text in stages if stage == "Compiling")
    assert "2 layers are frozen, 3 trained, 1 dropped: 2 steps, on 27 utterances" in told
    assert "3 utterances" in told and "Before training: WER 0.00%  CER 0.00%" in told
    assert result.best_step == 0 and result.final_validation["cer"] > 0
    assert result.validation == result.initial_validation == {"wer": 0, "cer": 0}
    for name, weights in tensors(SHALLOW).items():
        np.testing.assert_array_equal(tensors(result.model)[name], weights)
    assert again == msgspec.structs.replace(result, resumed_from=2)


@pytest.mark.parametrize(
    ("scores", "best"),
    [
        ([(0.7, 0.3), (0.7, 0.3), (0.9, 0.4)], 0),
        ([(0.7, 0.3), (0.6, 0.25), (0.8, 0.2)], 1),
        ([(0.7, 0.3), (0.6, 0.2), (0.6, 0.2)], 2),
        ([(1.0, 0.9), (1.1, 0.4)], 1),
    ],
)
def test_a_step_must_lower_the_cer_of_the_initial_model_and_not_raise_its_wer(scores, best):
    lines = [{"step": n, "valid_wer": w, "valid_cer": c} for n, (w, c) in enumerate(scores)]
    assert best_validation(lines, "cer")[0] == best


def test_another_normalisation_makes_a_new_vocabulary(deep):
    initial = initial_model(deep, "a Cab", "finetune", **{"text.case": "keep"})
    assert initial.vocabulary.tokens == ("<blank>", " ", "C", "a", "b")


def test_a_model_that_knows_the_language_loses_no_layer(deep, tmp_path):
    folder, weights = shutil.copytree(deep, tmp_path / "model"), tensors(deep)
    weights["lm_head.bias"][1] = 100  # It writes "A" for everything.
    safetensors.numpy.save_file(weights, folder / "model.safetensors")
    # One word in three is right, at a CER of 89%: a strong accent, and a letter that it lacks.
    known, foreign = initial_model(folder, "a cab éabc"), initial_model(folder, "c")
    assert known.vocabulary.tokens[-1] == "É"
    assert (known.summary.endswith(" 0 dropped"), known.rate_scale < 1) == (True, True)
    assert (foreign.summary.endswith(" 0 dropped"), foreign.rate_scale) == (False, 1)


@pytest.mark.parametrize(
    ("share", "pre_norm", "cache"),
    [
        (0, False, False),
        (0.5, True, True),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                (0, False, True),
                (0.5, False, True),
                (0.5, False, False),
                (0.5, True, False),
            ]
        ),
    ],
)
def test_the_frozen_and_the_trained_part_make_the_whole(save_wav2vec2, share, pre_norm, cache):
    folder, model = save_wav2vec2(do_stable_layer_norm=pre_norm)
    settings = {"finetune.frozen_share": share, "data.cache": cache}
    ours = initial_model(folder, "abc", "finetune", KEEP_HEAD, **settings).model
    samples = np.random.default_rng(0).normal(size=(1, 4_000)).astype(np.float32)
    samples = (samples - samples.mean()) / samples.std()

    @jax.jit
    def logits(module, front_end, x):
        return (module.classify(front_end(x)) if cache else module(x)).values

    with torch.no_grad():
        expected = model(torch.tensor(samples)).logits
    found = logits(
        ours.module, ours.front_end and ours.front_end.features, nn.Seq.from_lengths(samples)
    )
    np.testing.assert_allclose(found, expected, atol=1e-3)
    whole = (ours.to_network(ours.module), load_pretrained(folder).network)
    for joined, original in zip(*map(jax.tree.leaves, whole), strict=True):
        np.testing.assert_array_equal(joined, original)


@pytest.mark.parametrize("kind", [transformers.Wav2Vec2ForPreTraining, transformers.Wav2Vec2Model])
def test_a_model_with_no_head_can_be_fine_tuned(small_wav2vec2, tmp_path, kind):
    model = kind(transformers.Wav2Vec2Config.from_pretrained(small_wav2vec2))
    model.save_pretrained(tmp_path)
    module = initial_model(tmp_path, "xy", "finetune").model.module
    np.testing.assert_array_equal(
        module.mask_embedding, model.base_model.masked_spec_embed.detach()
    )
    expected = model.base_model.feature_projection.projection.weight.detach().T
    np.testing.assert_array_equal(module.top.projection.weight, expected)


def test_the_paper_s_recipe_warms_the_head_up_and_never_trains_the_front_end(deep):
    model = initial_model(deep, "xy", "finetune", NEW_HEAD).model
    names = ("top.encoder.layers.x", "top.head.bias")
    assert [model.rate_factor(name, 0.05) for name in names] == [0, 1]
    assert [model.rate_factor(name, 0.5) for name in names] == [1, 1]
    frozen = [name for name in named_weights(model.module) if not model.trainable(name)]
    assert frozen == [name for name in named_weights(model.module) if ".front_end." in name] != []
    x, noise = nn.Seq.from_lengths(np.ones((1, 4_000), np.float32)), nn.Noise.create(0, 0, [1])
    assert (
        jax.eval_shape(type(model.module).__call__, model.module, x, noise).values.dtype
        == "bfloat16"
    )


def test_only_long_rows_are_rematerialised_unasked(deep):
    module, noise = (
        initial_model(deep, "xy", plan=NEW_HEAD).model.module,
        nn.Noise.create(0, 0, [1]),
    )

    def program(frames):
        x = nn.Seq.from_lengths(np.ones((1, frames, 16), np.float32))
        return str(jax.make_jaxpr(type(module).classify)(module, x, noise))

    assert ["remat" in program(frames) for frames in (768, 769)] == [False, True]


def test_layers_thaw_gradually_once_the_head_has_learned(deep):
    shares = {"finetune.head_only_share": 0.1, "finetune.thaw_share": 0.2}
    initial = initial_model(deep, "xy", plan=NEW_HEAD, **shares)
    factors = [
        initial.model.rate_factor("top.encoder.layers.x", done) for done in (0.1, 0.15, 0.3, 1)
    ]
    assert factors == pytest.approx([0, 0.25, 1, 1])


def test_a_conformer_trains_on_and_keeps_its_shape():
    initial = initial_model(CONFORMER, "up")
    assert initial.model.module.config == load_pretrained(CONFORMER).network.config
    assert initial.summary.startswith("Fine-tuned. Its vocabulary is kept")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model.size": 32}, "does not fit the weights"),
        ({"model.num_layers": 3}, "does not fit the weights"),
        ({"model.num_heads": 4}, "model.num_heads must stay"),
        ({"model.type": "conformer"}, "model.type must stay"),
        ({"finetune.layerdrop": 0.1}, "Did you mean finetune.layer_drop"),
        ({"data.subwords": 3}, "characters alone take 3"),
    ],
)
def test_a_recipe_that_does_not_suit_the_model_is_refused(small_wav2vec2, settings, message):
    with pytest.raises(UsageError, match=message):
        initial_model(small_wav2vec2, "xy", plan=NEW_HEAD, **settings)


@pytest.mark.slow
def test_every_layout_gives_the_same_losses_with_all_noise_on(small_wav2vec2, tmp_path):
    settings = SMALL | {"finetune.precision": "float32", "finetune.layer_drop": 0.3}
    settings |= {"model.dropout": 0.1, "model.attention_dropout": 0.1, "data.valid_share": 0}
    options = {"init": small_wav2vec2, "recipe": "finetune", "settings": settings, "steps": 6}
    sonant.train(CORPUS, tmp_path / "plain", mesh=(1, 1, 1), **options)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sonant.training.mesh._LARGE_MATRIX", 1)
        sonant.train(CORPUS, tmp_path / "all", mesh=(2, 2, 2), accumulate=3, pack=True, **options)
    plain = losses(tmp_path / "plain")
    np.testing.assert_allclose(losses(tmp_path / "all"), plain, rtol=1e-4)
    assert plain[-1] < plain[0]
