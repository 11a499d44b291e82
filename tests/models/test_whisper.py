import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
import safetensors.numpy
import torch
import transformers

import sonant
from sonant.catalog import SHORT_NAMES
from sonant.core import Seq
from sonant.errors import ModelError, UsageError
from sonant.store import load_model
from sonant.store.folder import save_model
from sonant.store.locate import locate
from sonant.text.languages import parse_language

TINY = Path(__file__).parents[1] / "store" / "whisper"
DEMO = Path(__file__).parents[2] / "examples" / "demo-corpus" / "audio"
AS_TRANSFORMERS = {"precision": "float32", "vad": False, "fallback": False}


@pytest.fixture(scope="module")
def waves():
    return [sonant.read_audio(DEMO / f"train-00{n}.opus", 16_000) for n in (0, 3)]


@pytest.fixture
def copy(tmp_path):
    """A copy of the tiny model, with some keys of its JSON files changed. None deletes a key."""

    def make(**files):
        folder = shutil.copytree(TINY, tmp_path / "copy")
        for name, keys in files.items():
            merged = json.loads((path := folder / f"{name}.json").read_text()) | keys
            path.write_text(json.dumps({k: v for k, v in merged.items() if v is not None}))
        return folder

    return make


def theirs(folder, wave):
    model = transformers.WhisperForConditionalGeneration.from_pretrained(folder).float()
    processor = transformers.AutoProcessor.from_pretrained(folder)
    return model, processor, processor(wave, sampling_rate=16_000, return_tensors="pt")


def their_text(folder, wave, prompt=None, **options):
    model, processor, inputs = theirs(folder, wave)
    if prompt:
        options["prompt_ids"] = processor.get_prompt_ids(prompt, return_tensors="pt")
    tokens = model.generate(**inputs, **options)
    return processor.batch_decode(tokens, skip_special_tokens=True)[0].strip()


def our_text(folder, wave, **options):
    return (
        sonant.load(folder, **AS_TRANSFORMERS).transcribe(wave, sample_rate=16_000, **options).text
    )


@pytest.mark.parametrize("length", [250, 480_000])
def test_frames_and_logits_equal_those_of_transformers(length):
    wave = np.random.default_rng(0).normal(0, 0.1, length).astype(np.float32)
    ids = np.random.default_rng(1).integers(0, 290, (1, 9))
    model, _, inputs = theirs(TINY, wave)
    with torch.no_grad():
        expected = model(**inputs, decoder_input_ids=torch.tensor(ids))

    @jax.jit
    def run(network):
        frames = network(Seq.from_lengths(wave[None]))
        return frames.values, network.decode(Seq.from_lengths(ids), frames).values

    frames, logits = run(load_model(TINY).network)
    np.testing.assert_allclose(frames, expected.encoder_last_hidden_state, atol=2e-3)
    np.testing.assert_allclose(logits, expected.logits, atol=2e-3)


def test_greedy_text_is_that_of_transformers_with_each_option(waves):
    model, texts = sonant.load(TINY, **AS_TRANSFORMERS), set()
    cases = [{}, {"language": "en"}, {"language": "de", "task": "translate"}]
    cases += [{"language": "en", "prompt": "a b, and then some more"}]
    for options in cases:
        results = model.transcribe_all(waves, sample_rate=16_000, **options)
        expected = [their_text(TINY, wave, **options) for wave in waves]
        assert [each.text for each in results] == expected
        texts.update(expected)
    assert len(texts) > len(cases) + 2  # The audio and the options all count.


def test_an_export_and_a_saved_folder_are_the_same_model(waves, tmp_path):
    expected = their_text(TINY, waves[0])
    exported = sonant.export(TINY, tmp_path / "exported")
    save_model(load_model(TINY), tmp_path / "saved", "")
    assert their_text(exported, waves[0]) == expected
    assert our_text(exported, waves[0]) == our_text(tmp_path / "saved", waves[0]) == expected
    before, after = (safetensors.numpy.load_file(f / "model.safetensors") for f in (TINY, exported))
    assert before.keys() == after.keys()
    assert all(np.array_equal(before[name], after[name]) for name in before)


@pytest.mark.parametrize(
    ("keys", "options"),
    [
        ({"language": "<|en|>"}, {"language": "en"}),
        ({"language": "english", "task": "translate"}, {"language": "en", "task": "translate"}),
        ({"forced_decoder_ids": [[1, 284], [2, 289]]}, {"language": "en"}),
        ({"forced_decoder_ids": [[1, 284], [2, 288]]}, {"language": "en", "task": "translate"}),
    ],
)
def test_a_fine_tuned_model_uses_its_own_language_and_task(copy, waves, keys, options):
    assert our_text(copy(generation_config=keys), waves[0]) == their_text(TINY, waves[0], **options)


