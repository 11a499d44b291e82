"""The table of families, and the two that are relatives of wav2vec 2.0: HuBERT and WavLM."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch
import transformers

import sonant
from sonant.errors import ModelError, UsageError
from sonant.models.family import FAMILIES, family_of
from sonant.runs.recipe import load_pretraining_recipe, load_recipe
from sonant.store import load_model, load_pretrained

HERE = Path(__file__).parent
STORED = HERE.parent / "store"
CORPUS = HERE.parents[1] / "examples" / "demo-corpus"
SAMPLES = np.random.default_rng(0).normal(size=8_000).astype(np.float32)


SIZES = {"num_buckets": 8, "max_bucket_distance": 12}
RELATIVES = {
    "hubert": (transformers.HubertForCTC, {}),
    "wavlm": (transformers.WavLMForCTC, SIZES),
    "wavlm-large": (
        transformers.WavLMForCTC,
        SIZES | {"do_stable_layer_norm": True, "feat_extract_norm": "layer"},
    ),
}


@pytest.fixture(scope="module")
def relatives(small_wav2vec2, tmp_path_factory):
    """The folder of a small random model of each kind."""
    folders = {}
    for name, (kind, options) in RELATIVES.items():
        folder = shutil.copytree(small_wav2vec2, tmp_path_factory.mktemp(name) / "model")
        sizes = json.loads((folder / "config.json").read_text()) | options
        del sizes["model_type"]
        torch.manual_seed(0)
        model = kind(kind.config_class(**sizes))
        for parameter in model.parameters():
            parameter.data += 0.2 * torch.randn_like(parameter)
        model.save_pretrained(folder)
        folders[name] = folder
    return folders


@pytest.fixture
def hubert(relatives):
    return relatives["hubert"]


def in_transformers(folder, samples=SAMPLES):
    """The text, the log-probabilities and the hidden states."""
    processor = transformers.Wav2Vec2Processor.from_pretrained(folder)
    model, loading = transformers.AutoModelForCTC.from_pretrained(folder, output_loading_info=True)
    assert type(model) in (transformers.HubertForCTC, transformers.WavLMForCTC)
    assert not any(loading.values())
    inputs = processor(samples, sampling_rate=16_000, return_tensors="pt")
    with torch.no_grad():
        found = model(**inputs, output_hidden_states=True)
    logits = found.logits[0]
    return processor.decode(logits.argmax(-1)), logits.log_softmax(-1), found.hidden_states


@pytest.mark.parametrize("name", RELATIVES)
def test_a_relative_equals_transformers_alone_and_in_a_batch(relatives, name):
    folder, clips = relatives[name], [SAMPLES, SAMPLES[:5_000], SAMPLES[1_000:]]
    model = sonant.load(folder, batch_seconds=15)
    for clip, batched in zip(clips, model.log_probs(clips, sample_rate=16_000), strict=True):
        text, log_probs, states = in_transformers(folder, clip)
        np.testing.assert_allclose(batched, log_probs, atol=2e-4)
    np.testing.assert_allclose(model.log_probs([clip], sample_rate=16_000)[0], log_probs, atol=2e-4)
    words = re.sub(r"\[UNK\]|</?s>", "", text).split()
    assert words and model.transcribe(clip, sample_rate=16_000).text.split() == words
    layers = model.embed(clips, layer=[1, 0, -1], sample_rate=16_000)[-1]
    np.testing.assert_allclose(layers[:2], [states[1][0], states[0][0]], atol=2e-4)
    np.testing.assert_allclose(layers[2], model.embed(clip, sample_rate=16_000), atol=1e-5)


def test_the_buckets_of_wavlm_are_those_of_transformers():
    from transformers.models.wavlm.modeling_wavlm import WavLMAttention

    from sonant.models.wavlm.model import WavLMConfig, _buckets

    distances = np.arange(-3_000, 3_000)
    theirs = WavLMAttention(8, 2)._relative_positions_bucket(torch.tensor(distances))
    np.testing.assert_array_equal(_buckets(distances, WavLMConfig()), theirs)


@pytest.mark.parametrize("name", ["hubert", "wavlm"])
def test_a_relative_is_saved_and_exported_as_itself(relatives, name, tmp_path):
    saved = sonant.save(sonant.load(relatives[name]), tmp_path / "ours")
    assert json.loads((saved / "config.json").read_text())["network"]["type"] == name
    exported = sonant.export(saved, tmp_path / "theirs")
    before, after = (in_transformers(each)[1] for each in (relatives[name], exported))
    np.testing.assert_allclose(after, before, atol=1e-5)


def test_a_relative_has_its_own_recipes_and_refusals(hubert, tmp_path):
    config = load_model(hubert).network.config
    recipe = load_recipe(None, {}, config)
    assert type(recipe.model) is type(config) and recipe.finetune is not None
    assert load_recipe(None, {"model.type": "hubert"}).model == type(config)()
    with pytest.raises(UsageError, match="A HuBERT cannot be pretrained"):
        load_pretraining_recipe(None, {}, (config, None))

    theirs = json.loads((hubert / "config.json").read_text()) | {"conv_pos_batch_norm": True}
    (tmp_path / "config.json").write_text(json.dumps(theirs))
    with pytest.raises(ModelError, match="sets conv_pos_batch_norm to True"):
        load_model(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["hubert", "wavlm"])
def test_a_relative_is_fine_tuned(relatives, name, tmp_path):
    settings = {"data.num_shapes": 1, "data.speeds": [1.0], "length.validations": 1}
    init = relatives[name]
    result = sonant.train(
        CORPUS / "test.jsonl", tmp_path, init=init, steps=2, settings=settings, mesh=[1, 1, 1]
    )
    tuned = load_model(result.model)
    assert family_of(tuned.network.config).name.lower() == name
    weights = safetensors.numpy.load_file(result.model / "model.safetensors")
    assert all(np.isfinite(each).all() for each in weights.values())
    assert tuned.vocabulary != load_model(init).vocabulary


def test_each_line_of_the_table_agrees_with_its_family():
    for entry in FAMILIES:
        family = entry.load()
        assert entry.tags == tuple(config.__struct_config__.tag for config in family.configs)
        assert entry.model_types == tuple(hub.model_type for hub in family.hubs)
        for config in family.configs:
            assert family_of(config()) is family
            assert type(load_recipe(None, {}, config()).model) is config


@pytest.mark.parametrize("name", ["planted", "sonant.models.conformer", "dctts", ["conformer"]])
def test_a_config_cannot_name_a_module(tmp_path, monkeypatch, name):
    (tmp_path / "planted.py").write_text("raise AssertionError('It was imported.')")
    monkeypatch.syspath_prepend(tmp_path)
    for config in ({"model_type": name}, {"format_version": 1, "network": {"type": name}}):
        (tmp_path / "config.json").write_text(json.dumps(config))
        with pytest.raises(ModelError, match=re.escape(repr(name))):
            load_pretrained(tmp_path)


@pytest.mark.parametrize("package", ["store", "weights"])
def test_the_store_names_no_family(package):
    names = re.compile(r"wav2vec|conformer|streaming|dc-?tts|parakeet", re.IGNORECASE)
    paths = list((Path(sonant.__file__).parent / package).glob("*.py"))
    assert paths
    assert [path.name for path in paths if names.search(path.read_text())] == []


LIST_FAMILIES = """
import sys
import numpy as np
import sonant

shared = "family", "hub_config", "sizes", "stored"
for folder in sys.argv[1:]:
    sonant.load(folder).transcribe(np.ones(800, np.float32), sample_rate=16_000)
    modules = [name for name in sys.modules if name.startswith("sonant.models.")]
    used = [name for name in modules if name.split(".")[2] not in shared]
    print(*sorted({name.split(".")[2] for name in used}))
    for name in used:
        del sys.modules[name]
"""


def test_transcribing_imports_no_other_family(small_wav2vec2):
    folders = [small_wav2vec2, STORED / "format-1", STORED / "format-1-streaming"]
    command = [sys.executable, "-c", LIST_FAMILIES, *folders]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["wav2vec2", "conformer", "conformer streaming"], done.stderr
