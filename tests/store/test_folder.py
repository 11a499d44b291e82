"""Sonant's model folder. `format-N` holds a tiny model as format version N stores it."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import sonant
from sonant.errors import ModelError
from sonant.models.family import without_head
from sonant.store import load_model, load_pretrained, save_model, save_pretraining
from sonant.store.voice import load_stored_voice, save_voice

STORED = Path(__file__).parent / "format-1"
CLIP = Path(__file__).parents[2] / "examples" / "demo-corpus" / "audio" / "test-000.opus"


def test_format_1_opens_and_gives_what_it_gave_when_it_was_saved():
    expected = json.loads((STORED.parent / "format-1.json").read_text())
    model = sonant.load(STORED)
    assert model.transcribe(CLIP).text == expected["text"]
    np.testing.assert_allclose(model.log_probs([CLIP])[0][::10], expected["log_probs"], atol=5e-3)


def test_a_streaming_model_of_format_1_gives_what_it_gave_when_it_was_saved():
    expected = json.loads((STORED.parent / "format-1-streaming.json").read_text())
    model = sonant.load(STORED.parent / "format-1-streaming")
    result = model.transcribe(CLIP)
    assert result.text == expected["text"]
    assert [[word.start, word.end] for word in result.words] == expected["times"]
    np.testing.assert_allclose(model.log_probs([CLIP])[0][::10], expected["log_probs"], atol=5e-3)


def test_format_2_opens_and_gives_what_it_gave_when_it_was_saved():
    expected = json.loads((STORED.parent / "format-2.json").read_text())
    model = sonant.load(STORED.parent / "format-2")
    assert model.codes(CLIP)[::5].tolist() == expected["codes"]
    np.testing.assert_allclose(model.embed(CLIP)[::10], expected["features"], atol=5e-3)


def test_format_3_opens_and_gives_what_it_gave_when_it_was_saved():
    """Griffin-Lim makes much of another processor's rounding, so samples are not compared."""
    expected = json.loads((STORED.parent / "format-3.json").read_text())
    voice = sonant.load(STORED.parent / "format-3")
    ids, speaker = voice.symbols.encode("1 2 six"), voice.synthesizer
    assert voice.symbols.names(ids) == expected["symbols"]
    mels = speaker.predict_mels([ids])[0].mels[:16]
    np.testing.assert_allclose(mels[::2], expected["mels"], atol=5e-3)
    assert speaker.to_samples(mels).std() == pytest.approx(expected["loudness"], rel=0.02)


def test_format_6_opens_and_gives_what_it_gave_when_it_was_saved(espeak):
    expected = json.loads((STORED.parent / "format-6.json").read_text())
    synthesizer = sonant.load(STORED.parent / "format-6").synthesizer
    [sentence] = synthesizer.encode("Push box 2.").sentences
    assert list(sentence.ids) == expected["ids"]
    mels = synthesizer.predict_mels(sentence.ids)
    np.testing.assert_allclose(mels[::8], expected["mels"], atol=5e-3)


def test_format_4_opens_and_gives_what_it_gave_when_it_was_saved():
    expected = json.loads((STORED.parent / "format-4.json").read_text())
    model = sonant.load(STORED.parent / "format-4", precision="float32", vad=False)
    assert model.transcribe(CLIP).text == expected["text"]


def test_format_4_must_name_its_family(tmp_path):
    folder = shutil.copytree(STORED.parent / "format-4", tmp_path / "model")
    edit_config('"Parakeet"', '"Conformer"')(folder)
    with pytest.raises(ModelError, match="its network is not a Conformer"):
        sonant.load(folder)
    edit_config('"parakeet"', '"later"')(folder)
    with pytest.raises(ModelError, match=r"is 'later', .* A later Sonant may have its family"):
        sonant.load(folder)


@pytest.mark.parametrize("name", ["format-1-streaming", "format-2", "format-3", "format-4"])
def test_each_format_is_written_as_it_was(tmp_path, name):
    stored = STORED.parent / name
    if name == "format-3":
        save_voice(load_stored_voice(stored), tmp_path, "")
    elif name == "format-2":
        network, _, _, head = load_pretrained(stored)
        save_pretraining(without_head(network), head, tmp_path, "")
    else:
        save_model(load_model(stored), tmp_path, "")
    weights, configs = (
        [(folder / file).read_bytes() for folder in (tmp_path, stored)]
        for file in ("model.safetensors", "config.json")
    )
    assert weights[0] == weights[1]
    # The normaliser, which comes last, has gained keys.
    assert configs[0].partition(b'"text"')[0] == configs[1].partition(b'"text"')[0]


def test_a_transformers_model_survives_a_round_trip(small_wav2vec2, tmp_path):
    model = load_model(small_wav2vec2)
    save_model(model, tmp_path, "A card")
    assert load_model(tmp_path)[1:] == model[1:]
    before, after = (sonant.load(each).log_probs([CLIP]) for each in (small_wav2vec2, tmp_path))
    np.testing.assert_array_equal(before, after)


def edit_config(old, new):
    def edit(folder):
        (folder / "config.json").write_text((folder / "config.json").read_text().replace(old, new))

    return edit


def edit_weights(change):
    def edit(folder):
        weights = safetensors.numpy.load_file(folder / "model.safetensors")
        change(weights)
        safetensors.numpy.save_file(weights, folder / "model.safetensors")

    return edit


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (edit_config('"format_version": 1', '"format_version": 99'), "version 99.*Upgrade"),
        (edit_config('"num_layers": 1', '"num_layers": 2'), "has shape"),
        (edit_config('"num_layers": 1', '"num_layers": 1000000'), "num_layers"),
        (edit_config('"num_heads": 2', '"num_heads": 5'), "impossible model.*num_heads"),
        (edit_weights(lambda weights: weights.update({"head.bias": np.ones(1, "i1")})), "as I8"),
        (edit_config('"conformer"', '"transducer"'), "`network.type` is 'transducer', and must be"),
        (edit_config('"format_version": 1', '"format_version": 2'), "Conformer has no quantiser"),
        (edit_config("}", ""), "config.json is not valid"),
        (edit_weights(lambda weights: weights.pop("head.bias")), "lack the tensor head.bias"),
        (edit_weights(lambda weights: weights.update(tail=np.ones(1))), "tail"),
        (edit_weights(lambda weights: weights["head.bias"].fill(np.nan)), "head.bias.*NaN"),
        (lambda folder: (folder / "model.safetensors").write_bytes(b"cut"), "model.safetensors"),
        (lambda folder: (folder / "config.json").write_text("{}", "utf-16"), "Save it as UTF-8"),
        (lambda folder: (folder / "vocabulary.json").unlink(), "vocabulary.json"),
    ],
)
def test_damage_is_named(tmp_path, damage, message):
    folder = shutil.copytree(STORED, tmp_path / "model")
    damage(folder)
    with pytest.raises(ModelError, match=message):
        sonant.load(folder)
