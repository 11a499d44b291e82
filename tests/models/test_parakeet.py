import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import tokenizers
import torch
import transformers

import sonant
from sonant.errors import ModelError
from sonant.models.parakeet import tokenizer
from sonant.recognition.encoder import Encoder
from sonant.store import load_model
from sonant.store.locate import locate
from sonant.text import Normalizer

STORED = Path(__file__).parents[1] / "store"


def sounds(length):
    """Tones that change every 100 ms, in faint noise."""
    rng = np.random.default_rng(length)
    hertz = np.repeat(rng.uniform(100, 4000, length // 1600 + 1), 1600)[:length]
    tones = 0.3 * np.sin(2 * np.pi * np.cumsum(hertz) / 16_000)
    return (tones + rng.normal(0, 0.01, length)).astype(np.float32)


def their_frames(folder, head, wave):
    model = getattr(transformers, f"ParakeetFor{head}").from_pretrained(folder)
    inputs = transformers.ParakeetFeatureExtractor.from_pretrained(folder)(
        wave, sampling_rate=16_000, return_tensors="pt"
    )
    with torch.no_grad():
        encoded = model.encoder(**inputs)
        hidden = encoded.last_hidden_state[:, : encoded.attention_mask.sum()]
        frames = (
            model.ctc_head(hidden).log_softmax(-1)
            if head == "CTC"
            else model.encoder_projector(hidden)
        )
    return frames[0].numpy()


@pytest.mark.parametrize("head", ["CTC", "TDT"])
def test_a_batch_equals_transformers_on_each_clip_alone(head):
    folder = STORED / f"parakeet-{head.lower()}"
    waves = [sounds(length) for length in (330, 1280, 12_799, 12_960, 40_000)]
    encoder = Encoder(load_model(folder).network, 20, "float32")
    for wave, actual in zip(waves, encoder(waves), strict=True):
        np.testing.assert_allclose(actual, their_frames(folder, head, wave), atol=3e-4)


def their_text(folder, head, wave):
    model = getattr(transformers, f"ParakeetFor{head}").from_pretrained(folder)
    processor = transformers.AutoProcessor.from_pretrained(folder)
    processor.decoder_type = processor.decoder_type or head.lower()
    output = model.generate(**processor(wave, sampling_rate=16_000, return_tensors="pt"))
    return processor.batch_decode(getattr(output, "sequences", output), skip_special_tokens=True)[0]


@pytest.mark.filterwarnings("ignore:Using the model-agnostic default")
@pytest.mark.parametrize("head", ["CTC", "RNNT", "TDT"])
def test_an_export_is_the_same_model_in_transformers_and_in_sonant(head, tmp_path):
    folder = STORED / f"parakeet-{head.lower()}"
    exported = sonant.export(folder, tmp_path / "exported")
    before, after = (
        safetensors.numpy.load_file(each / "model.safetensors") for each in (folder, exported)
    )
    assert before.keys() == after.keys()
    assert len({path.stat().st_mode for path in exported.iterdir()}) == 1
    for name in before:
        if "lstm.bias" in name:  # Only the sum of each pair counts.
            pair = name.replace("_hh", "_ih"), name.replace("_ih", "_hh")
            expected, actual = (sum(tensors[each] for each in pair) for tensors in (before, after))
        else:
            expected, actual = before[name], after[name]
        if "batches_tracked" not in name:
            np.testing.assert_allclose(actual, expected, atol=2e-7, strict=True, err_msg=name)
    wave = sounds(24_000)
    assert their_text(exported, head, wave) == their_text(folder, head, wave) != ""
    ours, again = load_model(folder), load_model(exported)
    assert (again.network.config, *again[1:]) == (ours.network.config, *ours[1:])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["parakeet", "parakeet-ctc"])
def test_an_exported_tokenizer_cuts_text_as_the_published_one(name, tmp_path):
    folder = locate(name)
    published = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    size = published.get_vocab_size()
    vocabulary = tokenizer.read_vocabulary(folder, size=size, blank=size - 1)
    tokenizer.write_tokenizer(vocabulary, tmp_path, padding=size - 1)
    written = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    rng = np.random.default_rng(0)
    for _ in range(300):
        text = vocabulary.decode(rng.integers(0, size, 20).tolist())
        assert written.decode(written.encode(text).ids) == text
        # The published one takes each digit for a special token, and adds a space after it.
        if not any(map(str.isdigit, text)):
            assert written.encode(text).ids == published.encode(text).ids, text


def test_the_vocabulary_tells_the_languages_and_the_form_of_the_text():
    english, european = (load_model(STORED / f"parakeet-{head}") for head in ("ctc", "tdt"))
    assert (english.network.config.languages, english.normalizer) == (("en",), Normalizer())
    assert len(european.network.config.languages) == 25
    assert european.normalizer == Normalizer(case="keep", remove_punctuation=False)


def change(file, path, value):
    """Sets the key at a dotted path of a JSON file."""

    def edit(folder):
        document = table = json.loads((folder / f"{file}.json").read_text())
        *parents, key = path.split(".")
        for parent in parents:
            table = table[parent]
        table[key] = value
        (folder / f"{file}.json").write_text(json.dumps(document))

    return edit


def respell(old, new):
    def edit(folder):
        path = folder / "tokenizer.json"
        path.write_text(path.read_text("utf-8").replace(old, new), "utf-8")

    return edit


def change_tensor(name, value):
    def edit(folder):
        tensors = safetensors.numpy.load_file(folder / "model.safetensors")
        safetensors.numpy.save_file(tensors | {name: value}, folder / "model.safetensors")

    return edit


def take_tokenizer(head):
    return lambda folder: shutil.copy(STORED / f"parakeet-{head}" / "tokenizer.json", folder)


VARIANCE = "encoder.layers.1.conv.norm.running_var"


@pytest.mark.parametrize(
    ("head", "damage", "message"),
    [
        ("tdt", change("config", "encoder_config", "large"), "encoder_config must be a table"),
        ("tdt", change("config", "encoder_config.hidden_act", "gelu"), "hidden_act to 'gelu'"),
        ("tdt", change("config", "encoder_config.subsampling_factor", 4), "runs only 8"),
        ("tdt", change("config", "encoder_config.conv_kernel_size", 8), "must be odd"),
        ("tdt", change("config", "encoder_config.hidden_size", "16"), "at `hidden_size`"),
        ("tdt", change("config", "encoder_config.num_attention_heads", 3), "impossible model"),
        ("tdt", change("config", "hidden_act", "tanh"), "hidden_act to 'tanh'"),
        ("tdt", change("config", "durations", None), "at `durations`"),
        ("tdt", change("config", "durations", [0]), "durations must have one above 0"),
        ("tdt", change("config", "max_symbols_per_step", 0), "at `max_symbols_per_step`"),
        ("tdt", change("config", "vocab_size", None), "at `vocab_size`"),
        ("tdt", change("config", "vocab_size", 10**12), "at `vocab_size`"),
        ("tdt", change("config", "blank_token_id", 5), "id 5 for the blank"),
        ("ctc", change("config", "pad_token_id", 500), "id 500 for the blank"),
        ("tdt", change("processor_config", "feature_extractor.hop_length", 80), "hop_length to"),
        ("tdt", change("processor_config", "feature_extractor.feature_size", 80), "runs only 16"),
        ("tdt", change("processor_config", "feature_extractor.preemphasis", 2), "preemphasis"),
        ("tdt", lambda folder: (folder / "tokenizer.json").unlink(), "Cannot read .*tokenizer"),
        ("tdt", respell('"vocab"', '"other"'), "tokenizer.json is not valid"),
        ("tdt", respell("é", "<0xC3>"), "none for single bytes"),
        ("tdt", respell("▁", "Ġ"), "SentencePiece's subwords"),
        ("tdt", take_tokenizer("ctc"), "has 46 tokens, but the model has 74"),
        ("ctc", take_tokenizer("tdt"), "has 74 tokens, but the model has 46"),
        ("ctc", change("config", "encoder_config.num_hidden_layers", 1), "no place for"),
        ("ctc", change_tensor(VARIANCE, np.full(16, -1, "f4")), "running_var is a variance"),
    ],
)
def test_an_odd_folder_is_refused_by_what_is_wrong(tmp_path, head, damage, message):
    folder = shutil.copytree(STORED / f"parakeet-{head}", tmp_path / "model")
    damage(folder)
    with pytest.raises(ModelError, match=message):
        load_model(folder)


def test_what_transformers_ignores_or_fills_in_is_accepted(tmp_path):
    for head, edit in {
        "rnnt": change("config", "durations", [0, 1, 2]),
        "ctc": change("config", "pad_token_id", None),
        "tdt": respell('{\n  "version"', '\N{BYTE ORDER MARK}{\r\n  "version"'),
    }.items():
        folder = shutil.copytree(STORED / f"parakeet-{head}", tmp_path / head)
        expected = load_model(folder)
        edit(folder)
        actual = load_model(folder)
        assert (actual.network.config, *actual[1:]) == (expected.network.config, *expected[1:])


@pytest.mark.parametrize("head", ["ctc", "tdt"])
def test_pretraining_is_refused_by_the_config_alone(tmp_path, head):
    shutil.copy(STORED / f"parakeet-{head}" / "config.json", tmp_path)
    with pytest.raises(ModelError, match=r"is a Parakeet, and only wav2vec 2\.0 can be pretrained"):
        sonant.pretrain("missing", tmp_path / "run", init=tmp_path)
