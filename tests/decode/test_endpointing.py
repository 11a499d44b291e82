"""Phrases from a run of frames, however it is cut."""

import numpy as np
import pytest

from sonant.decode.beam import BeamSearch
from sonant.decode.endpointing import Endpointer
from sonant.decode.greedy import GreedySearch
from sonant.decode.words import CTC_WORD_EDGES, FrameTiming
from sonant.text import Normalizer, Vocabulary

VOCABULARY = Vocabulary.from_texts(["a b"])
SEARCHES = {
    "greedy": lambda: GreedySearch(VOCABULARY),
    "beam": BeamSearch(VOCABULARY, Normalizer(), beam=8, hotwords=["ab"]).start,
}


def emissions(path):
    """A frame of 0.1 s for each character, where a dot is the blank."""
    tokens = [VOCABULARY.blank if c == "." else VOCABULARY.encode(f"a{c}a")[1] for c in path]
    return np.log(0.001 + 0.996 * np.eye(len(VOCABULARY), dtype=np.float32)[tokens])


def phrases_of(log_probs, search="greedy", cuts=(), lag=0):
    timing = FrameTiming(0.1, CTC_WORD_EDGES, lag)
    endpointer, found, done = Endpointer(SEARCHES[search], VOCABULARY, timing, 0.5), [], 0
    levels = np.random.default_rng(0).uniform(-70, -10, (len(log_probs), 10)).astype(np.float32)
    for end in [*cuts, len(log_probs)]:
        found += endpointer.push(log_probs[done:end], levels[done:end], end / 10)
        endpointer.current()
        done = end
    return [phrase.words for phrase in [*found, endpointer.finish()] if phrase.words]


@pytest.mark.parametrize("search", SEARCHES)
@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("ab.....ab", ["ab", "ab"]),
        ("a....b", ["ab"]),
        ("a.. ..a", ["a", "a"]),
        ("." * 23 + "a b" + "." * 31 + " ba", ["a b", "ba"]),
        ("", []),
    ],
)
def test_a_pause_ends_a_phrase_and_no_token_is_lost(search, path, expected):
    found = phrases_of(emissions(path), search)
    assert [" ".join(word.word for word in words) for words in found] == expected


@pytest.mark.parametrize("search", SEARCHES)
def test_cuts_change_nothing_and_times_stay_in_order(search):
    rng = np.random.default_rng(0)
    path = "".join(rng.choice(["a", "b", " ", ".", "....."], 200))
    log_probs = emissions(path) / 3 + rng.normal(0, 0.5, (len(path), 4)).astype(np.float32)
    whole = phrases_of(log_probs, search, lag=2)
    times = [time for words in whole for word in words for time in (word.start, word.end)]
    assert len(whole) > 10 and times == sorted(times) and times[-1] <= len(path) / 10
    for cuts in (range(len(path)), sorted(rng.integers(len(path), size=30))):
        assert phrases_of(log_probs, search, cuts, lag=2) == whole


def test_speech_with_no_pause_is_cut_between_words_or_at_last_anywhere():
    found = phrases_of(emissions("abba.b " * 100))
    assert [len(words) for words in found] == [43, 43, 14]
    assert {word.word for words in found for word in words} == {"abab"}
    assert [len(word.word) for [word] in phrases_of(emissions("ab" * 400))] == [600, 200]


def test_a_word_is_timed_alike_after_hours_and_a_lag_moves_it_back():
    [[early]], [[late]], [[moved]] = (
        phrases_of(emissions("." * quiet + "ab" + "." * 9), lag=lag)
        for quiet, lag in ((20, 0), (110_000, 0), (20, 5))
    )
    for word, start in ((early, 2), (late, 11_000), (moved, 1.5)):
        assert start - 0.25 <= word.start < start and start + 0.2 < word.end <= start + 0.45
