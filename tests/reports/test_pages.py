import re
from html.parser import HTMLParser
from pathlib import Path

import jiwer
import numpy as np
import pytest

from sonant.evaluation.groups import GroupScore
from sonant.records import ScoredUtterance, Utterance
from sonant.reports.evaluation import evaluation_page
from sonant.reports.training import training_page
from sonant.reports.verdict import Outcome
from sonant.store.card import model_card
from sonant.text.scoring import align_words

HOSTILE = '"><script>alert(1)</script>{{7*7}}'


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(text)
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]
        self.text += " "

    def handle_data(self, data):
        self.text += data


def test_an_evaluation_page_counts_by_group_and_shows_the_worst_first():
    scored = [
        ScoredUtterance("right", "ann", "a b c d", "a b c d"),
        ScoredUtterance("slip", "ann", "a b c d", "a x c d"),
        ScoredUtterance("lost", HOSTILE, f"a {HOSTILE}", ""),
        ScoredUtterance("noise", None, "", "uh"),
    ]
    utterances = [Utterance(each.id, Path(HOSTILE), each.reference) for each in scored]
    groups = {
        HOSTILE: {"ann": GroupScore(0.125, 0.07, 8, 2, ""), "": GroupScore(None, None, 0, 1, "")}
    }
    text = evaluation_page({"Corpus": HOSTILE}, [HOSTILE], scored, utterances, groups=groups)
    page = Page(text)
    assert "WER 40.00%" in page.text
    assert "ann 2 8 12.50% 7.00% Not named 1 0 – –" in page.text
    assert re.search(r"worst utterances.*cannot be read\) lost 2 in 2.*slip 1 in 4", page.text)
    assert "<del>b</del> <ins>x</ins>" in text
    assert ("<script>" not in text, page.links) == (True, [])


def test_a_training_page_holds_its_charts_alarms_and_samples():
    line = {"loss": 1.0, "too_short": 1, "audio_seconds": 30, "padding_share": 0.25}
    lines = [line | {"step": step, "seconds": 2.0 * step} for step in range(1, 1_001)]
    lines[4] |= {"loss": None, "alarm": HOSTILE}
    lines += [
        {"step": n, "valid_wer": 0.5, "valid_cer": cer} for n, cer in ((500, 0.1), (1_000, 0.2))
    ]
    page = Page(
        training_page(
            {"Steps": "2,000"},
            lines,
            [ScoredUtterance("id", None, HOSTILE, "")],
            {"a": HOSTILE},
            Outcome(),
            [HOSTILE],
        )
    )
    for expected in (
        "1,000 of 2,000",
        "15.0 s of audio",
        "25.0% in",
        "1,000 times",
    ):
        assert expected in page.text
    assert page.text.count(HOSTILE) == 3
    assert "script" not in page.tags
    assert [link[:14] for link in page.links] == ["data:image/svg"] * 4


def test_a_model_card_keeps_a_name_as_text():
    assert model_card({"From": "a|<b>\n[c](d)"}).endswith("| From | a\\|\\<b\\> \\[c\\](d) |\n")


def test_aligned_words_have_the_errors_that_jiwer_counts():
    rng = np.random.default_rng(0)
    for _ in range(100):
        ref, hyp = (" ".join(rng.choice(list("abc"), rng.integers(1, 9))) for _ in range(2))
        pairs = align_words(ref, hyp)
        assert [" ".join(filter(None, side)) for side in zip(*pairs, strict=True)] == [ref, hyp]
        errors = sum(first != second for first, second in pairs)
        assert errors / len(ref.split()) == pytest.approx(jiwer.wer(ref, hyp))
