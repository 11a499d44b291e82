"""Finding the frames of a text's tokens, where some text is unspoken and some speech unwritten.

Costs are in nats, counted from each frame's likeliest token. Those below were chosen on
LibriSpeech's development set.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from sonant.decode.align.anchors import find_anchors
from sonant.decode.align.transcript import ANY, Script
from sonant.decode.align.viterbi import NUM_ARCS, Graph, cheapest_path
from sonant.decode.greedy import TimedTokens, path_tokens
from sonant.text import Vocabulary

# Past this, a cost grows only as a logarithm, since models are too sure of their mistakes.
_SOFT_LIMIT = 4.0
_UNWRITTEN_FRAME = 1.0
_UNSPOKEN_TOKEN = 1.2
# Text and speech part and meet again more often between sentences than within one.
_EDGE_IN_SENTENCE, _EDGE_AT_BREAK = 8.0, 4.0
# "Mr." is read with more letters than it has, and no word spans a long pause.
_EXTRA_FRAME_IN_WORD, _ANY_FRAME_IN_WORD = 3.0, 0.05

_KEPT_TOKENS = 12
# The path may stray this many tokens from the anchors.
_MARGIN_TOKENS = 100
# Further than this from an anchor, in a text that has them, no token is looked for.
_REACH_TOKENS = 750
# The costs of a frame are those of its tokens, and then these.
_UNWRITTEN, _GAP, _INSIDE, _WILD = range(-4, 0)


class Emissions:
    """The likeliest few tokens of each frame, so that memory does not grow with the vocabulary."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._size, kept = len(vocabulary), min(_KEPT_TOKENS, len(vocabulary))
        self._tokens = [np.zeros((0, kept), np.int32)]
        self._scores = [np.zeros((0, kept), np.float32)]
        self.is_unwritten = np.array([not vocabulary.spell(n).strip() for n in range(self._size)])
        self._blank = vocabulary.blank

    def push(self, log_probs: Float[np.ndarray, "frames tokens"]) -> None:
        order = np.argsort(-log_probs, axis=1, kind="stable")[:, :_KEPT_TOKENS].astype(np.int32)
        self._tokens.append(order)
        self._scores.append(np.take_along_axis(log_probs, order, axis=1).clip(-1e4))

    def __len__(self) -> int:
        return sum(map(len, self._tokens))

    def greedy(self) -> TimedTokens:
        runs = path_tokens(*(each[:, 0] for each in self._whole()))
        return TimedTokens(*(each[runs.tokens != self._blank] for each in runs))

    def log_probs_of(self, path: Int[np.ndarray, " frames"]) -> Float[np.ndarray, " frames"]:
        """Of one token for each frame. One that was not kept gets the lowest that was."""
        tokens, scores = self._whole()
        return np.where(tokens == path[:, None], scores, scores[:, -1:]).max(axis=1)

    def costs(self, frames: slice) -> Float[np.ndarray, "frames tokens+4"]:
        tokens, scores = (each[frames] for each in self._whole())
        kept = _SOFT_LIMIT * np.log1p((scores[:, :1] - scores) / _SOFT_LIMIT)
        costs = np.repeat(kept[:, -1:], self._size + 4, axis=1)
        np.put_along_axis(costs, tokens, kept, axis=1)
        costs[:, _GAP] = gap = np.where(self.is_unwritten[tokens], kept, kept[:, -1:]).min(axis=1)
        inside = np.minimum(costs[:, self._blank], gap + _EXTRA_FRAME_IN_WORD / 2)
        costs[:, _INSIDE] = inside.clip(max=_EXTRA_FRAME_IN_WORD) + _ANY_FRAME_IN_WORD
        costs[:, _UNWRITTEN] = gap.clip(max=_UNWRITTEN_FRAME)
        costs[:, _WILD] = costs[:, _UNWRITTEN] + 1e-3
        return costs

    def _whole(self) -> tuple[np.ndarray, np.ndarray]:
        for parts in (self._tokens, self._scores):
            if len(parts) > 1:
                parts[:] = [np.concatenate(parts)]
        return self._tokens[0], self._scores[0]


class Forced(NamedTuple):
    """Token n of a script lasts from `starts[n]` up to `ends[n]`, which is 0 if it is unspoken.

    `heard` is the greedy path, which knows nothing of the script.
    """

    starts: Int[np.ndarray, " tokens"]
    ends: Int[np.ndarray, " tokens"]
    peaks: Float[np.ndarray, " tokens"]
    is_unwritten: Bool[np.ndarray, " frames"]
    heard: TimedTokens


