import html
import io
import itertools
import re
import unicodedata

import av
import msgspec
import numpy as np
import pysubs2
import pytest

from sonant.formats import format_words
from sonant.records import JoinedWord, Transcript, Word, join_words

JAPANESE = (
    "吾輩は猫である。名前はまだ無い。どこで生れたか、とんと見当がつかぬ。「ニャー」と泣いた。" * 3
)


def cues(result, format="srt", **limits):
    """(start, end, lines) as pysubs2 reads them. It leaves WebVTT's entities to its caller."""
    events = pysubs2.SSAFile.from_string(format_words(result, format, **limits), format)
    decode = html.unescape if format == "vtt" else str
    return [(each.start, each.end, decode(each.text).split("\\N")) for each in events]


def ffmpeg_cues(result, format, **limits):
    file = io.BytesIO(format_words(result, format, **limits).encode())
    with av.open(file) as container:
        return [
            (
                packet.pts,
                packet.pts + packet.duration,
                each.ass.decode().split(",", 8)[-1].split("\\N"),
            )
            for packet in container.demux()
            if packet.size
            for each in packet.decode()
        ]


def lines(result, **limits):
    return [each for _, _, each in cues(result, **limits)]


def columns(line):
    wide = (unicodedata.east_asian_width(each) in "WF" for each in line)
    return len(line) + sum(wide) - sum(unicodedata.category(each) in ("Mn", "Cf") for each in line)


def test_the_files_are_laid_out_as_their_formats_say(transcript):
    result = transcript("Hello there, my friend. | | | | Goodbye for now.", start=3661)
    assert format_words(result, "srt", line_width=16) == (
        "1\n01:01:01,000 --> 01:01:02,353\nHello there,\nmy friend.\n\n"
        "2\n01:01:03,400 --> 01:01:04,400\nGoodbye for now.\n\n"
    )
    assert format_words(transcript("R&D"), "vtt") == (
        "WEBVTT\n\n00:00:00.000 --> 00:00:01.000\nR&amp;D\n\n"
    )
    assert [format_words(transcript(""), each) for each in ("srt", "vtt")] == ["", "WEBVTT\n\n"]


@pytest.mark.parametrize("seed", range(24))
def test_the_limits_hold_and_the_text_is_kept_or_named(random_alignment, seed, recwarn):
    result, rng = random_alignment(seed), np.random.default_rng(seed)
    width, seconds = int(rng.choice([2, 9, 16, 42, 200])), float(rng.choice([0.5, 2.0005, 7]))
    limits = {"line_width": width, "cue_seconds": seconds}
    found = cues(result, **limits)
    for start, end, shown in found:
        assert 0 < end - start <= seconds * 1000
        assert len(shown) <= 2
        assert all(0 < columns(line) <= width for line in shown)
        assert not any(unicodedata.combining(line[0]) for line in shown)
    times = [0, *(time for cue in found for time in cue[:2]), result.duration * 1000]
    assert times == sorted(times)
    shown = re.sub("[ \u2060]", "", "".join("".join(cue[2]) for cue in found))
    named = "".join(str(each.message).partition(" s: ")[2].replace(" ", "") for each in recwarn)
    assert sorted(shown.replace("\u200f", "") + named) == sorted(result.text.replace(" ", ""))
    in_order = iter(shown)
    spoken = "".join(word.word for word in result.words if word.status != "unspoken")
    assert all(character in in_order for character in spoken)
    assert cues(result, "vtt", **limits) == found
    assert ffmpeg_cues(result, "srt", **limits) == found
    assert ffmpeg_cues(result, "vtt", **limits) == found


def test_cues_end_with_sentences_and_lines_with_clauses(transcript):
    first = "The printer met Mr. Caxton in Bruges."
    second = ["When the books were ready,", "they all sailed home together."]
    assert lines(transcript(" ".join([first, *second]))) == [[first], second]


def test_the_first_word_of_a_sentence_is_not_left_with_the_one_before(transcript):
    text = "It is the art of making books. Now, | as all books not meant as picture-books hold type"
    assert lines(transcript(text))[0] == ["It is the art of making books."]


