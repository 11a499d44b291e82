"""`sonant.train` with a tiny model, on the synthetic demo corpus."""

import json
import shutil
import signal
import tomllib
import warnings
from functools import partial
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import sonant
from sonant.errors import CorpusError, SonantWarning, TrainingError, UsageError
from sonant.records import no_progress
from sonant.runs.data import is_small, measure
from sonant.runs.problems import Problems

CORPUS = Path(__file__).parents[2] / "examples" / "demo-corpus"
OTHER_CLIP = CORPUS / "audio" / "train-000.opus"

pytestmark = pytest.mark.xdist_group("training")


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
        result = sonant.train(corpus, folder / "run", recipe=tiny_recipe, steps=30, mesh=(2, 1, 1))
    return folder / "run", result, [str(warning.message) for warning in caught]


def test_the_run_folder(run):
    folder, result, _ = run
    lines = read_lines(folder / "metrics.jsonl")
    steps = [line for line in lines if "loss" in line]
    assert [line["step"] for line in steps] == list(range(1, 31))
    assert steps[-1]["loss"] < 0.7 * steps[0]["loss"]
    scores = [line for line in lines if "loss" not in line]
    assert {
        "step": result.best_step,
        **{f"valid_{k}": v for k, v in result.validation.items()},
    } in scores
    assert result.validation["cer"] == min(line["valid_cer"] for line in scores)
    assert (folder / "checkpoints" / str(result.best_step)).is_dir()
    assert tomllib.loads((folder / "recipe.toml").read_text())["length"]["steps"] == 30
    best = f"CER {result.validation['cer']:.2%}, at step {result.best_step}"
    assert best in (folder / "report.html").read_text()
    assert f"{result.best_step} of 30" in (result.model / "README.md").read_text()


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


def test_tensorboard_reads_each_step_once(run):
    events = EventAccumulator(str(run[0])).Reload()
    expected = [line["loss"] for line in read_lines(run[0] / "metrics.jsonl") if "loss" in line]
    assert [event.value for event in events.Scalars("loss")] == pytest.approx(expected)
    assert [event.step for event in events.Scalars("valid_cer")] == [10, 20, 30]


def test_ctrl_c_and_a_damaged_checkpoint_change_nothing_in_a_run_of_the_recorded_recipe(
    run, tmp_path
):
    folder, result, _ = run

    def train(**options):
        corpus, recipe = folder.parent / "corpus.jsonl", folder / "recipe.toml"
        return sonant.train(corpus, tmp_path, recipe=recipe, **options)

    def interrupt(stage, done, total):
        if stage.startswith("Training") and done == 17:
            with pytest.raises(UsageError, match="Another run is training"):
                train()
            signal.raise_signal(signal.SIGINT)

    with pytest.warns(SonantWarning) as caught, pytest.raises(KeyboardInterrupt):
        train(progress=interrupt)
    assert str(caught[-1].message).startswith("Stopped and saved after 17 of 30 steps.")
    assert "17 of 30" in (tmp_path / "report.html").read_text()
    (tmp_path / "checkpoints" / "17" / "manifest.ocdbt").write_bytes(b"")
    with (tmp_path / "metrics.jsonl").open("a") as file:
        file.write('{"step": 18, "lo')
    with pytest.warns(SonantWarning) as caught:
        resumed = train(checkpoint_every=7)
    assert str(caught[-1].message).endswith("Falling back to step 10.")
    assert (resumed.resumed_from, resumed.validation) == (10, result.validation)
    lines = [
        [x | {"seconds": 0} for x in read_lines(f / "metrics.jsonl")] for f in (folder, tmp_path)
    ]
    assert lines[0] == lines[1]
    assert len(EventAccumulator(str(tmp_path)).Reload().Scalars("loss")) == 30
    first, second = (each / "model" / "model.safetensors" for each in (folder, tmp_path))
    assert first.read_bytes() == second.read_bytes()


