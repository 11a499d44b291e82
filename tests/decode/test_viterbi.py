"""The banded search against a plain one that keeps every choice, and against every CTC path."""

import itertools

import numpy as np
import pytest

from sonant.decode.align import viterbi
from sonant.decode.align.anchors import find_anchors, match_ngrams
from sonant.decode.align.transcript import tokenize_text
from sonant.decode.align.trellis import Emissions, build_trellis, merge_repeats
from sonant.text import Normalizer, Vocabulary


@pytest.fixture(params=["native", "numpy"])
def engine(request, monkeypatch):
    monkeypatch.setattr(viterbi, "_BLOCK_FRAMES", 7)
    if request.param == "numpy":
        monkeypatch.setattr(viterbi, "native", lambda: None)


def plain_path(graph, costs, lows, highs):
    count, totals, sources = len(graph.columns), graph.start, []
    steps = np.where(
        np.tri(count, dtype=bool).T & ~np.eye(count, dtype=bool),
        graph.leave[:, None] + graph.enter,
        np.inf,
    )
    for state, back in itertools.product(range(count), range(4)):
        if back <= state:
            steps[state - back, state] = min(steps[state - back, state], graph.arcs[state, back])
    for frame, low, high in zip(costs, lows, highs, strict=True):
        sources.append((totals[:, None] + steps).argmin(axis=0))
        totals = (totals[:, None] + steps).min(axis=0) + frame[graph.columns]
        totals[:low] = totals[high:] = np.inf
    path = [(totals + graph.finish).argmin()]
    for each in sources[:0:-1]:
        path.append(each[path[-1]])
    return path[::-1]


@pytest.mark.parametrize("seed", range(12))
def test_the_path_is_that_of_a_plain_search(engine, seed):
    rng, count, frames = np.random.default_rng(seed), 5 + 4 * seed, 1 + 5 * seed

    def sparse(*shape):
        return np.where(rng.random(shape) < 0.3, np.inf, rng.random(shape))

    arcs = np.c_[rng.random((count, 2)), sparse(count, 2)].astype(np.float32)
    columns, ends = rng.integers(6, size=count, dtype=np.int32), rng.random((2, count))
    graph = viterbi.Graph(columns, arcs, sparse(count), sparse(count), *ends)
    costs = 3 * rng.random((frames, 6), np.float32)
    centre = np.cumsum(rng.integers(2, size=frames))
    lows, highs = (centre - seed % 5).clip(0), (centre + 2 + seed).clip(max=count)
    path = viterbi.best_path(graph, costs.__getitem__, lows, highs)
    assert path.tolist() == plain_path(graph, costs, lows, highs)


@pytest.mark.parametrize("seed", range(8))
def test_a_right_text_gets_the_likeliest_of_all_ctc_paths(engine, seed):
    rng, vocabulary = np.random.default_rng(seed), Vocabulary(("_", "a", "b"))
    text = ["ab", "aa", "bab", "abb"][seed % 4]
    paths = np.array(list(itertools.product(range(3), repeat=7)))
    paths = paths[
        [vocabulary.decode(t for t, _ in itertools.groupby(p)) == text for p in paths.tolist()]
    ]
    logits = rng.normal(0, 0.3, (7, 3)) + 3 * np.eye(3)[rng.choice(paths)]
    best = paths[logits[range(7), paths].sum(axis=1).argmax()]
    emissions = Emissions(vocabulary)
    emissions.push(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))
    transcript = tokenize_text(text, vocabulary, Normalizer())
    anchors = find_anchors(emissions.greedy(), transcript.tokens, emissions.is_separator)
    trellis = build_trellis(transcript, anchors, emissions)
    states = viterbi.best_path(trellis.graph, emissions.costs, trellis.lows, trellis.highs)
    found, path = merge_repeats(states, trellis, emissions, len(text)), np.zeros(7, int)
    for token, start, end in zip(transcript.tokens, found.starts, found.ends, strict=True):
        path[start:end] = token
    assert path.tolist() == best.tolist()


@pytest.mark.parametrize("kind", ["prose", "repeated", "numbers"])
def test_anchors_are_true_and_reach_all_parts_of_a_text(kind):
    rng = np.random.default_rng(0)
    text = {
        "prose": rng.integers(26, size=12_000),
        "repeated": np.tile(rng.integers(26, size=200), 60),
        "numbers": rng.integers(14, size=(10, 4))[rng.integers(10, size=3_000)].ravel(),
    }[kind]
    hypothesis = np.r_[rng.integers(26, size=900), np.where(rng.random(12_000) < 0.03, 26, text)]
    anchors = match_ngrams(hypothesis, text)
    assert (anchors[:, 0] - 900 == anchors[:, 1]).mean() > 0.99
    assert np.diff(np.r_[0, anchors[:, 1], len(text)]).max() < 600
    assert not len(match_ngrams(rng.integers(26, size=12_000), text))
