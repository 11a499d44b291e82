import itertools
import json
import math
import subprocess
import sys

import pytest
from praatio import textgrid

from sonant.errors import UsageError
from sonant.formats import SUFFIXES, format_words
from sonant.records import AlignedWord, Alignment, Stretch, Transcript, Word

# test_interpolation.py checks these warnings.
pytestmark = pytest.mark.filterwarnings("ignore:Not spoken, and left out")

ALIGNMENT = Alignment(
    "/data/talk.wav",
    4.00025,
    "In 1455,\nnot said, then",
    (
        AlignedWord("In", 0.25, 0.5, 0.9, "aligned"),
        AlignedWord("1455,", 0.5, 1.5, 0.0, "estimated"),
        AlignedWord("not", 1.5, 1.5, 0.0, "unspoken"),
        AlignedWord("said,", 1.5, 1.5, 0.0, "unspoken"),
        AlignedWord("then", 3.5, 4.00025, 0.12345678, "aligned"),
    ),
    (Stretch(2.0, 3.0, "WELL"),),
)


@pytest.fixture
def tiers(tmp_path):
    """The labelled entries of each tier as praatio reads them, once it is seen to have no gap."""

    def read(result):
        path = tmp_path / "a.TextGrid"
        path.write_text(format_words(result, "textgrid"), encoding="utf-8")
        grid = textgrid.openTextgrid(str(path), includeEmptyIntervals=True, reportingMode="error")
        assert grid.validate("error")
        assert grid.maxTimestamp == max(result.duration, 0.001)
        for tier in grid.tiers:
            if isinstance(tier, textgrid.IntervalTier):
                edges = [0, *(entry.end for entry in tier.entries)]
                assert [tuple(entry)[:2] for entry in tier.entries] == [*itertools.pairwise(edges)]
                assert edges[-1] == grid.maxTimestamp
        return {
            tier.name: [tuple(entry) for entry in tier.entries if entry.label]
            for tier in grid.tiers
        }

    return read


def test_a_textgrid_shows_where_text_and_speech_differ(tiers):
    assert tiers(ALIGNMENT) == {
        "words": [(0.25, 0.5, "In"), (0.5, 1.5, "1455,"), (3.5, 4.00025, "then")],
        "confidence": [(0.25, 0.5, "0.9000"), (0.5, 1.5, "0.0000"), (3.5, 4.00025, "0.1235")],
        "status": [(0.25, 0.5, "aligned"), (0.5, 1.5, "estimated"), (3.5, 4.00025, "aligned")],
        "untranscribed": [(2.0, 3.0, "WELL")],
        "unspoken": [(1.5, "not said,")],
    }


@pytest.mark.parametrize("duration", [0, 0.00001, 2.5, 400_000.123])
def test_a_textgrid_without_words_is_valid(tiers, duration):
    assert tiers(Transcript(None, duration, "", ())) == {"words": [], "confidence": []}
    assert not any(tiers(Alignment(None, duration, "", (), ())).values())


def test_a_word_of_no_length_gets_a_millisecond(tiers):
    words = tuple(Word(word, at, at, 1) for word, at in (("a", 0), ("b", 0), ("c", 1)))
    expected = [(0, 0.001, "a"), (0.001, 0.002, "b"), (0.999, 1, "c")]
    assert tiers(Transcript(None, 1, "a b c", words))["words"] == expected
    assert tiers(Transcript(None, 0, "a", words[:1]))["words"] == expected[:1]


def test_a_label_stays_text(tiers, transcript):
    text = '"so" "" item[0] intervals[1]: xmin=3 !no'
    labels = [label.replace("\u2060", "") for *_, label in tiers(transcript(text))["words"]]
    assert labels == text.split()


@pytest.mark.parametrize("seed", range(20))
def test_textgrid_and_ctm_hold_every_word_at_its_time(tiers, random_alignment, seed):
    result = random_alignment(seed)
    spoken = [word for word in result.words if word.status != "unspoken"]
    found = tiers(result)
    rows = [line.split(" ") for line in format_words(result, "ctm").splitlines()]
    for word, (start, end, label), row in zip(spoken, found["words"], rows, strict=True):
        assert label == row[4] == word.word
        assert start == pytest.approx(min(word.start, result.duration), abs=0.01)
        assert [*map(float, row[2:4])] == pytest.approx([start, end - start], abs=0.001)
    unspoken = [word.word for word in result.words if word.status == "unspoken"]
    assert " ".join(label for _, label in found["unspoken"]).split() == unspoken


def test_ctm_has_a_line_for_each_spoken_word():
    assert format_words(ALIGNMENT, "ctm") == (
        "talk 1 0.250 0.250 In 0.9000\n"
        "talk 1 0.500 1.000 1455, 0.0000\n"
        "talk 1 3.500 0.500 then 0.1235\n"
    )


@pytest.mark.parametrize(
    ("audio", "name"),
    [(None, "audio"), ("/a/;; my\ntalk.v2.mp3", "_;_my_talk.v2"), ("/\udcff.wav", "\ufffd")],
)
def test_a_file_name_is_one_field_of_ctm(transcript, audio, name):
    assert (
        format_words(transcript("a\tb", audio=audio), "ctm") == f"{name} 1 0.000 0.300 a_b 0.7500\n"
    )


def test_text_and_json_are_one_line(transcript):
    assert format_words(ALIGNMENT, "text") == "In 1455, not said, then\n"
    assert format_words(transcript(""), "text") == "\n"
    [line] = format_words(ALIGNMENT, "json").splitlines()
    assert json.loads(line)["text"] == ALIGNMENT.text


def test_each_format_is_its_own_and_ends_in_a_newline():
    files = {format_words(ALIGNMENT, format) for format in SUFFIXES}
    assert [text[-1] for text in files] == ["\n"] * 8


@pytest.mark.parametrize(
    "wrong",
    [
        {"result": "text"},
        {"format": "doc"},
        *({"max_lines": 0}, {"reading_speed": 0}, {"cue_gap": -1}, {"keep_lines": 1}),
        {"format": ["srt"]},
        *({"line_width": width} for width in (1, 4.5, "42", True)),
        *({"cue_seconds": seconds} for seconds in (0, math.nan, math.inf, "7", None)),
    ],
)
def test_a_bad_argument_is_named(wrong):
    with pytest.raises(UsageError, match=f"^{next(iter(wrong))} "):
        format_words(**{"result": ALIGNMENT, "format": "srt"} | wrong)


def test_the_suffixes_load_no_heavy_library():
    code = "import sys, sonant.formats; print({'numpy', 'regex', 'av'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