@pytest.mark.filterwarnings("ignore::sonant.errors.SonantWarning")
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1}, "--seed was 0, and is now 1"),
        ({"batch_seconds": 9}, "--batch-seconds was 8.0, and is now 9.0"),
        ({"steps": 29}, "may only grow"),
        ({"settings": {"optimizer.type": "adamw"}}, "optimizer.type was muon"),
        ({"settings": {"model.size": 16}}, "model.size was 32"),
        ({"settings": {"layout.meesh": [1, 1, 1]}}, "Did you mean layout.mesh"),
        ({"init": CORPUS.parents[1] / "tests" / "store" / "format-1"}, "--init had other weights"),
        ({"corpus": CORPUS / "test.jsonl"}, "its corpus had 31 usable utterances, and now has 29"),
        ("valid", "holds another run"),
        ({"mesh": (1, 64, 1)}, "needs 64 devices"),
        ("text", "other ids, transcripts"),
    ],
)
def test_a_resume_with_a_change_leaves_the_folder_as_it_was(
    run, tiny_recipe, tmp_path, change, message
):
    folder, corpus = run[0], run[0].parent / "corpus.jsonl"
    if change == "text":
        edited = [row | {"text": row["text"].replace("u", "o")} for row in read_lines(corpus)]
        change = {"corpus": write_manifest(tmp_path / "edited.jsonl", edited)}
    elif change == "valid":
        other = [{"audio": str(OTHER_CLIP), "text": "up"}]
        change = {"valid": write_manifest(tmp_path / "valid.jsonl", other)}

    def contents():
        return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}

    before = contents()
    with pytest.raises(UsageError, match=message):
        sonant.train(**{"corpus": corpus, "out": folder, "recipe": tiny_recipe} | change)
    assert contents() == before


def test_a_large_corpus_is_planned_from_its_stated_durations(rows, tmp_path, monkeypatch):
    monkeypatch.setattr("sonant.runs.data._DECODED_UTTERANCES", 2)
    stated = [
        sonant.Utterance("unopened", tmp_path / "gone.wav", duration=2),
        sonant.Utterance("long", tmp_path / "gone.wav", duration=1e12),
        sonant.Utterance("unstated", Path(rows[0]["audio"])),
    ]
    with pytest.warns(SonantWarning, match="longer than 40 s: long"):
        limits = {"sample_rate": 16_000, "max_seconds": 40}
        _, lengths, _ = measure(stated, **limits, problems=Problems(tmp_path), progress=no_progress)
    assert (is_small(stated), is_small(stated[:1]), lengths[0]) == (False, True, 33_600)
    assert 0 <= lengths[1] - len(sonant.read_audio(rows[0]["audio"], 16_000)) < 3_200


@pytest.mark.filterwarnings("ignore::sonant.errors.SonantWarning")
def test_a_large_corpus_stops_without_audio_and_remembers_what_it_left_out(
    rows, tmp_path, monkeypatch
):
    monkeypatch.setattr("sonant.runs.data._DECODED_UTTERANCES", 2)
    stated = [{"id": f"u{n}", "audio": f"{n}.opus", "text": "up", "duration": 3} for n in range(3)]
    corpus = write_manifest(tmp_path / "corpus.jsonl", stated)
    recipe = Path(__file__).parent / "run-format-1" / "recipe.toml"
    train = partial(sonant.train, corpus, tmp_path / "run", recipe=recipe, mesh=(1, 1, 1))
    with pytest.raises(TrainingError, match="No audio could be read"):
        train()
    shutil.rmtree(tmp_path / "run")
    for name in ("0.opus", "1.opus"):
        shutil.copy(rows[0]["audio"], tmp_path / name)
    assert train().failed == train().failed == ("u2",)


@pytest.mark.slow
@pytest.mark.optimized
def test_a_hundred_times_the_learning_rate_is_diagnosed(tiny_recipe, tmp_path):
    # At the default width: a very narrow model survives such a rate.
    settings = {"optimizer.learning_rate": 0.4, "model.size": 96, "model.hidden_size": 192}
    # Warnings are errors here, so the run ends with its diagnosis.
    with pytest.raises(SonantWarning, match=r"blank rate is [\d.]+%.*too high a learning rate"):
        sonant.train(
            CORPUS / "test.jsonl",
            tmp_path,
            recipe=tiny_recipe,
            settings=settings,
            steps=300,
            mesh=(1, 1, 1),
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
    valid = write_manifest(tmp_path / "valid.jsonl", [{"audio": str(OTHER_CLIP), "text": ""}])
    with pytest.raises(CorpusError, match=r"valid\.jsonl has no utterance"):
        sonant.train(CORPUS / "test.jsonl", tmp_path / "run", recipe=tiny_recipe, valid=valid)