def test_a_cue_has_one_sentence_or_a_part_of_one_or_several_whole_ones(transcript):
    rng, straddling, total = np.random.default_rng(0), 0, 0
    for _ in range(10):
        counts = rng.integers(3, 25, 8)
        words = (rng.choice(["word", "longer", "printing"], count) for count in counts)
        text = " ".join(f"Then {' '.join(each)}." for each in words)
        for cue in map(" ".join, lines(transcript(text, seconds=0.2))):
            straddling += ". " in cue and not (cue.startswith("Then") and cue.endswith("."))
            total += 1
    assert total > 100 and not straddling


@pytest.mark.parametrize(
    "text",
    [
        "This may justly be considered as the invention of the art of printing.",
        "Die Ausstellung wurde schließlich am 3. Oktober durch Prof. Weber eröffnet.",
        "Nadie sabía entonces dónde estaba la Sra. Ruiz ni cuándo volvería.",
        "Первые книги были напечатаны тогда в Москве и быстро разошлись повсюду.",
    ],
)
def test_no_line_ends_in_an_article_an_abbreviation_or_an_ordinal(transcript, text):
    *others, _ = (line for cue in lines(transcript(text), line_width=46) for line in cue)
    assert others
    assert all(len(line.split()[-1]) > 3 and not line.endswith(".") for line in others)


def test_a_name_stays_on_one_line(transcript):
    text = "They all wanted William Caxton back there again."
    assert any("William Caxton" in line for line in lines(transcript(text))[0])


def test_a_pause_ends_a_cue_where_there_is_no_punctuation(transcript):
    first, second = "IT WAS LATE IN THE DAY", "WE WENT HOME BY THE RIVER"
    assert lines(transcript(f"{first} | | | {second}")) == [[first], [second]]
    assert lines(transcript("NO | | | | YES")) == [["NO"], ["YES"]]
    assert lines(transcript("NO | YES")) == [["NO YES"]]


@pytest.mark.parametrize("num_words", [9, 17, 18, 33, 100])
def test_lines_are_balanced_and_no_word_is_stranded(transcript, num_words):
    found = lines(transcript(" ".join(["WORD"] * num_words)))
    counts = [[len(line.split()) for line in cue] for cue in found]
    assert min(map(sum, counts)) >= 8
    assert all(max(cue) - min(cue) <= 1 for cue in counts)


def test_a_short_cue_stays_up_as_long_as_there_is_room(transcript):
    result = transcript("Yes. | | | | | | No.")
    assert [cue[:2] for cue in cues(result)] == [(0, 1000), (2100, 3100)]
    assert cues(msgspec.structs.replace(result, duration=2.5009))[-1][:2] == (2100, 2500)
    assert lines(transcript("Yes. Right. We can go there tomorrow.")) == [
        ["Yes. Right. We can go there tomorrow."]
    ]


@pytest.mark.parametrize(("text", "seconds"), [(JAPANESE, 33), (" ".join(JAPANESE), 0.25)])
def test_japanese_is_cut_between_characters_and_gets_no_spaces(transcript, text, seconds):
    found = cues(transcript(text, seconds=seconds), line_width=16, cue_seconds=4)
    shown = [line for cue in found for line in cue[2]]
    assert "".join(shown) == JAPANESE
    assert max(map(columns, shown)) <= 16
    assert not any(line[0] in "。、」ャー" or line[-1] == "「" for line in shown)
    read = itertools.accumulate((len("".join(cue[2])) for cue in found), initial=0)
    for (start, end, _), num_before in zip(found, read, strict=False):
        assert start == pytest.approx(250 * num_before, abs=251)
        assert end - start <= 4000


def test_korean_and_french_keep_their_spaces_and_punctuation_its_word(transcript):
    assert lines(transcript("오늘 날씨가 좋다")) == [["오늘 날씨가 좋다"]]
    assert lines(transcript("Il dit « pourquoi ? »"), line_width=14) == [
        ["Il dit", "« pourquoi ? »"]
    ]


def test_a_word_that_outlasts_a_cue_stays_whole(transcript):
    assert cues(transcript("Nooo", seconds=60)) == [(0, 7000, ["Nooo"])]


