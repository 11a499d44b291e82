"""The manual uses the field's words, states the present, and keeps its figures in one place."""

import re

# Each coinage, with what a speech or machine learning engineer would search for.
COINAGES = {
    r"hears?|heard": "transcribe, hypothesis",
    r"ladders?|rungs?": "length buckets",
    r"seams?": "merge point",
    r"spikes": "timed tokens",
    r"panels": "packed weights",
    r"pull(s|ed)? back": "backward pass",
    r"pretexts?": "pretraining head",
    r"auditions?": "intelligibility test",
    r"showcase|curator|gallery": "validation samples",
    r"refusals?": "error",
}
GOALS = re.compile(r"\bmissed\b|\b(?:the|its) targets? (?:is|are|was|of)\b|\| Target \|", re.I)
DECIMAL_PERCENTAGE = re.compile(r"\b\d+\.\d+%")


def test_the_prose_uses_the_words_of_the_field(page):
    for coinage, usual in COINAGES.items():
        found = re.search(rf"\b({coinage})\b", page.prose, re.IGNORECASE)
        assert not found, f"For '{found[0]}', write: {usual}."


def test_no_page_reports_on_goals(page):
    assert GOALS.findall(page.text) == []


def test_only_the_readme_repeats_a_measured_percentage(pages):
    found = {path.name: set(DECIMAL_PERCENTAGE.findall(page.prose)) for path, page in pages.items()}
    measured, repeated = found.pop("benchmarks.md"), found.pop("README.md")
    assert len(repeated) <= 5
    assert {name: both for name, figures in found.items() if (both := figures & measured)} == {}