def force(script: Script, emissions: Emissions) -> Forced:
    """The best path near the anchors. For a text of a minute or so, the best of all paths."""
    heard, count = emissions.greedy(), len(script.tokens)
    anchors = np.zeros((0, 2), np.int64)
    if count > 2 * _REACH_TOKENS:
        written = ~emissions.is_unwritten[heard.tokens]
        anchors = find_anchors(heard.tokens[written], script.tokens)
        anchors[:, 0] = heard.starts[written][anchors[:, 0]]
    places = np.r_[0, anchors[:, 1], count]
    graph, token_of = build_graph(
        script, _within_reach(script, places), len(emissions.is_unwritten)
    )

    # Between two anchors, the path may be anywhere from a margin before one to one past the other.
    passed = np.searchsorted(anchors[:, 0], np.arange(len(emissions)), side="right")
    reached = np.maximum.accumulate(token_of)
    gaps = np.flatnonzero(graph.columns == len(emissions.is_unwritten) + 4 + _GAP)
    first = np.searchsorted(reached[gaps], places[:-1] - _MARGIN_TOKENS) - 1
    last = np.searchsorted(reached[gaps], places[1:] + _MARGIN_TOKENS)
    lows, highs = gaps[first.clip(0)] - 1, gaps[last.clip(max=len(gaps) - 1)] + 1
    path = cheapest_path(graph, emissions.costs, lows[passed], highs[passed])

    runs = path_tokens(path, emissions.log_probs_of(graph.columns[path]))
    starts, ends, peaks = np.zeros(count, int), np.zeros(count, int), np.zeros(count)
    found = token_of[runs.tokens] >= 0
    for by_token, by_run in zip((starts, ends, peaks), runs[1:], strict=True):
        by_token[token_of[runs.tokens[found]]] = by_run[found]
    return Forced(starts, ends, peaks, np.isin(path, gaps - 1), heard)


def _within_reach(script: Script, places: np.ndarray) -> Bool[np.ndarray, " words"]:
    """Leaving out the middle of a long text with no anchor keeps the band narrow."""
    starts, ends = script.bounds[:-1], script.bounds[1:]
    after = np.searchsorted(places, starts, side="right").clip(max=len(places) - 1)
    distance = np.minimum(starts - places[after - 1], places[after] - ends)
    return (distance <= _REACH_TOKENS) & (ends > starts)


def build_graph(
    script: Script, wanted: Bool[np.ndarray, " words"], num_tokens: int
) -> tuple[Graph, Int[np.ndarray, " states"]]:
    """The graph of some words, and the token of the script that each state emits, or -1.

    Before each word, and at the end, come a state for unwritten speech and one for a pause. A word
    is its tokens with blanks between them, as in CTC. A leap passes over unspoken words.
    """
    lengths = np.diff(script.bounds)
    kept, lengths = np.flatnonzero(np.repeat(wanted, lengths)), lengths[wanted]
    passed = np.r_[0, lengths.cumsum()]
    unwritten = 2 * passed + np.arange(len(passed))
    gap, first, last = unwritten + 1, unwritten[:-1] + 2, unwritten[1:] - 1
    emitting = 2 * np.arange(len(kept)) + np.repeat(np.arange(len(lengths)), lengths) + 2
    count, tokens = gap[-1] + 1, script.tokens[kept]

    token_of, columns = np.full(count, -1, np.int32), np.full(count, _INSIDE, np.int32)
    token_of[emitting], columns[emitting] = kept, np.where(tokens == ANY, _WILD, tokens)
    columns[unwritten], columns[gap] = _UNWRITTEN, _GAP
    columns %= num_tokens + 4

    breaks = np.logical_or.reduceat(script.breaks, np.r_[0, np.flatnonzero(wanted) + 1])
    edge = np.where(breaks, _EDGE_AT_BREAK, _EDGE_IN_SENTENCE)
    arcs = np.full((count, NUM_ARCS), np.inf, np.float32)
    arcs[:, :2] = 0
    # The blank between two tokens may be left out, unless they are the same.
    differ = tokens[1:] != tokens[:-1]
    arcs[emitting[1:][differ], np.diff(emitting)[differ]] = 0
    arcs[unwritten, 1], arcs[gap, 1], arcs[first, 2], arcs[gap[1:], 2] = edge, edge, edge[:-1], 0

    leave, enter = np.full(count, np.inf), np.full(count, np.inf)
    skipped = _UNSPOKEN_TOKEN * passed
    leave[gap], leave[last] = edge - skipped, (edge - skipped)[1:]
    enter[gap], enter[unwritten] = edge + skipped, 2 * edge + skipped
    start, finish = np.full(count, np.inf), leave + enter[-1]
    start[:2] = edge[0], 0
    finish[-3:] = np.array([0, edge[-1], 0])[-count:]
    return Graph(columns, arcs, leave, enter, start, finish), token_of
