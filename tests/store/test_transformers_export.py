"""Transformers can tokenise any text with an exported tokenizer, and train on it."""

import json

import numpy as np
import pytest
import torch
import transformers

import sonant
from sonant.store import StoredModel, load_model, save_model
from sonant.text import Vocabulary


@pytest.mark.parametrize("letters", [" abcdef", " |abcde", "一二三四五六七", "abcdef|"])
def test_an_unknown_character_has_a_token_that_never_wins(small_wav2vec2, tmp_path, letters):
    start, vocabulary = load_model(small_wav2vec2), Vocabulary.from_texts([letters])
    assert len(vocabulary) == len(start.vocabulary)
    save_model(StoredModel(start.network, vocabulary, start.normalizer), tmp_path / "ours", "")
    folder = sonant.export(tmp_path / "ours", tmp_path / "theirs")

    processor = transformers.AutoProcessor.from_pretrained(folder)
    model, tokenizer = transformers.AutoModelForCTC.from_pretrained(folder), processor.tokenizer
    tokens = json.loads((folder / "vocab.json").read_text())
    known = letters[2]
    labels = tokenizer(f"{known}é {known}", return_tensors="pt").input_ids
    assert labels.tolist() == [[tokens[each] for each in (known, "<unk>", "|", known)]]
    assert len(tokens) == model.config.vocab_size and tokens["<unk>"] != tokenizer.pad_token_id

    samples = np.random.default_rng(0).normal(size=8_000).astype(np.float32)
    inputs = processor(samples, sampling_rate=16_000, return_tensors="pt")
    output = model(**inputs, labels=labels)
    output.loss.backward()
    assert torch.isfinite(output.loss) and model.lm_head.bias.grad[tokens["<unk>"]] < 0
    added = output.logits.softmax(-1)[..., len(vocabulary) :]
    assert added.max() < 1e-8

    again = load_model(folder)
    size = len(vocabulary)
    assert list(map(again.vocabulary.spell, range(size))) == list(
        map(vocabulary.spell, range(size))
    )
    np.testing.assert_array_equal(again.network.head.bias[:size], start.network.head.bias)
    if letters == " abcdef":  # Once is enough, since it compiles.
        ours, theirs = (
            sonant.load(each).transcribe(samples, sample_rate=16_000).text
            for each in (tmp_path / "ours", folder)
        )
        assert ours == theirs == " ".join(processor.decode(output.logits[0].argmax(-1)).split())
        assert ours


def test_export_clears_what_a_killed_one_left(small_wav2vec2, tmp_path):
    for name, file in [("0123abcd", ".model.safetensors.89abcdef.tmp"), ("4567abcd", "notes.txt")]:
        (tmp_path / f".out.{name}.tmp").mkdir()
        (tmp_path / f".out.{name}.tmp" / file).touch()
    sonant.export(small_wav2vec2, tmp_path / "out")
    assert sorted(path.name for path in tmp_path.iterdir()) == [".out.4567abcd.tmp", "out"]
