"""Format 5: a model that is stored as adapters and the name of its base."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import sonant
from sonant.errors import ModelError
from sonant.store import load_model
from sonant.store.adapter import pin_base
from sonant.store.locate import locate

STORED = Path(__file__).parent
CLIP = STORED.parents[1] / "examples" / "demo-corpus" / "audio" / "test-000.opus"
EXPECTED = json.loads((STORED / "format-5.json").read_text())["text"]


@pytest.fixture
def adapter(tmp_path):
    shutil.copytree(STORED / "parakeet-tdt", tmp_path / "parakeet-tdt")
    return shutil.copytree(STORED / "format-5", tmp_path / "adapter")


def edit_adapter(folder, **fields):
    config = json.loads((folder / "config.json").read_text())
    for key, value in fields.items():
        (config["adapter"] if key in config["adapter"] else config["adapter"]["base"])[key] = value
    (folder / "config.json").write_text(json.dumps(config))


def text_of(model):
    return sonant.load(model, precision="float32", vad=False).transcribe(CLIP).text


def test_format_5_opens_and_gives_what_it_gave_when_it_was_saved():
    assert text_of(STORED / "format-5") == EXPECTED != text_of(STORED / "parakeet-tdt")


def test_each_product_is_added_to_its_own_layer_and_frozen_layers_get_none():
    tensors = safetensors.numpy.load_file(STORED / "format-5" / "model.safetensors")
    base, merged = (
        load_model(STORED / name).network.encoder.layers.branches[0].expand.weight
        for name in ("parakeet-tdt", "format-5")
    )
    down, up = (tensors[f"encoder.layers.branches.0.expand.{x}_weight"] for x in ("down", "up"))
    assert len(down) == len(base) - 1 and np.abs(down @ up).max() > 1e-3
    np.testing.assert_array_equal(merged[0], base[0])
    np.testing.assert_allclose(merged[1:], base[1:] + down @ up, atol=1e-6)


def test_a_missing_base_is_refused_by_name_and_a_moved_one_can_be_named(adapter, tmp_path):
    (tmp_path / "parakeet-tdt").rename(tmp_path / "moved")
    with pytest.raises(ModelError, match=r"its base, \.\./parakeet-tdt, cannot be found"):
        sonant.load(adapter)
    edit_adapter(adapter, name=str(tmp_path / "moved"))
    assert load_model(adapter).vocabulary == load_model(tmp_path / "moved").vocabulary


@pytest.mark.parametrize("use", [sonant.load, lambda x: sonant.export(x, x.with_name("out"))])
def test_a_base_with_one_other_weight_is_refused_by_name(adapter, tmp_path, use):
    load_model(adapter)
    weights = tmp_path / "parakeet-tdt" / "model.safetensors"
    content = bytearray(weights.read_bytes())
    content[len(content) // 2] ^= 1
    weights.write_bytes(content)
    with pytest.raises(ModelError, match=r"trained on \.\./parakeet-tdt, which has other weights"):
        use(adapter)
    assert not (tmp_path / "out").exists()


def test_a_base_from_the_hub_is_pinned_to_its_commit(adapter, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    repository, old, new = tmp_path / "hub" / "models--some--model", "a" * 40, "b" * 40
    shutil.copytree(STORED / "parakeet-tdt", repository / "snapshots" / old)
    shutil.copytree(STORED / "parakeet-rnnt", repository / "snapshots" / new)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(old)
    base = pin_base("some/model", locate("some/model"))
    assert (base.name, base.revision) == ("some/model", old)

    edit_adapter(adapter, name=base.name, revision=base.revision)
    (repository / "refs" / "main").write_text(new)
    assert text_of(adapter) == EXPECTED
    shutil.rmtree(repository / "snapshots" / old)
    with pytest.raises(ModelError, match=f"its base, some/model@{old}, cannot be found"):
        sonant.load(adapter)


@pytest.mark.parametrize(
    ("fields", "message"), [({"rank": 3}, "down_weight"), ({"frozen_layers": 0}, "down_weight")]
)
def test_a_config_that_does_not_fit_the_tensors_is_refused(adapter, fields, message):
    edit_adapter(adapter, **fields)
    with pytest.raises(ModelError, match=message):
        load_model(adapter)


def test_an_adapter_that_is_its_own_base_is_refused(adapter):
    edit_adapter(adapter, name=".", digest=pin_base(adapter, adapter).digest)
    with pytest.raises(ModelError, match="more than 16 adapters, or on itself"):
        sonant.load(adapter)
