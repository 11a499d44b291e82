"""What the training commands pass to the Python API, and what they print of its result."""

from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

import sonant as api

RESULT = {
    "summary": "A model",
    "steps": 7,
    "resumed_from": 3,
    "best_step": None,
    "validation": None,
    "initial_validation": None,
    "model": Path("run/model"),
    "failed": (),
}


@pytest.fixture
def call(sonant, monkeypatch):
    """Run a command with its function replaced. Returns the arguments, status and output."""
    # JAX has its devices already.
    monkeypatch.setattr("sonant.cli.process._use_cores_as_devices", lambda: None)

    def run(line, **result):
        function = mock.Mock(return_value=SimpleNamespace(**RESULT | result))
        with mock.patch.dict(vars(api), {line.split()[0].replace("-", "_"): function}):
            status, out, _ = sonant(*line.split())
        return function.call_args.kwargs, status, out

    return run


@pytest.mark.parametrize("command", ["train", "pretrain", "train-voice"])
def test_the_shared_options_reach_each_function(call, command):
    options = "--init a --recipe b --valid c --steps 7 --seed 0 --batch-seconds 2.5 --accumulate 2"
    options += " --pack --mesh 1,4,2 --checkpoint-every 3 --set model.size=144 --set a.type=adamw"
    expected = {
        "corpus": Path("corpus"), "out": Path("run"), "init": "a", "recipe": "b",
        "valid": Path("c"), "steps": 7, "seed": 0, "batch_seconds": 2.5, "accumulate": 2,
        "pack": True, "mesh": [1, 4, 2], "checkpoint_every": 3,
        "settings": {"model.size": 144, "a.type": "adamw"},
    }  # fmt: skip
    expected |= {"corpus": [Path("corpus")]} if command == "train" else {}
    arguments, *_ = call(f"{command} corpus --out run {options}")
    assert {name: arguments[name] for name in expected} == expected
    arguments, *_ = call(f"{command} corpus --out run")
    assert {name for name in expected if arguments[name]} == {"corpus", "out"}
    assert arguments["pack"] is None


def test_a_commands_own_options_reach_its_function(call):
    assert call("train corpus --out run --subwords 50")[0]["settings"] == {"data.subwords": 50}
    found = call("train corpus --out run --minutes 2.5 --noise a --impulses b --language de")[0]
    expected = {"minutes": 2.5, "noise": Path("a"), "impulses": Path("b"), "language": "de"}
    assert expected.items() <= found.items()
    assert call("train-voice corpus --out run --lexicon a.dict")[0]["lexicon"] == Path("a.dict")


def test_the_result_is_summarised_and_an_unread_recording_sets_the_status(call):
    _, status, out = call("train corpus --out run")
    assert (status, out[:2]) == (0, ["A model: 7 steps.", "It was resumed after step 3."])
    assert out[-1] == "The model is in run/model, and the report in run/report.html"
    _, status, out = call("train corpus --out run", resumed_from=7, failed=("a.wav",))
    assert status == 1 and "finished already" in out[1]
