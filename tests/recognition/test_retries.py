"""Trying omitted speech again, and rejecting noise, with recognisers that err on purpose."""

import numpy as np
import pytest

from sonant.decode.greedy import Hypothesis, TimedTokens
from sonant.recognition.omissions import are_interjections
from sonant.recognition.pauses import SpeechChunk
from sonant.recognition.retries import recognize_chunks
from sonant.text import Vocabulary

RATE, STRIDE = 16_000, 1_600
VOCABULARY = Vocabulary(("_", " a", " b", " c", " d", "."))


def chunk_of(text, *, detected=1.0, start=160):
    """Each character lasts 0.1 s. A letter is a tone whose amplitude is its id, and a word."""
    ids = np.array([" abcd.".index(each) for each in text])
    samples = (np.repeat(ids, STRIDE) * np.resize([1, -1], len(ids) * STRIDE)).astype(np.float32)
    speech = None if detected is None else np.repeat(detected * (ids > 0), 10)
    return SpeechChunk(samples, start, is_last=True, speech=speech)


def run(chunks, keep=lambda ids: ids > 0, confidence=0.9):
    """Each chunk's parts as their start and text, and the count of waveforms that were tried."""
    tried = []

    def recognize(waveform):
        tried.append(waveform)
        ids = np.abs(waveform[STRIDE // 2 :: STRIDE]).astype(int)
        frames = np.flatnonzero(keep(ids) & (ids > 0))
        peaks = np.full(len(frames), np.log(confidence))
        return [Hypothesis(TimedTokens(ids[frames], frames, frames + 1, peaks), 0)]

    found = recognize_chunks(
        chunks,
        lambda waveforms: list(map(recognize, waveforms)),
        vocabulary=VOCABULARY,
        sample_rate=RATE,
        stride=STRIDE,
    )

    def text(hypotheses):
        return VOCABULARY.decode(hypotheses[0].spikes.tokens).replace(" ", "")

    return [[(round(p.start / RATE, 1), text(h)) for p, h in each] for each in found], len(tried)


def omits_b(ids):
    return (ids != 2) | (ids[ids > 0] == 2).all()


def test_speech_that_got_its_words_is_recognised_once_and_skipped_audio_never():
    chunks = [chunk_of("aa  bb"), chunk_of("cc")._replace(is_skipped=True), chunk_of("dd")]
    assert run(chunks) == ([[(0, "aabb")], [], [(0, "dd")]], 2)


@pytest.mark.parametrize("detected", [1.0, None])
def test_an_omitted_sentence_is_recognised_alone(detected):
    b = "b" * 12
    texts = f"aaa    {b}    ccc", "dd", f"{b}    ccc", f"aaa    {b}"
    found, _ = run([chunk_of(text, detected=detected) for text in texts], omits_b)
    assert found == [
        [(0, "aaa"), (0.5, b), (2.1, "ccc")],
        [(0, "dd")],
        [(0, b), (1.4, "ccc")],
        [(0, "aaa"), (0.5, b)],
    ]


def test_an_omitted_sentence_is_kept_though_another_part_then_has_fewer_words():
    def keep(ids):
        return (
            ids != 2
            if (ids == 2).any() and (ids == 3).any()
            else (ids == 2) | (np.arange(len(ids)) % 2 == 0)
        )

    [parts], _ = run([chunk_of("b" * 10 + "    " + "c" * 18)], keep)
    assert [text for _, text in parts] == ["b" * 10, "c" * 9]


def test_without_a_detector_a_whole_clip_keeps_the_models_own_text():
    clip = chunk_of("aaa    bbbbbbbbbbbb", detected=None, start=0)
    assert run([clip], omits_b, confidence=0.01) == ([[(0, "aaa")]], 1)


def test_a_second_attempt_that_finds_no_more_is_dropped_and_attempts_are_few():
    found, tried = run([chunk_of("aaa    " + "b" * 200)], lambda ids: ids != 2)
    assert (found, tried) == ([[(0, "aaa")]], 5)


@pytest.mark.parametrize(
    ("text", "is_last", "confidence", "expected"),
    [
        ("a.bcd", False, 0.5, "a.b"),
        ("a.bcd", False, 0.9, "a.bcd"),
        ("a.bcd", True, 0.5, "a.bcd"),
        ("a.bcd   ", False, 0.5, "a.bcd"),
        ("abcd.", False, 0.5, "abcd."),
        ("abcd", False, 0.5, "abcd"),
    ],
)
def test_only_unsure_words_at_a_cut_inside_a_sentence_are_guesses(
    text, is_last, confidence, expected
):
    chunk = chunk_of(text)._replace(is_last=is_last)
    assert run([chunk], confidence=confidence)[0] == [[(0, expected)]]


def test_a_chunk_that_is_cut_in_speech_is_given_with_silence_after_it():
    whole_clip = chunk_of("aa", detected=None, start=0)
    chunks = [chunk_of("aa")._replace(is_last=False), chunk_of("aa"), whole_clip]
    assert run(chunks, lambda ids: (ids[-1] == 0) | (np.arange(len(ids)) == 0))[0] == [
        [(0, "aa")],
        [(0, "aa")],
        [(0, "a")],
    ]


@pytest.mark.parametrize(("confidence", "expected"), [(0.5, "a b"), (0.9, "a b c d")])
def test_unsure_words_in_the_added_silence_are_dropped(confidence, expected):
    frames = np.arange(4)
    tokens = TimedTokens(frames + 1, frames, frames + 1, np.full(4, np.log(confidence)))
    [[(_, [found])]] = recognize_chunks(
        [chunk_of("ab")],
        lambda _: [[Hypothesis(tokens, 0)]],
        vocabulary=VOCABULARY,
        sample_rate=RATE,
        stride=STRIDE,
    )
    assert VOCABULARY.decode(found.spikes.tokens) == expected


def test_with_no_words_a_short_chunk_is_trimmed_and_a_long_one_halved():
    assert run([chunk_of("   bbb     ")], lambda ids: len(ids) < 10)[0] == [[(0.2, "bbb")]]
    assert run([chunk_of("bbb")], lambda ids: ids[-1] == 0)[0] == [[(0, "bbb")]]
    long = chunk_of("a" * 20 + "    " + "b" * 30)
    assert run([long], lambda ids: len(ids) < 40)[0] == [[(0, "a" * 20), (2.2, "b" * 30)]]


def test_a_doubtful_sound_with_no_words_is_not_pressed_for_any():
    assert run([chunk_of("bbb ", detected=0.9)], lambda ids: len(ids) > 4) == ([[(0, "")]], 1)
    assert run([chunk_of("aaa ")], lambda ids: len(ids) > 4) == ([[(0, "")]], 2)


@pytest.mark.parametrize(
    ("text", "words", "detected", "confidence", "is_kept"),
    [
        ("b" * 20, 1, 0.85, 0.5, False),  # A bark.
        ("a" * 14, 1, 0.96, 0.8, False),  # A cry, written as an interjection.
        ("b" * 5, 1, 0.7, 0.63, False),  # A sneeze.
        ("a" * 4, 1, 0.96, 0.8, True),  # An interjection.
        ("b" * 12, 1, 0.9, 0.7, True),  # A word in noise.
        ("b" * 30, 1, 0.98, 0.2, True),  # A slow word with an accent.
        ("b" * 4, 1, 0.73, 0.84, True),  # A short word that is mostly hiss.
        ("abcd" * 5, 4, 0.55, 0.3, True),  # Distant speech.
    ],
)
def test_only_a_few_words_that_both_models_doubt_are_noise(
    text, words, detected, confidence, is_kept
):
    chunk = chunk_of(text, detected=detected)
    [parts], _ = run([chunk], lambda ids: np.arange(len(ids)) < words, confidence)
    assert bool(parts) == is_kept


def test_words_of_the_same_letters_as_interjections_are_words():
    assert are_interjections(["Oh,", "uh-huh.", "Mm-hmm", "Hahaha!", "aaah", "Um"])
    for word in ["Mom", "Mama.", "Oma", "am", "ham", "uma", "how", "you"]:
        assert not are_interjections(["oh", word])