def test_every_name_that_transformers_gives_a_language_is_known():
    names = transformers.models.whisper.tokenization_whisper.TO_LANGUAGE_CODE
    codes = {name: parse_language(name) for name in names}
    assert codes == {name: "jv" if code == "jw" else code for name, code in names.items()}
    assert set(codes.values()) == set(SHORT_NAMES["whisper"].languages)


def test_a_folder_of_the_slow_tokenizer_with_a_teachers_alignment_heads(copy, waves):
    folder = copy(generation_config={"alignment_heads": [[7, 0], [24, 1]]})
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    added = {each["content"]: each["id"] for each in tokenizer["added_tokens"]}
    (folder / "vocab.json").write_text(json.dumps(tokenizer["model"]["vocab"]))
    (folder / "added_tokens.json").write_text(json.dumps(added))
    (folder / "tokenizer.json").unlink()
    assert our_text(folder, waves[0]) == their_text(TINY, waves[0])
    (folder / "vocab.json").unlink()
    with pytest.raises(ModelError, match=r"has no tokenizer\.json or vocab\.json"):
        sonant.load(folder)


def test_a_head_that_is_not_tied_is_read_and_exported(copy, waves, tmp_path):
    folder = copy(config={"tie_word_embeddings": False})
    tensors = safetensors.numpy.load_file(path := folder / "model.safetensors")
    head = tensors["model.decoder.embed_tokens.weight"].copy()
    head[:280] = head[279::-1].copy()
    safetensors.numpy.save_file(tensors | {"proj_out.weight": head}, path, {"format": "pt"})
    exported, expected = sonant.export(folder, tmp_path / "exported"), their_text(folder, waves[0])
    assert our_text(exported, waves[0]) == expected != their_text(TINY, waves[0])


def test_an_english_only_model_is_told_no_language(copy, waves):
    keys = dict.fromkeys(["lang_to_id", "task_to_id", "forced_decoder_ids"])
    folder = copy(generation_config=keys | {"is_multilingual": False})
    model = sonant.load(folder, language="en", task="transcribe", **AS_TRANSFORMERS)
    result = model.transcribe(waves[0], sample_rate=16_000)
    assert (result.text, result.language) == (their_text(folder, waves[0]), "en")
    with pytest.raises(UsageError, match=r"--language de is not a language of .*, which has en\."):
        model.check_options(language="de")
    with pytest.raises(UsageError, match=r"only to transcribe\. Use --model whisper-small"):
        model.check_options(task="translate")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"config": {"activation_function": "relu"}}, "sets activation_function to 'relu'"),
        ({"config": {"max_source_positions": 500}}, "runs only 1500"),
        ({"config": {"architectures": ["WhisperForAudioClassification"]}}, "half of a Whisper"),
        ({"config": {"vocab_size": 200}}, "tokens, but the model has 200"),
        ({"config": {"decoder_layers": 1}}, "config has no place for"),
        ({"config": {"tie_word_embeddings": False}}, r"lack the tensor proj_out\.weight"),
        ({"generation_config": {"language": "klingon"}}, "sets language to 'klingon'"),
        ({"generation_config": {"suppress_tokens": "all"}}, "suppress_tokens"),
    ],
)
def test_a_folder_that_would_give_wrong_words_is_refused(copy, files, message):
    with pytest.raises(ModelError, match=message):
        sonant.load(copy(**files))


def test_embeddings_cover_the_audio_and_no_more(waves):
    model = sonant.load(TINY, precision="float32")
    theirs_model, _, inputs = theirs(TINY, waves[0])
    expected = theirs_model.model.encoder(**inputs).last_hidden_state[0].detach()
    frames = model.embed(waves[0], sample_rate=16_000)
    assert len(frames) == pytest.approx(len(waves[0]) / 320, abs=1)
    np.testing.assert_allclose(frames, expected[: len(frames)], atol=2e-3)
    assert len(model.embed(np.resize(waves[0], 35 * 16_000), sample_rate=16_000)) == 35 * 50


@pytest.mark.slow
@pytest.mark.optimized
@pytest.mark.parametrize("name", ["whisper-tiny", "openai/whisper-tiny.en"])
def test_real_weights_give_the_tokens_and_the_text_of_transformers(name, data):
    folder, vocabulary = locate(name), load_model(name).vocabulary
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    text = "Dr. O'Neill's naïve café costs €1,250.99 — 今日は晴れ, สวัสดี, नमस्ते 🙂"
    assert vocabulary.encode(text) == tokenizer.encode(f" {text}", add_special_tokens=False)
    assert vocabulary.decode(vocabulary.encode("a <|endoftext|>")) == "a <|endoftext|>"
    languages = ["en"] if name.endswith(".en") else ["en", "de", "ja"]
    clips = [
        c for code in languages for c in sonant.read_corpus(data / f"languages/{code}.jsonl")[:3]
    ]
    waves = [sonant.read_audio(clip.audio, 16_000) for clip in clips]
    results = sonant.load(name, **AS_TRANSFORMERS).transcribe_all(waves, sample_rate=16_000)
    assert [each.text for each in results] == [their_text(folder, wave) for wave in waves]
