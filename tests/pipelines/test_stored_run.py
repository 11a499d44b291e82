"""`run-format-1` is a tiny run, stopped after 3 of 6 steps, as format version 1 stores it."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import sonant
from sonant.errors import SonantWarning, UsageError
from sonant.store import load_model

STORED = Path(__file__).parent / "run-format-1"
CORPUS = Path(__file__).parents[2] / "examples" / "demo-corpus" / "test.jsonl"


def test_format_1_resumes_to_the_losses_of_the_unbroken_run(tmp_path):
    run = shutil.copytree(STORED, tmp_path / "run")
    result = sonant.train(CORPUS, run, recipe=STORED / "recipe.toml", mesh=(1, 1, 1))
    lines = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    losses = [line["loss"] for line in lines if "loss" in line]
    assert result.resumed_from == 3
    assert losses == pytest.approx(json.loads(STORED.with_suffix(".json").read_text()), rel=1e-3)


def test_format_1_opens_as_a_model():
    network, vocabulary, _ = load_model(STORED)
    stored = safetensors.numpy.load_file(STORED / "model" / "model.safetensors")
    np.testing.assert_array_equal(network.head.weight, stored["head.weight"])
    assert vocabulary.decode(vocabulary.encode("push box up")) == "push box up"


def test_a_run_without_its_checkpoints_keeps_its_earlier_model(tmp_path):
    run = shutil.copytree(STORED, tmp_path / "run", ignore=shutil.ignore_patterns("checkpoints"))
    with pytest.warns(SonantWarning, match="starts again"):
        sonant.train(CORPUS, run, recipe=STORED / "recipe.toml", mesh=(1, 1, 1))
    weights = "model.safetensors"
    assert (run / "model.earlier" / weights).read_bytes() == (
        STORED / "model" / weights
    ).read_bytes()


def test_a_run_without_its_model_is_refused(tmp_path):
    run = shutil.copytree(STORED, tmp_path / "run", ignore=shutil.ignore_patterns("model"))
    with pytest.raises(UsageError, match="model is missing"):
        sonant.train(CORPUS, run, recipe=STORED / "recipe.toml")
