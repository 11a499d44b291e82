import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch
import transformers

import sonant
from sonant.errors import ModelError
from sonant.store import load_model, load_pretrained

WAVES = [np.random.default_rng(n).normal(0.1, 0.2, n).astype(np.float32) for n in (3000, 15_000)]
POSITIONS = "wav2vec2.encoder.pos_conv_embed.conv"


@pytest.fixture
def folder(small_wav2vec2, tmp_path):
    return shutil.copytree(small_wav2vec2, tmp_path / "model")


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def edit_weights(folder, change):
    weights = safetensors.numpy.load_file(folder / "model.safetensors")
    change(weights)
    safetensors.numpy.save_file(weights, folder / "model.safetensors")


def log_probs(folder):
    return np.concatenate(sonant.load(folder).log_probs(WAVES, sample_rate=16_000))


@pytest.mark.parametrize(
    "options",
    [{}, {"feat_extract_norm": "layer", "do_stable_layer_norm": True, "conv_bias": True}],
    ids=["group norm, post-norm", "layer norm, pre-norm"],
)
def test_a_batch_equals_transformers_on_each_clip_alone(save_wav2vec2, options):
    folder, theirs = save_wav2vec2(**options)
    processor = transformers.Wav2Vec2Processor.from_pretrained(folder)
    ours = sonant.load(folder, batch_seconds=2)
    for wave, actual in zip(WAVES, ours.log_probs(WAVES, sample_rate=16_000), strict=True):
        with torch.no_grad():
            inputs = processor(wave, sampling_rate=16_000, return_tensors="pt").input_values
            expected = theirs(inputs).logits[0].log_softmax(-1)
        np.testing.assert_allclose(actual, expected, atol=1e-4)
    assert ours.vocabulary.blank == 5
    assert ours.vocabulary.decode(range(8)) == "ABC"
    assert ours.normalizer("Cab!") == "CAB"


def test_both_spellings_of_weight_norm_give_equal_output(folder):
    spellings = [
        [f"{POSITIONS}.weight_g", f"{POSITIONS}.weight_v"],
        [f"{POSITIONS}.parametrizations.weight.original{n}" for n in (0, 1)],
    ]

    def respell(weights):
        old, new = spellings if spellings[0][0] in weights else spellings[::-1]
        weights.update({name: weights.pop(before) for before, name in zip(old, new, strict=True)})

    expected = log_probs(folder)
    edit_weights(folder, respell)
    np.testing.assert_array_equal(log_probs(folder), expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_sharded_half_precision_weights(folder, dtype):
    model = transformers.Wav2Vec2ForCTC.from_pretrained(folder).to(dtype)
    (folder / "model.safetensors").unlink()
    model.save_pretrained(folder, max_shard_size="4KB")
    assert len(list(folder.glob("*.safetensors"))) > 1
    head = load_model(folder).network.head.weight
    np.testing.assert_array_equal(head, model.lm_head.weight.detach().float().T)


NAME = "wav2vec2.encoder.layers.1.attention.k_proj.bias"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda weights: weights.pop(NAME), f"lack the tensor {NAME}"),
        (lambda weights: weights.update({NAME: np.zeros(3, "f")}), rf"{NAME}.*\(3,\).*\(16,\)"),
        (lambda weights: weights.update({NAME: np.full(16, np.nan, "f")}), f"{NAME}.*NaN"),
        (lambda weights: weights.pop("lm_head.weight"), "no CTC head"),
    ],
)
def test_a_bad_tensor_is_named(folder, change, message):
    edit_weights(folder, change)
    with pytest.raises(ModelError, match=message):
        load_model(folder)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "bark"}, "of type 'bark'"),
        ({"add_adapter": True}, "add_adapter"),
        ({"hidden_act": "relu"}, "hidden_act"),
        ({"num_hidden_layers": 10**9}, "num_hidden_layers"),
        ({"num_hidden_layers": 1}, "layers.1"),
        ({"num_attention_heads": 3}, "num_heads.*divisor"),
        ({"conv_kernel": [10]}, "as many"),
        ({"vocab_size": 10**9}, "vocab.json has 8 tokens"),
    ],
)
def test_a_config_that_cannot_be_followed_is_refused(folder, changes, message):
    edit_json(folder / "config.json", **changes)
    with pytest.raises(ModelError, match=message):
        load_model(folder)


