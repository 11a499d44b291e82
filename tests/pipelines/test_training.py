"""`sonant.train` with a tiny model, on the synthetic demo corpus."""

import json
import tomllib
import warnings
from pathlib import Path

import pytest

import sonant
from sonant.errors import CorpusError, SonantWarning, UsageError

CORPUS = Path(__file__).parents[2] / "examples" / "demo-corpus"

pytestmark = [pytest.mark.xdist_group("training"), pytest.mark.optimized]


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def write_manifest(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.fixture(scope="module")
def rows():
    rows = read_lines(CORPUS / "test.jsonl")
    return [row | {"audio": str(CORPUS / row["audio"])} for row in rows]


@pytest.fixture(scope="module")
def run(rows, tiny_recipe, tmp_path_factory):
    """A short run on a corpus with three faulty rows: its folder, result and warnings."""
    folder = tmp_path_factory.mktemp("run")
    faulty = [
        {"id": "gone", "audio": "gone.wav", "text": "up"},
        rows[0] | {"id": "wordy", "text": "push up " * 20},
        # A second gives 25 frames as it is, and 23 when it is played faster.
        rows[0] | {"id": "tight", "text": "up" * 12, "offset": 0, "duration": 1},
    ]
    corpus = write_manifest(folder / "corpus.jsonl", rows + faulty)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = sonant.train(corpus, folder / "run", recipe=tiny_recipe, steps=30)
    return folder / "run", result, [str(warning.message) for warning in caught]


def test_the_run_folder(run):
    folder, result, _ = run
    lines = read_lines(folder / "metrics.jsonl")
    steps = [line for line in lines if "loss" in line]
    assert [line["step"] for line in steps] == list(range(1, 31))
    assert steps[-1]["loss"] < 0.7 * steps[0]["loss"]
    assert lines[-1] == {"step": 30, **{f"valid_{k}": v for k, v in result.validation.items()}}
    assert tomllib.loads((folder / "recipe.toml").read_text())["length"]["steps"] == 30
    assert "30 of 30" in (result.model / "README.md").read_text()


def test_the_saved_model_scores_as_it_did_in_validation(run):
    folder, result, _ = run
    score = sonant.evaluate(folder / "held_out.jsonl", folder)
    assert {"wer": score.wer, "cer": score.cer} == result.validation


def test_faulty_rows_are_named_and_counted(run):
    folder, result, (unread, always, sometimes) = run
    assert result.failed == ("gone",)
    assert "gone.wav" in unread
    assert always.startswith("1 of 31 utterances are too short for their transcript at every speed")
    assert "wordy" in always
    assert "at some speeds, and add no gradient then: tight." in sometimes
    problems = {row["id"]: row["problem"] for row in read_lines(folder / "problems.jsonl")}
    assert problems.keys() == {"gone", "wordy", "tight"}
    assert "1 of 3 speeds" in problems["tight"]
    assert sum(line.get("too_short", 0) for line in read_lines(folder / "metrics.jsonl")) >= 3


def test_the_recorded_recipe_repeats_the_run_exactly(run, tmp_path):
    folder, _, _ = run
    with pytest.warns(SonantWarning):
        sonant.train(folder.parent / "corpus.jsonl", tmp_path, recipe=folder / "recipe.toml")
    first, second = (each / "model" / "model.safetensors" for each in (folder, tmp_path))
    assert first.read_bytes() == second.read_bytes()


def test_a_used_folder_is_left_as_it_was(run):
    folder, _, _ = run
    before = {path: path.read_bytes() for path in folder.rglob("*.*")}
    with pytest.raises(UsageError, match="already exists"):
        sonant.train(CORPUS / "test.jsonl", folder)
    assert {path: path.read_bytes() for path in folder.rglob("*.*")} == before


def test_a_hundred_times_the_learning_rate_is_diagnosed(tiny_recipe, tmp_path):
    # At the default width: a very narrow model survives such a rate.
    settings = {"optimizer.learning_rate": 0.4, "model.size": 96, "model.hidden_size": 192}
    # Warnings are errors here, so the run ends with its diagnosis.
    with pytest.raises(SonantWarning, match=r"blank rate is [\d.]+%.*too high a learning rate"):
        sonant.train(
            CORPUS / "test.jsonl", tmp_path, recipe=tiny_recipe, settings=settings, steps=300
        )


@pytest.mark.parametrize(
    ("text", "message"), [("?!", "nothing to learn"), ("up" * 99, "Every utterance is too short")]
)
def test_a_corpus_with_nothing_to_learn(rows, tiny_recipe, tmp_path, text, message):
    corpus = write_manifest(tmp_path / "corpus.jsonl", [rows[0] | {"text": text}])
    with pytest.raises(CorpusError, match=message):
        sonant.train(corpus, tmp_path / "run", recipe=tiny_recipe)
    assert not list(tmp_path.glob("run/*"))


def test_a_validation_corpus_with_nothing_to_score_stops_the_run(rows, tiny_recipe, tmp_path):
    valid = write_manifest(tmp_path / "valid.jsonl", [rows[0] | {"text": ""}])
    with pytest.raises(CorpusError, match=r"valid\.jsonl has no utterance"):
        sonant.train(CORPUS / "test.jsonl", tmp_path / "run", recipe=tiny_recipe, valid=valid)


def test_a_run_stopped_before_its_first_step_can_start_again(rows, tiny_recipe, tmp_path):
    valid = write_manifest(tmp_path / "valid.jsonl", [rows[0], rows[1] | {"audio": "gone.wav"}])

    def interrupt(stage, done, total):
        if stage == "Training":
            # Not the training utterance of the same id.
            [problem] = read_lines(tmp_path / "run" / "problems.jsonl")
            assert problem["audio"].endswith("gone.wav")
            raise KeyboardInterrupt

    options = {"recipe": tiny_recipe, "valid": valid, "progress": interrupt}
    with pytest.warns(SonantWarning) as caught, pytest.raises(KeyboardInterrupt):
        sonant.train(CORPUS / "test.jsonl", tmp_path / "run", **options)
    assert str(caught[-1].message) == "Stopped after 0 of 600 steps. No model was saved."
    assert not list(tmp_path.glob("run/*"))
