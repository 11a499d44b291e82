import itertools

import numpy as np
import pytest

from sonant.decode.attention_times import attended_spans, find_path
from sonant.decode.words import FrameTiming, Timeline
from sonant.models.whisper.word_edges import EDGES
from sonant.text import Vocabulary


@pytest.mark.parametrize("seed", range(5))
def test_the_path_is_the_best_of_all(seed):
    scores = np.random.default_rng(seed).normal(size=(3, 6))

    def total(edges):
        return sum(
            row[a:b].sum() for row, (a, b) in zip(scores, np.reshape(edges, (3, 2)), strict=True)
        )

    path = find_path(scores)
    assert (np.diff(path.ravel()) >= 0).all()
    best = max(map(total, itertools.combinations_with_replacement(range(7), 6)))
    assert total(path) == pytest.approx(best)


def test_words_follow_their_sound_and_neither_a_pause_nor_omitted_speech_stretches_them():
    sounds, levels = [(10, 30), (30, 50), (100, 130), (300, 320)], np.full((350, 2), -70.0)
    for start, stop in [*sounds, (180, 270)]:
        levels[start:stop] = -20
    attention = np.zeros((4, 1_500))
    for row, (start, _) in zip(attention, sounds, strict=True):
        row[start + 3 : start + 7] = 0.1
    attention[2, 60:95] = 0.02  # The first token after a pause attends to that too.
    spans = attended_spans(
        np.arange(1, 5),
        log_probs=np.zeros(4),
        attention=attention,
        vocabulary=Vocabulary(("_", " a", " b", " c", " d")),
        timeline=Timeline(FrameTiming(0.02, EDGES), 7, levels),
        lag=3,
    )
    assert [(span.start, span.end) for span in spans] == sounds