@pytest.mark.parametrize("format", ["srt", "vtt"])
@pytest.mark.parametrize(
    "text",
    [
        "R&D says a < b",
        "a < b and c > d",
        "<b>x</b> <font size=9> &amp; &#60;",
        r"{\an8} {y:i} C:\New\home\n",
        "00:00:01,000 --> 00:00:02,000",
        "from 01:23.45 to 01:24.10",
        'NOTE "it\'s" WEBVTT',
        "1455",
        "x" * 42 + " 1455",
    ],
)
def test_text_is_never_taken_for_markup(transcript, format, text):
    result = transcript(text)
    for reader in (cues, ffmpeg_cues):
        [(_, _, shown)] = reader(result, format)
        line = " ".join(shown)
        if reader is ffmpeg_cues or format == "srt":
            assert not re.search(r"(?<![\\{])\{|\\[nh]", line)  # What an ASS renderer would act on.
        line = line.replace("\\{{}", "{")
        assert unicodedata.normalize("NFKC", line).replace("\u2060", "") == text


def test_ordinary_text_is_written_as_typed(transcript):
    assert "\nR&D: a < b -- 10:30, 50% \\o/\n" in format_words(
        transcript("R&D: a < b -- 10:30, 50% \\o/"), "srt"
    )


def test_control_characters_cannot_end_a_cue(transcript):
    assert lines(transcript("a\n\nb c\x00d \x1b\udcff")) == [["a b c\ufffdd \ufffd\ufffd"]]


@pytest.mark.parametrize("format", ["srt", "vtt"])
def test_times_go_past_a_hundred_hours(format):
    result = Transcript(None, 5e5, "late", (Word("late", 444_444.444, 444_446, 1),))
    assert ffmpeg_cues(result, format) == [(444_444_444, 444_446_000, ["late"])]


def test_thai_breaks_between_its_words_and_keeps_its_own_spaces():
    texts = "วันนี้ อากาศ ดี มาก |ผม ชอบ กิน ข้าว กับ เพื่อน".split()  # noqa: SIM905
    kinds = [Word if not n or "|" in text else JoinedWord for n, text in enumerate(texts)]
    words = [kinds[n](text.strip("|"), n / 4, (n + 1) / 4, 1) for n, text in enumerate(texts)]
    result = Transcript(None, 5, join_words(words), tuple(words))
    assert cues(result)[0][2] == ["วันนี้อากาศดีมาก ผมชอบกินข้าวกับเพื่อน"]
    assert cues(result, line_width=20)[0][2] == ["วันนี้อากาศดีมาก", "ผมชอบกินข้าวกับเพื่อน"]


@pytest.mark.parametrize("format", ["srt", "vtt"])
@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("مرحبا بكم", "مرحبا بكم"),
        ("שלום לכולם.", "שלום לכולם.\u200f"),
        ("iPhone هاتف جيدٌ", "\u200fiPhone هاتف جيدٌ"),
        ("He said שלום.", "He said שלום."),
    ],
)
def test_a_right_to_left_line_has_that_direction_at_both_ends(transcript, format, text, shown):
    assert cues(transcript(text), format)[0][2] == [shown]


@pytest.mark.parametrize("max_lines", [1, 2, 3])
def test_cues_keep_their_lines_gap_and_reading_speed(transcript, max_lines):
    result = transcript(
        "Printing differs from most of the other arts. | | | | | | " * 6, seconds=0.2
    )
    layout = {"line_width": 20, "max_lines": max_lines, "cue_gap": 0.3, "reading_speed": 8}
    cues = pysubs2.SSAFile.from_string(format_words(result, "srt", **layout))
    assert " ".join(each.plaintext for each in cues).split() == result.text.split()
    assert max(each.text.count(r"\N") for each in cues) == max_lines - 1
    for cue, following in itertools.pairwise(cues):
        assert all(len(line) <= 20 for line in cue.plaintext.splitlines())
        is_readable = cue.duration >= 1_000 * len(cue.plaintext) / 8
        gap = following.start - cue.end
        assert gap >= min(300, cue.duration - 1) and (is_readable or gap <= 300)
