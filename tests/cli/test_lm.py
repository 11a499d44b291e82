"""`sonant lm`, and its model in the commands that recognise."""

import json
from pathlib import Path

from sonant.decode import kneser_ney

STORED = Path(__file__).parents[1] / "store" / "format-1"


def test_a_language_model_is_built_tuned_and_used(sonant, hypothesis):
    Path("dev.jsonl").write_text(json.dumps({"audio": "a.opus", "text": hypothesis}))
    assert sonant("lm", "dev.jsonl", "--output", "a.arpa", "--order", 2)[0] == 0
    options = "--model", STORED, "--lm", "a.arpa", "--beam", 8
    tuned = json.loads(sonant("evaluate", "dev.jsonl", *options, "--json", "--tune-lm")[1][0])
    options += "--lm-weight", tuned["lm_weight"], "--word-bonus", tuned["word_bonus"]
    options += "--unknown-penalty", tuned["unknown_penalty"]
    assert (
        json.loads(sonant("evaluate", "dev.jsonl", *options, "--json")[1][0])["wer"]
        == tuned["wer"]
        == 0
    )
    result = json.loads(
        sonant("transcribe", "a.opus", *options, "--format=json", "--n-best=3")[1][0]
    )
    scores = [each["score"] for each in result["alternatives"]]
    assert result["text"] == result["alternatives"][0]["text"] == hypothesis
    assert len(scores) > 1 and scores == sorted(scores, reverse=True)
    status, _, [message] = sonant("evaluate", "dev.jsonl", "--model", STORED, "--tune-lm")
    assert status == 2 and "give --lm" in message
    status, _, [message] = sonant("evaluate", "dev.jsonl", *options, "--tune-lm")
    assert status == 2 and "either it or them" in message


def test_lm_writes_through_a_link_and_replaces_nothing_that_must_stay(
    sonant, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    Path("mon").mkdir()
    Path("rec.txt").write_text("typed")
    Path("a.arpa").symlink_to("mon/a.arpa")
    command = "lm", "rec.txt", "--output", "a.arpa"
    assert sonant(*command)[0] == sonant(*command, "--order=2")[0] == 0
    assert Path("a.arpa").is_symlink() and "ngram 3" not in Path("mon/a.arpa").read_text()

    def edit(*arguments, estimate=kneser_ney.estimate):
        Path("a.arpa").write_text("mine")
        return estimate(*arguments)

    monkeypatch.setattr(kneser_ney, "estimate", edit)
    status, _, [message] = sonant(*command)
    assert status == 1 and "a.arpa: it was changed" in message
    Path("a.arpa").chmod(0o444)
    status, _, [message] = sonant(*command)
    assert status == 2 and "read-only" in message and Path("a.arpa").read_text() == "mine"
