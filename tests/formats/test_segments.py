"""Phrases, the turns of split channels, and how each format keeps those apart."""

import json

import msgspec
import pysubs2
import pytest
from praatio import textgrid

from sonant import format_words
from sonant.errors import UsageError
from sonant.formats.segments import find_phrases, split_phrases
from sonant.records import Transcript


def merged(channels):
    phrases = list(find_phrases({n: each.words for n, each in channels.items()}, 0.8))
    words = tuple(word for phrase in phrases for word in phrase.words)
    segments = tuple(phrase.segment() for phrase in phrases)
    return Transcript("/call.wav", 20, " ".join(w.word for w in words), words, segments=segments)


def turns(result):
    return [(each.channel, each.text) for each in result.segments]


@pytest.fixture
def call(transcript):
    return merged(
        {0: transcript("a b c d e f | | | | | | | | | | g h"), 1: transcript("V W X Y Z", start=1)}
    )


def test_segments_end_with_sentences_and_at_pauses(transcript):
    result = merged({None: transcript("We met Mr. Caxton. He | left | | | and we stayed")})
    assert [text for _, text in turns(result)] == ["We met Mr. Caxton.", "He left", "and we stayed"]
    first = json.loads(format_words(result, "json"))["segments"][0]
    assert first == {"start": 0, "end": 1.2, "text": "We met Mr. Caxton."}


@pytest.mark.parametrize(
    "marked",
    [
        "Yes./ I met Tom./ He left./ No./ It is No. 5 now./ Ask Dr. J. Lee, e.g. Monday.",
        "I was 25. |/ Then I moved to the U.S. |/ It was 1999./ So did I. |/ Fine.",
        "Am 3. Oktober sprach Prof. Weber, z.B. Deutsch bzw. Polnisch./ Kommen Sie./ Ja./ Gut.",
        "Vive la Sra. Ruiz en la Av. Sol./ ¿Y el plan B./ ¡No!/ Sí.",
        "M. Roux dit : « Quoi ? »/ Oui ./ Il part | | | | | | | !/ « Non ! » dit-elle.",
        "Да./ А. С. Пушкин жил на ул. Арбат, т.е. В Москве./ Нет.",
        "Πού είναι ο κ. Νίκος;/ Εδώ./ Ναι./ One; Two.",
        "It went on. | | |/ then it stopped | | |/ Then, | | | Tom came | Monday",
        "It is, | | | | I think, so | | | | | | |/ and no more",
    ],
)
def test_a_punctuated_text_is_cut_into_its_sentences(transcript, marked):
    phrases = split_phrases(transcript(marked.replace("/", "")).words, 2, 30)
    expected = [" ".join(each.replace("|", "").split()) for each in marked.split("/")]
    assert [" ".join(word.word for word in phrase) for phrase in phrases] == expected


def test_an_endless_sentence_is_cut_after_a_clause(transcript):
    words = transcript("a, " + "a " * 68 + "b, " + "c " * 10 + "| " + "c " * 40 + "d.").words
    assert [phrase[-1].word for phrase in split_phrases(words, 2, 30)] == ["b,", "d."]


def test_a_segment_is_given_once_the_next_word_is_read(transcript):
    words = iter(transcript("One two. Three four.").words)
    assert len(next(split_phrases(words, 2))) == 2 and next(words).word == "four."


def test_json_has_segments_even_with_no_words():
    content = format_words(Transcript(None, 0, "", ()), "json")
    assert content == '{"audio":null,"duration":0,"text":"","words":[],"segments":[]}\n'


def test_those_who_speak_at_once_each_finish_their_phrase(call):
    assert turns(call) == [(0, "a b c d e f"), (1, "V W X Y Z"), (0, "g h")]


def test_a_quick_answer_comes_between_question_and_reply(transcript):
    result = merged({0: transcript("how are you | | good"), 1: transcript("fine", start=1)})
    assert turns(result) == [(0, "how are you"), (1, "fine"), (0, "good")]


@pytest.mark.parametrize("format", ["srt", "vtt"])
def test_cues_hold_one_channel_and_overlap_only_where_the_speech_does(call, transcript, format):
    def cues(result):
        events = pysubs2.SSAFile.from_string(format_words(result, format), format)
        return [(each.start, each.end, each.text) for each in events]

    assert cues(call) == [(0, 1720, "a b c d e f"), (1000, 2500, "V W X Y Z"), (4800, 5800, "g h")]
    quick = merged({0: transcript("ready"), 1: transcript("yes", start=0.4)})
    assert cues(quick) == [(0, 320, "ready"), (400, 1400, "yes")]


def test_ctm_numbers_the_channels_from_one(call, transcript):
    rows = [line.split() for line in format_words(call, "ctm").splitlines()]
    assert "".join(row[1] + row[4] for row in rows) == "1a1b1c1d1e1f1g1h2V2W2X2Y2Z"
    assert rows[8][2:4] == ["1.000", "0.300"]
    right = msgspec.structs.replace(transcript("a"), channel=1)
    assert format_words(right, "ctm").startswith("talk 2 ")


def test_a_textgrid_has_tiers_for_each_channel(call, tmp_path):
    (path := tmp_path / "call.TextGrid").write_text(format_words(call, "textgrid"), "utf-8")
    grid = textgrid.openTextgrid(str(path), includeEmptyIntervals=False, reportingMode="error")
    assert grid.validate("error") and len(grid.tiers) == 4
    left, right = (grid.getTier(f"channel {n} - words").entries for n in (0, 1))
    assert "".join(each.label for each in left) == "abcdefgh"
    assert [tuple(each) for each in right[:2]] == [(1.0, 1.3, "V"), (1.3, 1.6, "W")]


def test_words_that_no_longer_fit_their_segments_are_refused(call):
    with pytest.raises(UsageError, match="12 words and its segments 13"):
        format_words(msgspec.structs.replace(call, words=call.words[1:]), "srt")
