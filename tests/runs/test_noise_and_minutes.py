"""`--noise`, `--impulses` and `--minutes`, and a transducer that is trained from scratch."""

import json
import tomllib
from pathlib import Path

import numpy as np
import pytest
import soundfile

import sonant
from sonant.errors import CorpusError, SonantWarning, UsageError
from sonant.records import no_progress
from sonant.runs.folder import RunFolder
from sonant.runs.prepared import Sources
from sonant.runs.train import prepare
from sonant.training.pace import Pace, steps_within

CORPUS = Path(__file__).parents[2] / "examples" / "demo-corpus" / "test.jsonl"

pytestmark = pytest.mark.xdist_group("training")


def write_sounds(folder, *seconds, level=0.1):
    (folder / "below").mkdir(parents=True)
    for number, each in enumerate(seconds):
        samples = np.random.default_rng(number).normal(0, level, (int(each * 8_000), 2))
        soundfile.write(folder / "below" / f"{number}.WAV", samples, 8_000)
    return folder


def losses(run):
    lines = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return [line["loss"] for line in lines if "loss" in line]


def test_training_audio_gets_other_noise_in_each_epoch_whatever_was_loaded_before(
    tiny_recipe, tmp_path
):
    sounds = {
        "noise": write_sounds(tmp_path / "n", 1, 70),
        "impulses": write_sounds(tmp_path / "i", 0.2),
    }

    def load(name, epochs, **sounds):
        sources = Sources(CORPUS, None, None, tiny_recipe, {"data.noise_share": 1}, **sounds)
        with RunFolder(tmp_path / name) as run:
            dataset = prepare(sources, run, no_progress).batches.dataset
            return {epoch: dataset.load(3, 1, epoch) for epoch in epochs}

    clean, noisy, again = load("a", [0]), load("b", [0, 1], **sounds), load("c", [1, 0], **sounds)
    np.testing.assert_equal(noisy, again)
    assert noisy[0].shape == clean[0].shape
    assert min(np.abs(noisy[0] - each).mean() for each in (noisy[1], clean[0])) > 0.05


@pytest.mark.parametrize(
    ("option", "make", "error", "message"),
    [
        ("noise", lambda path: None, UsageError, "does not exist"),
        ("noise", Path.mkdir, CorpusError, "holds no audio files"),
        ("noise", lambda path: write_sounds(path, 1, level=0), CorpusError, "only silence"),
        ("noise", lambda path: path.write_text("text"), CorpusError, "is unusable"),
        (
            "impulses",
            lambda path: write_sounds(path, 1, 21),
            CorpusError,
            "1.WAV, which lasts 21 s",
        ),
    ],
)
def test_bad_sounds_are_refused(tmp_path, option, make, error, message):
    make(tmp_path / "sounds")
    with pytest.raises(error, match=message):
        sonant.train(CORPUS, tmp_path / "run", **{option: tmp_path / "sounds"})
    assert not (tmp_path / "run").exists()


def test_the_steps_that_fit_pay_for_compiling_validating_and_the_first_epoch():
    pace = Pace(step=1, first_load=3, first_call=10, validation=5)
    fitting = [steps_within(s, pace, per_epoch=10, shapes=2, validations=4) for s in (9, 60, 200)]
    assert fitting == [0, 5, 130]


def test_a_budget_that_is_spent_already_makes_a_few_steps_and_the_run_keeps_them(
    tiny_recipe, tmp_path
):
    def train(**options):
        return sonant.train(CORPUS, tmp_path / "run", recipe=tiny_recipe, mesh=(2, 1, 1), **options)

    with pytest.warns(SonantWarning, match="too little time"):
        assert train(minutes=1e-4).steps == 10
    assert tomllib.loads((tmp_path / "run" / "recipe.toml").read_text())["length"]["steps"] == 10
    assert train(minutes=1e-4).resumed_from == train().resumed_from == 10
    with pytest.raises(UsageError, match=r"--minutes was 0\.0001, and is now 5"):
        train(minutes=5)
    with pytest.raises(UsageError, match="--noise was not given, and is now 1 files"):
        train(noise=write_sounds(tmp_path / "noise", 1))


@pytest.mark.slow
@pytest.mark.optimized
@pytest.mark.parametrize("durations", [[], [0, 1, 2, 3, 4]])
def test_a_conformer_transducer_learns_in_noise_and_scores_as_it_did_in_validation(
    tmp_path, durations
):
    result = sonant.train(
        CORPUS.with_name("train.jsonl"),
        tmp_path / "run",
        recipe="conformer-transducer",
        settings={"model.durations": durations, "model.num_layers": 2, "data.num_shapes": 1},
        valid=CORPUS,
        noise=write_sounds(tmp_path / "noise", 5),
        steps=400,
        mesh=(2, 1, 1),
    )
    assert result.validation["cer"] < 0.15
    scored = sonant.evaluate(CORPUS, sonant.load(result.model, precision="float32", vad=False))
    assert scored.cer == pytest.approx(result.validation["cer"], abs=0.01)
