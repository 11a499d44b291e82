"""`sonant compare`, and what `evaluate` says of each utterance and each group."""

import json
from pathlib import Path

import jiwer
import numpy as np
import pytest
import scipy.stats

import sonant
from sonant.errors import SonantWarning, UsageError
from sonant.text.intervals import bootstrap_interval

TEXT = "one of these cats sat upon that old mat today"


@pytest.fixture
def corpus(write):
    def row(n):
        fields = {"speaker": f"s{n % 8}", "Room Type": ["hall", "car"][n % 2], "noisy": n < 10}
        return {"id": f"u{n}", "audio": f"{n}.wav", "text": TEXT, "language": "en", **fields}

    return write("test.jsonl", *map(row, range(40)))


def system(write, name, wrong):
    texts = (" ".join(TEXT.split()[wrong(n) :]) for n in range(40))
    return write(name, *({"id": f"u{n}", "text": text} for n, text in enumerate(texts)))


def test_a_better_system_is_told_from_a_worse_and_not_from_its_copy(write, corpus):
    good, bad = (
        system(write, "a.jsonl", lambda n: n % 2),
        system(write, "b.jsonl", lambda n: 2 + n % 3),
    )
    result = sonant.compare(corpus, [good, bad, good])
    assert [x.name for x in result.systems] == ["a.jsonl (1)", "b.jsonl", "a.jsonl (3)"]
    assert [x.significant for x in result.differences] == [True, False, True]
    assert (result.resampled, result.samples, result.differences[1].interval) == (
        "speakers",
        8,
        (0, 0),
    )
    alone = sonant.evaluate(corpus, hypotheses=bad)
    assert (result.systems[1].wer, result.systems[1].interval) == (alone.wer, alone.interval)
    assert result.differences[0].wer == pytest.approx(result.systems[0].wer - alone.wer)
    assert (
        result.differences[0].describe().startswith("a.jsonl (1) makes fewer errors than b.jsonl")
    )


def test_a_gain_on_one_speaker_is_not_significant(write, corpus):
    systems = (
        system(write, "a.jsonl", lambda n: 1),
        system(write, "b.jsonl", lambda n: 9 if n % 4 == 0 else 1),
    )
    assert not sonant.compare(corpus, systems).differences[0].significant


@pytest.mark.parametrize("speakers", [3, 6, 40])
def test_equal_systems_are_called_different_about_one_time_in_twenty(speakers):
    rng, calls = np.random.default_rng(0), []
    for _ in range(400):
        owners, words = np.arange(120) % speakers, rng.integers(5, 25, 120)
        a, b = rng.binomial(words, 0.1 * np.exp(rng.normal(0, 0.3, (2, speakers)))[:, owners])
        low, high = bootstrap_interval(a - b, words, owners, is_signed=True)
        calls.append(low * high > 0)
    assert 0.02 <= np.mean(calls) <= 0.08


def test_the_interval_of_many_utterances_is_scipy_s():
    rng = np.random.default_rng(0)
    words = rng.integers(1, 30, 200)
    errors = rng.binomial(words, rng.uniform(0, 0.4, 200))
    expected = scipy.stats.bootstrap(
        (errors, words),
        lambda e, w, axis: e.sum(axis) / w.sum(axis),
        paired=True,
        method="percentile",
        rng=0,
    ).confidence_interval
    np.testing.assert_allclose(
        bootstrap_interval(errors, words, np.arange(200)), expected, atol=0.002
    )


def test_missing_extra_and_repeated_ids_are_counted_and_named(write, corpus):
    rows = [{"id": f"u{n}", "text": TEXT} for n in (*range(1, 40), 7, 99)]
    whole = system(write, "a.jsonl", lambda n: 0)
    with pytest.warns(SonantWarning) as caught:
        [_, result] = sonant.compare(corpus, [whole, write("b.jsonl", *rows)]).systems
    assert (result.missing, result.extra, result.repeated) == (("u0",), ("u99",), ("u7",))
    assert len(caught) == 3 and result.wer == 1 / 40


def test_a_wrong_call_is_refused_before_any_model_runs(write, corpus):
    whole = system(write, "a.jsonl", lambda n: 0)
    for systems, message in [([whole], "two or more"), (["parakeet", "b.jsonl"], "does not exist")]:
        with pytest.raises(sonant.SonantError, match=message):
            sonant.compare(corpus, systems)


def test_evaluate_groups_by_any_field_and_writes_each_hypothesis(write, corpus):
    given = system(write, "a.jsonl", lambda n: n % 2)
    result = sonant.evaluate(
        corpus, hypotheses=given, group_by=["room_type", "noisy"], output="out.jsonl"
    )
    assert {name: x.wer for name, x in result.groups["room_type"].items()} == {
        "car": 0.1,
        "hall": 0,
    }
    assert {name: x.utterances for name, x in result.groups["noisy"].items()} == {
        "true": 10,
        "false": 30,
    }
    rows = [json.loads(line) for line in Path("out.jsonl").read_text().splitlines()]
    assert jiwer.wer([x["text"] for x in rows], [x["hypothesis"] for x in rows]) == result.wer
    assert sum(row["word_errors"] for row in rows) == 20
    assert sonant.evaluate(corpus, hypotheses="out.jsonl", output="out.jsonl").wer == result.wer
    with pytest.raises(UsageError, match="is no output of evaluate"):
        sonant.evaluate(corpus, hypotheses=given, output=corpus)
    with pytest.raises(UsageError, match=r"--group-by accent: .* Room Type"):
        sonant.evaluate(corpus, hypotheses=given, group_by="accent")
