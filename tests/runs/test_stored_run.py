"""Each `run-format-N*` is a tiny run, stopped after 3 of 6 steps, as format version N stores it.

The JSON file beside it has the losses of the same run without the stop. The run of format 2 caches
no features, and is from before `fit` took `trainable`, so its checkpoint holds frozen weights.
"""

import hashlib
import json
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import sonant
from sonant.errors import SonantWarning, UsageError
from sonant.runs.data import MeasuredCorpus
from sonant.runs.folder import Fingerprint
from sonant.runs.resume_check import corpus_fingerprint
from sonant.store import load_model

STORED = Path(__file__).parent / "run-format-1"
CORPUS = Path(__file__).parents[2] / "examples" / "demo-corpus" / "test.jsonl"
WAV2VEC2 = STORED.parents[1] / "store" / "format-1-wav2vec2"


def column(path, key):
    return [row[key] for row in map(json.loads, path.read_text().splitlines()) if key in row]


def test_format_1_resumes_to_the_losses_of_the_unbroken_run(tmp_path):
    run = shutil.copytree(STORED, tmp_path / "run")
    result = sonant.train(CORPUS, run, recipe=STORED / "recipe.toml", mesh=(1, 1, 1))
    losses = column(run / "metrics.jsonl", "loss")
    assert result.resumed_from == 3
    assert losses == pytest.approx(json.loads(STORED.with_suffix(".json").read_text()), rel=1e-3)


@pytest.mark.filterwarnings("ignore:The corpus has 6 speakers")
@pytest.mark.parametrize(
    ("version", "kind", "command", "init"),
    [
        (1, "fine-tuning", "train", WAV2VEC2),
        (1, "pretraining", "pretrain", None),
        (1, "voice", "train_voice", None),
        (2, "fine-tuning", "train", WAV2VEC2),
    ],
)
def test_a_run_resumes_by_its_own_command_on_its_own_split(tmp_path, version, kind, command, init):
    stored = STORED.with_name(f"run-format-{version}-{kind}")
    unbroken = json.loads(stored.with_suffix(".json").read_text())
    run = shutil.copytree(stored, tmp_path / "run")
    options = {"init": init, "settings": unbroken["settings"], "steps": 6, "mesh": (1, 1, 1)}
    result = getattr(sonant, command)(CORPUS, run, **options)
    assert result.resumed_from == 3
    assert column(run / "metrics.jsonl", "loss") == pytest.approx(unbroken["losses"], rel=1e-3)
    assert result.validation == pytest.approx(unbroken["validation"], abs=5e-3)
    assert column(run / "held_out.jsonl", "id") == column(stored / "held_out.jsonl", "id")
    assert json.loads((run / "run.json").read_text())["format_version"] == version
    assert "model.frozen." not in (run / "checkpoints" / "6" / "_CHECKPOINT_METADATA").read_text()


def test_a_run_that_took_a_whole_checkpoint_for_damaged_goes_on_from_it(tmp_path):
    """As a release left it that could not restore under brackets, and had started again."""
    run = shutil.copytree(STORED, tmp_path / "thesis [v2]" / "run")
    (run / "checkpoints" / "3").rename(run / "checkpoints" / "3.unreadable")
    (run / "samples.json").unlink()
    (run / "model").rename(run / "model.earlier")
    lines = (run / "metrics.jsonl").rename(run / "model.earlier" / "metrics.jsonl").read_text()
    (run / "metrics.jsonl").write_text(lines.splitlines(keepends=True)[0])
    with warnings.catch_warnings(action="ignore", category=SonantWarning):
        result = sonant.train(CORPUS, run, recipe=STORED / "recipe.toml", mesh=(1, 1, 1))
    assert (result.resumed_from, (run / "model.earlier").exists()) == (3, False)
    assert column(run / "metrics.jsonl", "step") == [1, 2, 3, 4, 5, 6]


class Planned(Exception):
    pass


def plan(corpus, run):
    def stop(stage, *_):
        if stage == "Compiling":
            raise Planned

    sonant.train(corpus, run, recipe=STORED / "recipe.toml", mesh=(1, 1, 1), progress=stop)


@pytest.fixture
def rows():
    rows = map(json.loads, CORPUS.read_text().splitlines())
    return [row | {"audio": str(CORPUS.parent / row["audio"])} for row in rows]


@pytest.mark.filterwarnings("ignore::sonant.errors.SonantWarning")
def test_format_1_reads_its_corpus_as_it_did_and_refuses_another(tmp_path, rows):
    run, corpus = shutil.copytree(STORED, tmp_path / "run"), tmp_path / "corpus.jsonl"
    ignored = [{"start": 60, "end": 62, "split": ("train", "test")[n % 2]} for n in range(30)]
    corpus.write_text("\n".join(json.dumps(a | b) for a, b in zip(rows, ignored, strict=True)))
    with pytest.raises(Planned):
        plan(corpus, run)
    corpus.write_text("\n".join(json.dumps(row | {"text": "up"}) for row in rows))
    with pytest.raises(UsageError, match="other ids, transcripts"):
        plan(corpus, run)


@pytest.mark.slow
def test_format_1_goes_on_when_timestamps_lengthen_a_recording(tmp_path, rows, data):
    run, corpus = shutil.copytree(STORED, tmp_path / "run"), tmp_path / "corpus.jsonl"
    rows[0]["audio"] = str(data / "reports" / "late-sound.mkv")
    corpus.write_text("\n".join(map(json.dumps, rows)))
    with pytest.warns(SonantWarning) as caught, pytest.raises(Planned):
        plan(corpus, run)
    assert "have gaps or several tracks" in str(caught[0].message)


def test_a_corpus_is_the_same_to_any_number_of_processes():
    one, several = (
        MeasuredCorpus([sonant.Utterance("a", CORPUS)], np.array([7], dtype), exact=True)
        for dtype in (np.int32, np.int64)
    )
    assert corpus_fingerprint(one) == corpus_fingerprint(several)
    digest = hashlib.sha256(several.num_samples.tobytes() + b"a\0None\0None\0").hexdigest()
    stored = Fingerprint(digest, "1 usable utterances")
    assert corpus_fingerprint(one, stored) == stored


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
