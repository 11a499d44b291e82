import itertools

import numpy as np
import pytest

from sonant.decode.greedy import GreedySearch, greedy_text
from sonant.decode.words import (
    CTC_WORD_EDGES,
    FrameTiming,
    Span,
    Timeline,
    spans_of,
    timed_words,
    word_times,
)
from sonant.text import Vocabulary

VOCABULARY = Vocabulary(("a", "l", "|", "tʃ", "<unk>", "_"), blank=5, delimiter="|", silent=(4,))
TIMING = FrameTiming(0.02, CTC_WORD_EDGES)


def log_probs(path, peak=0.5):
    return np.log(np.where(np.eye(6, dtype=bool)[path], peak, (1 - peak) / 5))


def tokens_of(*pushes):
    search = GreedySearch(VOCABULARY)
    for path in pushes:
        search.push(log_probs(path))
    return search.hypotheses()[0].spikes


def test_frames_confidence_and_double_letters():
    tokens = tokens_of([5, 0], [0, 1, 5, 1, 2, 2, 5, 3, 4, 3])
    assert list(spans_of(tokens, VOCABULARY)) == [
        Span("all", 1, 6, 0.5),
        Span("tʃtʃ", 9, 12, 0.5, last_letters=2),
    ]


@pytest.mark.parametrize("seed", range(20))
def test_text_equals_collapsing_the_path_and_times_are_in_order(seed):
    rng = np.random.default_rng(seed)
    path = np.repeat(rng.integers(6, size=seed), rng.choice([1, 1, 2, 12], seed)).tolist()
    expected = VOCABULARY.decode(token for token, _ in itertools.groupby(path))
    timeline = Timeline(TIMING, 0.02 * len(path) + 0.0055, rng.normal(-50, 20, (len(path), 2)), 7)
    words = timed_words(spans_of(tokens_of(path), VOCABULARY), timeline)
    assert greedy_text(log_probs(path), VOCABULARY) == expected
    assert [word.word for word in words] == expected.split()
    assert all(word.start < word.end for word in words)
    times = [7, *(time for word in words for time in (word.start, word.end)), 7 + timeline.duration]
    assert times == sorted(times)


def test_words_in_running_speech_meet_and_one_before_a_pause_lasts_as_its_sound_does():
    def times(sound_ends):
        levels = np.full((100, 2), -70.0)
        levels[8:sound_ends] = -30
        return word_times([Span("a", 10, 20, 1), Span("l", 24, 30, 1)], Timeline(TIMING, 2, levels))

    (first_start, first_end), (second_start, early) = times(31)
    assert first_start < 0.2
    assert 0.4 < first_end == second_start < 0.48
    assert 0.6 < early < times(42)[1][1] - 0.1
