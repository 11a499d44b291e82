"""Forced alignment, and the clips that it gives, on synthetic emissions."""

import numpy as np
import pytest

from sonant.decode.align import force_align
from sonant.decode.align.transcript import WILDCARD, tokenize_text
from sonant.decode.align.trellis import Emissions
from sonant.decode.words import CTC_WORD_EDGES, FrameTiming, Timeline
from sonant.recognition.clip_export import select_clips
from sonant.records import Alignment
from sonant.text import Normalizer, Vocabulary

LETTERS = Vocabulary(("_", "|", *"abcdefghijklmnopqrstuvwxyz'"), delimiter="|")
PAUSE = object()  # Of 30 s.


def sentences(count, seed=0):
    rng = np.random.default_rng(seed)
    return [
        " ".join("".join(rng.choice(LETTERS.tokens[2:28], rng.integers(2, 8))) for _ in range(8))
        for _ in range(count)
    ]


def align(spoken, text, vocabulary=LETTERS, errors=0.0, lag=0):
    """Each token takes three frames, and each of the sentences `spoken` is followed by a pause."""
    rng, emissions = np.random.default_rng(1), Emissions(vocabulary)
    emissions.push(np.where(np.eye(len(vocabulary), dtype=bool)[[0] * lag], -0.01, -15.0))
    for sentence in spoken:
        if sentence is PAUSE:
            emissions.push(np.where(np.eye(len(vocabulary), dtype=bool)[[0] * 1500], -0.01, -15.0))
            continue
        tokens = np.array(vocabulary.encode(f"{sentence} " if vocabulary.delimiter else sentence))
        tokens = np.where(rng.random(len(tokens)) < errors, 2, tokens)
        path = np.r_[[0] * 10, np.c_[tokens, 0 * tokens, 0 * tokens].ravel(), [0] * 20]
        emissions.push(np.where(np.eye(len(vocabulary), dtype=bool)[path], -0.01, -15.0))
    timing = FrameTiming(0.02, CTC_WORD_EDGES, lag)
    timeline = Timeline(timing, len(emissions) * 0.02, np.zeros((len(emissions), 2)))
    found = force_align(
        tokenize_text(text, vocabulary, Normalizer()), emissions, vocabulary, timeline
    )
    result = Alignment(None, timeline.duration, text, *found)
    assert [word.word for word in result.words] == text.split()
    times = [time for word in result.words for time in (word.start, word.end)]
    assert [0, *times, result.duration] == sorted([0, *times, result.duration])
    assert all(word.start == word.end for word in result.words if word.status == "unspoken")
    return result


def statuses(result):
    return "".join(word.status[0] for word in result.words)


def times(words):
    return np.array([(word.start, word.end) for word in words])


@pytest.mark.parametrize("count", [12, 120])
@pytest.mark.parametrize("separator", ["\n", " "])
def test_removed_and_invented_sentences_are_reported_and_others_keep_their_times(count, separator):
    spoken, (first, second, third) = sentences(count), sentences(3, seed=1)
    right = align(spoken, separator.join(spoken), errors=0.05)
    assert (statuses(right), right.untranscribed) == ("a" * 8 * count, ())
    text = [first, *spoken[:3], second, *spoken[4:6], *spoken[7:-1], third]
    result = align(spoken, separator.join(text), errors=0.05)
    assert statuses(result) == "".join(8 * ("a" if each in spoken else "u") for each in text)
    by_sentence, removed = times(right.words).reshape(count, 8, 2), [3, 6, -1]
    kept = [word for word in result.words if word.status == "aligned"]
    np.testing.assert_allclose(
        times(kept), np.delete(by_sentence, removed, 0).reshape(-1, 2), atol=0.05
    )
    expected = np.c_[by_sentence[removed, 0, 0], by_sentence[removed, -1, 1]]
    np.testing.assert_allclose(times(result.untranscribed), expected, atol=0.1)


def test_a_passage_is_found_between_long_runs_of_other_speech_and_other_text():
    spoken, wrong = sentences(200), sentences(140, seed=1)
    result = align(spoken, "\n".join([*wrong[:70], *spoken[150:153], *wrong[70:]]))
    assert statuses(result) == "u" * 560 + "a" * 24 + "u" * 560
    assert [each.text for each in result.untranscribed] == [
        " ".join(spoken[:150]),
        " ".join(spoken[153:]),
    ]


@pytest.mark.parametrize("typed", ["1984", "$5.99", "Привет,", "50%", "nineteen-84", "naïve"])
@pytest.mark.parametrize("place", [0, 4, 8])
def test_what_the_vocabulary_lacks_is_estimated_and_moves_no_neighbour(typed, place):
    words = sentences(1)[0].split()
    read_as = {"Привет,": "privet", "naïve": "naive"}.get(typed, "nineteen eighty")
    spoken, text = (" ".join([*words[:place], each, *words[place:]]) for each in (read_as, typed))
    right, result = times(align([spoken], spoken).words), align([spoken], text)
    assert (statuses(result), result.untranscribed) == ("a" * place + "e" + "a" * (8 - place), ())
    stop = place + len(read_as.split())
    expected = [*right[:place], (right[place, 0], right[stop - 1, 1]), *right[stop:]]
    np.testing.assert_allclose(times(result.words), expected)


def test_numbers_in_a_row_share_the_words_that_were_recognized():
    right = times(
        align(["call seven two hundred nine now"], "call seven two hundred nine now").words
    )
    result = align(["call seven two hundred nine now"], "Call 7 200 9 now!")
    np.testing.assert_allclose(
        times(result.words), [*right[:2], (right[2, 0], right[3, 1]), *right[4:]]
    )


