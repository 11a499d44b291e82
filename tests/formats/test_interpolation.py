"""What each format does with the unspoken words of an alignment."""

import textwrap
import warnings

import pysubs2
import pytest

from sonant import SonantWarning, format_words
from sonant.records import AlignedWord, Alignment, Stretch


def aligned(marked, untranscribed=()):
    """Words of 0.3 s from 2 s on. Those in [brackets] are unspoken, and "|" is a pause of 2 s."""
    words, now, last_end, is_unspoken = [], 2.0, 2.0, False
    for token in marked.split():
        is_unspoken |= token.startswith("[")
        if token == "|":
            now += 2
        elif is_unspoken:
            words.append(AlignedWord(token.strip("[]"), last_end, last_end, 0, "unspoken"))
        else:
            words.append(AlignedWord(token, now, last_end := round(now + 0.3, 3), 1, "aligned"))
            now = last_end
        is_unspoken &= not token.endswith("]")
    text = marked.translate(str.maketrans("", "", "[]|"))
    return Alignment(None, now + 2, text, tuple(words), tuple(untranscribed))


def written(result, format):
    """The content, and the passages that were named."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", SonantWarning)
        content = format_words(result, format)
    return content, [str(each.message).partition(" s: ")[2] for each in caught]


def subtitles(marked, format="srt", untranscribed=()):
    content, named = written(aligned(marked, untranscribed), format)
    events = pysubs2.SSAFile.from_string(content, format)
    assert all(len(line) <= 42 for each in events for line in each.plaintext.splitlines())
    assert all(each.duration >= 12 * len(each.plaintext) for each in events)
    return [(each.start, each.plaintext.replace("\n", " ")) for each in events], named


@pytest.mark.parametrize("format", ["srt", "vtt"])
@pytest.mark.parametrize(
    "line",
    [
        "[Would you like] me to spell that?",
        "Would you [like me] to spell that?",
        "Would you like me [to spell that?]",
        "[Would you] like me to [spell that?]",
        "[Thanks. Would you] like me to spell that?",
        "[Speaker 2:] Would you like me to spell that?",
    ],
)
def test_a_line_that_was_partly_spoken_is_one_whole_cue_at_its_speech(line, format):
    whole = line.replace("[", "").replace("]", "")
    found, named = subtitles(f"Good morning to you |\n{line} |\nThat is all for now.", format)
    assert [text for _, text in found] == ["Good morning to you", whole, "That is all for now."]
    assert (found[1][0], named) == (5200, [])
    assert subtitles(line, format) == ([(2000, whole)], [])


@pytest.mark.parametrize("width", [None, 25, 40, 60, 1_000])
@pytest.mark.parametrize("case", [str, str.lower, str.upper])
def test_wrapped_and_unbroken_texts_are_judged_by_their_sentences(width, case):
    sentences = [
        "We went down to the river early in the morning [and there we took the ferry.]",
        "[Nobody ever said this sentence, which is rather long.]",
        "[After a while] the others came along too.",
    ]
    text = textwrap.fill(" ".join(sentences), width) if width else "\r\n".join(sentences)
    found, named = subtitles(case(text))
    first, unspoken, last = (case(each).replace("[", "").replace("]", "") for each in sentences)
    assert (" ".join(text for _, text in found), named) == (f"{first} {last}", [unspoken])


@pytest.mark.parametrize("case", [str.lower, str.upper, str.title])
def test_lines_without_punctuation_are_judged_one_by_one(case):
    found, named = subtitles(case("one two [three]\n[four five six]\n[seven] eight nine"))
    assert " ".join(text for _, text in found) == case("one two three seven eight nine")
    assert named == [case("four five six")]


def test_misrecognized_words_take_the_time_of_the_untranscribed_speech_in_their_place():
    others = [Stretch(1.1, 1.95, "WOOD YULE IKE")]
    found, _ = subtitles("[Would you like] me to spell that?", untranscribed=others)
    assert found == [(1100, "Would you like me to spell that?")]


def test_a_long_tail_takes_the_silence_after_it():
    tail = " ".join(["missing"] * 18)
    found, named = subtitles(f"It ends [{tail}.] | |\nAnd then the next begins.")
    assert " ".join(text for _, text in found[:-1]) == f"It ends {tail}." and not named
    assert (found[0][0], found[-1][0]) == (2000, 6600)


def test_a_passage_with_no_time_to_be_read_is_named_and_moves_nothing():
    spoken, passage = " ".join(["found"] * 200), " ".join(["missing"] * 300)
    found, named = subtitles(f"{spoken} [{passage}] {spoken}")
    assert (found, named) == (subtitles(f"{spoken} {spoken}")[0], [passage])


@pytest.mark.parametrize("format", ["srt", "vtt", "ctm", "textgrid"])
def test_every_passage_that_is_left_out_is_named_in_full(format):
    passages = [f"Line {n} was {'never ' * 20}said." for n in range(30)]
    result = aligned("".join(f"This was said.\n[{each}]\n" for each in passages))
    assert written(result, format)[1] == passages


@pytest.mark.parametrize("format", ["text", "json"])
def test_text_and_json_leave_nothing_out(format):
    content, named = written(aligned("This was said. [This was not.]"), format)
    assert "This was said. This was not." in content and not named
