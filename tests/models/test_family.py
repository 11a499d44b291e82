"""A relative of a family is one folder and one line. The folder here is `hubert`."""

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
from sonant.models.family import FAMILIES, Entry, family_of
from sonant.runs.recipe import load_pretraining_recipe, load_recipe
from sonant.store import load_model, load_pretrained, save_model

HERE = Path(__file__).parent
STORED = HERE.parent / "store"
CORPUS = HERE.parents[1] / "examples" / "demo-corpus"
SAMPLES = np.random.default_rng(0).normal(size=8_000).astype(np.float32)


@pytest.fixture
def registered(monkeypatch):
    """The one line."""
    monkeypatch.syspath_prepend(HERE)
    FAMILIES.append(Entry("hubert", ("hubert",), model_types=("hubert",)))
    yield
    FAMILIES.pop()


@pytest.fixture(scope="module")
def hubert(small_wav2vec2, tmp_path_factory):
    """The folder of a small random `HubertForCTC`."""
    folder = shutil.copytree(small_wav2vec2, tmp_path_factory.mktemp("hubert") / "model")
    sizes = json.loads((folder / "config.json").read_text())
    del sizes["model_type"]
    torch.manual_seed(0)
    model = transformers.HubertForCTC(transformers.HubertConfig(**sizes))
    for parameter in model.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    return folder


def in_transformers(folder):
    """The text and the log-probabilities."""
    processor = transformers.Wav2Vec2Processor.from_pretrained(folder)
    model, loading = transformers.AutoModelForCTC.from_pretrained(folder, output_loading_info=True)
    assert type(model) is transformers.HubertForCTC
    assert not any(loading.values())
    with torch.no_grad():
        logits = model(**processor(SAMPLES, sampling_rate=16_000, return_tensors="pt")).logits[0]
    return processor.decode(logits.argmax(-1)), logits.log_softmax(-1)


def test_a_relative_transcribes_as_transformers_does(registered, hubert):
    text, log_probs = in_transformers(hubert)
    model = sonant.load(hubert)
    [ours] = model.log_probs([SAMPLES], sample_rate=16_000)
    np.testing.assert_allclose(ours, log_probs, atol=1e-4)
    words = re.sub(r"\[UNK\]|</?s>", "", text).split()
    assert words and model.transcribe(SAMPLES, sample_rate=16_000).text.split() == words


def test_a_relative_is_saved_and_exported_as_itself(registered, hubert, tmp_path):
    save_model(load_model(hubert), tmp_path / "ours", "")
    assert json.loads((tmp_path / "ours/config.json").read_text())["network"]["type"] == "hubert"
    assert family_of(load_model(tmp_path / "ours").network.config).name == "HuBERT"
    exported = sonant.export(tmp_path / "ours", tmp_path / "theirs")
    np.testing.assert_allclose(in_transformers(exported)[1], in_transformers(hubert)[1], atol=1e-5)


def test_a_relative_has_its_own_recipes_and_refusals(registered, hubert, tmp_path):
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
def test_a_relative_is_fine_tuned(registered, hubert, tmp_path):
    settings = {"data.num_shapes": 1, "data.speeds": [1.0], "length.validations": 1}
    result = sonant.train(
        CORPUS / "test.jsonl", tmp_path, init=hubert, steps=2, settings=settings, mesh=[1, 1, 1]
    )
    tuned = load_model(result.model)
    assert family_of(tuned.network.config).name == "HuBERT"
    weights = safetensors.numpy.load_file(result.model / "model.safetensors")
    assert all(np.isfinite(each).all() for each in weights.values())
    assert tuned.vocabulary != load_model(hubert).vocabulary


def test_without_its_line_a_relative_is_refused(hubert):
    with pytest.raises(ModelError, match=r"of type 'hubert'\. Sonant runs .* wav2vec2"):
        load_model(hubert)


def test_each_line_of_the_table_agrees_with_its_family(registered):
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
