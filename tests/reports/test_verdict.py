import shlex

import numpy as np
import pytest

from sonant.reports.verdict import Command, Outcome, judge

COMMAND = Command("train", ["my corpus.jsonl"], {"out": "run", "pack": None}, {"data.speeds": [1]})


def verdict(cers, *, first=100, loss_falls=True, words=2_000, **outcome):
    steps = first + 100 * np.arange(len(cers))
    every = np.arange(1.0, steps[-1] + 1)
    curves = {
        "loss": (every, 1 / every if loss_falls else every),
        "valid_cer": (steps, np.array(cers)),
    }
    best = int(steps[np.argmin(cers)])
    return judge(
        curves,
        Outcome(
            best_by="cer",
            best_step=best,
            valid_words=words,
            command=COMMAND,
            learning_rate=3e-3,
            **outcome,
        ),
    )


@pytest.mark.parametrize(
    ("cers", "options", "title", "sureness", "command"),
    [
        ([0.6, 0.1, 0.1], {}, "The model learned", "is clear", "sonant evaluate"),
        ([0.6, 0.3, 0.1], {}, "still improving", "is clear", "--steps 600"),
        ([0.2, 0.19], {"first": 0, "words": 50}, "The model learned", "not sure", "evaluate"),
        ([0.6, 0.1, 0.2], {}, "overfitted", "is clear", "evaluate"),
        ([0.6, 0.1, 0.9], {"loss_falls": False}, "unstable", "is clear", "evaluate"),
        ([1.0, 0.95, 0.97], {}, "did not learn", "is clear", "sonant check"),
        ([0.1, 0.3], {"first": 0}, "No step beat", "is clear", "sonant check"),
        ([0.6, 0.3], {"state": "stopped"}, "stopped at step 200", "points", "--out run --set"),
        ([0.6], {"state": "failed", "cause": "learning_rate"}, "failed", "points", "rate=0.001"),
    ],
)
def test_each_kind_of_run_gets_its_verdict(cers, options, title, sureness, command):
    found = verdict(cers, **options)
    assert title in found.title and sureness in found.reasons[-1] and command in found.steps[0][1]
    assert bool(found.alarm) == (cers[-1] > 1.1 * min(cers))


def test_a_command_is_quoted_for_a_shell():
    hostile = COMMAND._replace(corpora=["$(a); 'b'"])
    assert shlex.split(hostile.line(pack=True))[2:] == [
        "$(a); 'b'",
        "--out",
        "run",
        "--pack",
        "--set",
        "data.speeds=[1]",
    ]