def test_conformer_layers_are_read_only_as_they_were_exported(tmp_path):
    stored = Path(__file__).parent / "format-2"
    folder = sonant.export(stored, tmp_path / "model")
    assert load_pretrained(folder).network.config.depthwise_kernel

    name = "wav2vec2_conformer.encoder.layers.0.conv_module.batch_norm.running_mean"
    edit_weights(folder, lambda weights: weights[name].fill(0.1))
    with pytest.raises(ModelError, match=f"{name} belongs to a trained batch norm"):
        load_pretrained(folder)
    edit_json(folder / "config.json", position_embeddings_type="rotary")
    with pytest.raises(ModelError, match="sets position_embeddings_type to 'rotary'"):
        load_pretrained(folder)


@pytest.mark.parametrize("name", ["config.json", "vocab.json", "model.safetensors"])
def test_a_truncated_or_missing_file_is_named(folder, name):
    (folder / name).write_bytes((folder / name).read_bytes()[:-9])
    with pytest.raises(ModelError, match=name):
        load_model(folder)
    (folder / name).unlink()
    with pytest.raises(ModelError, match=name):
        load_model(folder)


def test_a_file_that_is_no_checkpoint_is_named(folder):
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(ModelError, match="is not a PyTorch checkpoint"):
        load_model(folder)


def write_files(folder, files):
    """None removes a file."""
    for name, content in files.items():
        (folder / name).unlink(missing_ok=True)
        if content is not None:
            (folder / name).write_text(json.dumps(content))


RAW, NARROW = {"do_normalize": False}, {"sampling_rate": 8_000}


@pytest.mark.parametrize(
    "processor",
    [
        {"feature_extractor": RAW},
        {"audio_processor": RAW},
        {"feature_extractor": {}},
        {"processor_class": "Wav2Vec2Processor"},
        None,
    ],
)
def test_the_feature_extractor_is_the_one_that_transformers_takes(folder, processor):
    write_files(folder, {"processor_config.json": processor, "preprocessor_config.json": NARROW})
    theirs = transformers.Wav2Vec2FeatureExtractor.from_pretrained(folder)
    ours = load_model(folder).network.config
    assert ours.sample_rate == theirs.sampling_rate
    assert ours.normalize_waveform == theirs.do_normalize


SPECIAL = {"pad_token": "[PAD]", "unk_token": {"content": "[UNK]"}}
SWAPPED = {"pad_token": "C", "unk_token": "[UNK]", "bos_token": "[PAD]"}
ADDED = {"é": 6, "</s>": 7}
LISTED = {"added_tokens_decoder": {"6": {"content": "ß"}, "7": {"content": "</s>"}}}


@pytest.mark.parametrize(
    ("config", "special", "text"),
    [
        (None, SPECIAL, "A BCé"),
        (None, SPECIAL | {"word_delimiter_token": "B"}, "A| Cé"),
        (SWAPPED | {"do_lower_case": True}, SPECIAL, "a bcé"),
        (SWAPPED, None, "A Bé"),
        (SWAPPED | LISTED, SPECIAL, "A Bß"),
    ],
)
def test_the_tokens_are_those_that_transformers_takes(folder, config, special, text):
    files = {"tokenizer_config.json": config, "special_tokens_map.json": special}
    write_files(folder, files | {"added_tokens.json": ADDED})
    edit_json(folder / "config.json", pad_token_id=0)
    theirs = transformers.Wav2Vec2CTCTokenizer.from_pretrained(folder)
    ours, ids = load_model(folder).vocabulary, [1, 0, 2, 3, 4, 5, 6, 7]
    silent = {theirs.unk_token_id, theirs.bos_token_id, theirs.eos_token_id}
    assert ours.blank == theirs.pad_token_id
    assert ours.decode(ids) == theirs.decode([id for id in ids if id not in silent]) == text


def test_json_files_as_windows_saves_them(folder):
    write_files(folder, {"tokenizer_config.json": None, "special_tokens_map.json": SPECIAL})
    write_files(folder, {"added_tokens.json": ADDED})
    expected = load_model(folder)
    for path in folder.glob("*.json"):
        text = json.dumps(json.loads(path.read_text()), indent="\t", ensure_ascii=False)
        path.write_text(f"{text}\n\n", encoding="utf-8-sig", newline="\r\n")
    found = load_model(folder)
    assert found.vocabulary == expected.vocabulary
    assert found.network.config == expected.network.config


def test_a_broken_link_is_not_taken_for_a_file_that_the_model_lacks(folder):
    (folder / "tokenizer_config.json").unlink()
    (folder / "tokenizer_config.json").symlink_to("../../blobs/gone")
    with pytest.raises(ModelError, match=r"Cannot read .*tokenizer_config\.json"):
        load_model(folder)