def test_a_number_does_not_swallow_the_speech_after_it():
    others = sentences(5)
    result = align(["it was the year nineteen eighty four", *others], "It was the year 1984.")
    assert result.words[-1].end - result.words[-1].start < 1.5
    assert [each.text for each in result.untranscribed] == [" ".join(others)]


@pytest.mark.parametrize(
    ("before", "after", "text", "left_over"),
    [
        ("it was fourteen ten", "and so on", "It was 1410.", ["and so on"]),
        ("and so on", "fourteen ten it was", "1410 it was.", ["and so on"]),
        ("then sixty seventy", "eighty came next", "Then 60, 70. 80 came next.", []),
        ("then sixty", "seventy eighty came next", "Then 60. 70, 80 came next.", []),
        ("in the cafe", "a bientot", "In the café. À bientôt", []),
        ("he said privet", "poka she said", "He said привет пока she said", []),
    ],
)
def test_no_estimated_word_spans_a_pause(before, after, text, left_over):
    result = align([before, PAUSE, after], text)
    assert "u" not in statuses(result) and np.diff(times(result.words)).max() < 1
    assert [each.text for each in result.untranscribed] == left_over
    if not left_over:
        assert sum(word.end < 15 for word in result.words) == len(before.split())


@pytest.mark.parametrize("seed", range(10))
def test_a_text_in_another_script_stays_in_order_and_out_of_the_pauses(seed):
    rng = np.random.default_rng(seed)
    spoken = [PAUSE if rng.random() < 0.4 else each for each in sentences(8, seed)]
    text = " ".join(rng.choice(["да", "привет.", "7", "é"], rng.integers(1, 300)))
    result = align(spoken, text)
    assert np.diff(times(result.words)).max() < 3
    assert not list(select_clips(result))


def test_numbers_and_dashes_go_with_their_sentence():
    text = "— Good morning to you.\n— It cost 5 dollars in 1999.\n— Farewell — my friend."
    result = align(["good morning to you", "farewell my friend"], text)
    assert statuses(result) == "eaaaa" + "u" * 7 + "eaeaa"
    assert result.words[12].start == result.words[13].start > result.words[4].end


def test_a_number_for_which_nothing_was_recognized_is_as_unspoken_as_its_label():
    spoken = ["good morning to you", PAUSE, "farewell my friend"]
    result = align(spoken, "Speaker 1: Good morning to you.\nSpeaker 2: Farewell, my friend.")
    assert statuses(result) == "uuaaaa" + "uuaaa"


def test_an_abbreviation_covers_its_word():
    spoken = "he met mister smith there"
    result = align([spoken], "He met Mr. Smith there.")
    np.testing.assert_allclose(times(result.words), times(align([spoken], spoken).words))


def test_subwords_and_text_without_spaces():
    subwords = Vocabulary(("_", " ", " the", " c", "at", "s", "a", "t", "c"), delimiter=" ")
    assert statuses(align(["the cats"], "The cats!", subwords)) == "aa"
    kana = Vocabulary(("_", *"こんにちは世界年です"))
    assert (
        statuses(align(["こんにちは世界", "です年です"], "こんにちは、世界。\n2年です。", kana))
        == "ae"
    )


def test_a_token_that_an_unknown_character_cuts_in_two_is_unknown():
    vocabulary = Vocabulary(("_", "tʃ", "a"))
    assert tokenize_text("atʃ tx", vocabulary, Normalizer()).tokens.tolist() == [2, 1, WILDCARD]


def test_clips_are_the_sentences_that_are_surely_right():
    spoken = sentences(6)
    spoken[4] += " five"
    lines = [
        spoken[0],
        *spoken[2:4],
        "never read_as at all",
        spoken[4].replace("five", "5"),
        spoken[5],
    ]
    lines[1] = lines[1].replace(" ", "\n", 3)  # Wrapped, with no pause.
    result = align(spoken, "\n".join(lines))
    clips = list(select_clips(result))
    assert [" ".join(w.word for w in clip.words) for clip in clips] == [
        spoken[n] for n in (0, 2, 3, 5)
    ]
    assert all(clip.start < clip.words[0].start and clip.words[-1].end < clip.end for clip in clips)
    assert (
        clips[0].end < result.untranscribed[0].start < result.untranscribed[0].end < clips[1].start
    )


@pytest.mark.parametrize(("word", "count"), [("cafe", 1), ("café", 1), ("кафе", 0), ("shop", 0)])
def test_a_clip_holds_no_word_that_was_not_recognized(word, count):
    result = align(["we met at the cafe on monday"], f"We met — at the {word} on Monday.")
    assert len(list(select_clips(result))) == count


def test_unpunctuated_text_is_cut_at_pauses():
    spoken = sentences(20)
    clips = list(select_clips(align(spoken, " ".join(spoken))))
    assert sum(len(clip.words) for clip in clips) == 160
    assert all(len(c.words) % 8 == 0 and c.end - c.start <= 15 for c in clips)


def test_a_streaming_models_lag_is_taken_out():
    spoken = sentences(4)
    text = "\n".join([*spoken[:2], spoken[3]])
    prompt, late = align(spoken, text), align(spoken, text, lag=5)
    for part in ("words", "untranscribed"):
        np.testing.assert_allclose(times(getattr(late, part)), times(getattr(prompt, part)))
    assert len(late.untranscribed) == 1
    assert list(select_clips(late))[:2] == list(select_clips(prompt))[:2]


def test_the_audio_decides_whether_a_word_in_brackets_was_said():
    spoken = ["every measure pursued by the commons"]
    result = align(spoken, "Every [measure] pursued [noise] by the {commons}.")
    assert (statuses(result), result.untranscribed) == ("aaauaaa", ())
