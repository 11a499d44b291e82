"""Words from subword tokens that have punctuation, and may share a frame."""

import numpy as np
import pytest

from sonant.decode.greedy import TimedTokens
from sonant.decode.words import CTC_WORD_EDGES, FrameTiming, Timeline, spans_of, timed_words
from sonant.models.parakeet.word_edges import CTC_EDGES, TDT_EDGES
from sonant.text import Vocabulary

TOKENS = ("_", " ", " Ho", "la", " si", "¡", " ¡", " «", "!", " ?", ".", "%")
VOCABULARY = Vocabulary(TOKENS)
TIMING = FrameTiming(0.08, CTC_WORD_EDGES._replace(shortest_seconds=0.02))


def words_of(*emitted, frames=50, timing=TIMING, levels=None):
    """Each token is its text, its frame and its probability."""
    texts, starts, probabilities = zip(*emitted, strict=True)
    ids, starts = np.array([TOKENS.index(text) for text in texts]), np.array(starts)
    tokens = TimedTokens(ids, starts, starts + 1, np.log(probabilities))
    levels = np.full((frames, 8), -50.0) if levels is None else levels.reshape(frames, 8)
    timeline = Timeline(timing, frames * 0.08, levels, plain_levels=levels)
    return timed_words(spans_of(tokens, VOCABULARY), timeline)


def test_early_and_late_punctuation_changes_neither_times_nor_confidence():
    [plain] = words_of((" Ho", 20, 0.9), ("la", 22, 0.9))
    [marked] = words_of(("¡", 2, 0.1), (" Ho", 20, 0.9), ("la", 22, 0.9), ("!", 40, 0.1))[1:]
    assert (marked.word, marked.confidence) == ("Hola!", 0.9)
    assert (marked.start, marked.end) == pytest.approx((plain.start, plain.end), abs=0.021)
    [plain], [marked] = words_of(("la", 22, 0.9)), words_of((" ¡", 2, 0.1), ("la", 22, 0.9))
    assert (marked.start, marked.end, marked.confidence) == (plain.start, plain.end, 0.9)


def test_a_sign_that_is_spoken_is_part_of_its_word():
    [word] = words_of((" si", 10, 0.9), ("%", 20, 0.9))
    assert word.end > 20 * 0.08


def test_punctuation_alone_lies_beside_the_word_that_it_belongs_to():
    emitted = (" si", 5, 1), (" ?", 15, 1), (" «", 20, 1), (" Ho", 40, 1)
    first, closing, opening, second = words_of(*emitted)
    assert first.end == closing.start < closing.end < 0.8
    assert 3 < opening.start < opening.end == second.start


@pytest.mark.parametrize("edges", [TDT_EDGES, CTC_EDGES])
def test_parakeets_edges_follow_the_sound_while_its_tokens_stay(edges):
    def times(start, end):
        levels = np.full(400, -80.0)
        levels[start:end] = -30
        emitted = (" si", 20, 1), (" Ho", 22, 1), ("la", 23, 1)
        first, second = words_of(*emitted, timing=FrameTiming(0.08, edges), levels=levels)
        assert first.end == second.start
        return first.start, second.end

    assert times(150, 215) == pytest.approx((1.5, 2.15), abs=0.03)
    assert times(162, 200) == pytest.approx((1.62, 2.0), abs=0.03)


@pytest.mark.parametrize("seed", range(40))
def test_any_tokens_give_words_that_join_to_the_text_and_have_a_length(seed):
    rng = np.random.default_rng(seed)
    ids = rng.integers(1, len(TOKENS), 1 + seed // 2)
    starts = rng.choice([0, 0, 1, 2, 9], len(ids)).cumsum()
    frames = starts[-1] + rng.choice([1, 10])
    emitted = [(TOKENS[id], start, 0.5) for id, start in zip(ids, starts, strict=True)]
    timing = FrameTiming(0.08, [TIMING.edges, TDT_EDGES, CTC_EDGES][seed % 3])
    words = words_of(*emitted, frames=frames, timing=timing, levels=rng.normal(-50, 20, frames * 8))
    assert " ".join(word.word for word in words) == VOCABULARY.decode(ids.tolist())
    assert all(word.start < word.end and word.confidence == 0.5 for word in words)
    times = [0, *(time for word in words for time in (word.start, word.end)), frames * 0.08 + 1e-9]
    assert times == sorted(times)
