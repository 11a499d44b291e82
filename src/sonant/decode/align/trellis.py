"""The trellis of forced alignment: the states of a text, and what each costs in each frame.

It is CTC's, with two additions for a text that is not quite what is said: garbage states take
speech that the text lacks, and skips pass over words that the speech lacks.

Costs are in nats, relative to each frame's likeliest token. The penalties were chosen on
LibriSpeech's development set.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from sonant.decode.align.anchors import REACH_TOKENS, Anchors
from sonant.decode.align.transcript import WILDCARD, TokenizedText
from sonant.decode.align.viterbi import NUM_ARCS, Graph
from sonant.decode.greedy import TimedTokens, path_tokens
from sonant.text import Vocabulary

# Past this, a cost grows only as a logarithm, since models are too sure of their mistakes.
_SOFT_LIMIT = 4.0
_GARBAGE_FRAME = 1.0
_SKIPPED_TOKEN = 1.2
# To begin or end a skip or a run of garbage. Most of them begin and end between sentences.
_SWITCH_IN_SENTENCE, _SWITCH_AT_BREAK = 8.0, 4.0
# "Mr." is read with more letters than it has, and no word spans a long pause.
_EXTRA_FRAME_IN_WORD, _BLANK_FRAME_IN_WORD = 3.0, 0.05

_TOP_TOKENS = 12
# The path may stray this many tokens from the anchors.
_MARGIN_TOKENS = 100
# The costs of a frame are those of the vocabulary's tokens, and then those of the special states.
_NUM_SPECIAL = 4
_GARBAGE_STATE, _PAUSE_STATE, _IN_WORD_STATE, _WILDCARD_STATE = range(-_NUM_SPECIAL, 0)


class Emissions:
    """The top few tokens of each frame, so that memory does not grow with the vocabulary."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._size, kept = len(vocabulary), min(_TOP_TOKENS, len(vocabulary))
        self._tokens = [np.zeros((0, kept), np.int32)]
        self._scores = [np.zeros((0, kept), np.float32)]
        # Blanks, spaces and special tokens.
        self.is_separator = ~np.array(vocabulary.letter_mask())
        self._blank = vocabulary.blank

    def push(self, log_probs: Float[np.ndarray, "frames tokens"]) -> None:
        order = np.argsort(-log_probs, axis=1, kind="stable")[:, :_TOP_TOKENS].astype(np.int32)
        self._tokens.append(order)
        self._scores.append(np.take_along_axis(log_probs, order, axis=1).clip(-1e4))

    def __len__(self) -> int:
        return sum(map(len, self._tokens))

    def greedy(self) -> TimedTokens:
        """The hypothesis of greedy decoding, which knows nothing of the text."""
        tokens, scores = self._joined()
        return path_tokens(tokens[:, 0], scores[:, 0], self._blank)

    def log_probs_of(self, path: Int[np.ndarray, " frames"]) -> Float[np.ndarray, " frames"]:
        """Of one token in each frame. A token outside the top few gets the lowest of them."""
        tokens, scores = self._joined()
        return np.where(tokens == path[:, None], scores, scores[:, -1:]).max(axis=1)

    def costs(self, frames: slice) -> Float[np.ndarray, "frames tokens+4"]:
        """What each token, and each of the special states, costs in these frames."""
        tokens, scores = (each[frames] for each in self._joined())
        kept = _SOFT_LIMIT * np.log1p((scores[:, :1] - scores) / _SOFT_LIMIT)
        costs = np.repeat(kept[:, -1:], self._size + _NUM_SPECIAL, axis=1)
        np.put_along_axis(costs, tokens, kept, axis=1)
        pause = np.where(self.is_separator[tokens], kept, kept[:, -1:]).min(axis=1)
        in_word = np.minimum(costs[:, self._blank], pause + _EXTRA_FRAME_IN_WORD / 2)
        costs[:, _PAUSE_STATE] = pause
        costs[:, _IN_WORD_STATE] = in_word.clip(max=_EXTRA_FRAME_IN_WORD) + _BLANK_FRAME_IN_WORD
        costs[:, _GARBAGE_STATE] = pause.clip(max=_GARBAGE_FRAME)
        costs[:, _WILDCARD_STATE] = costs[:, _GARBAGE_STATE] + 1e-3
        return costs

    def _joined(self) -> tuple[np.ndarray, np.ndarray]:
        for parts in (self._tokens, self._scores):
            if len(parts) > 1:
                parts[:] = [np.concatenate(parts)]
        return self._tokens[0], self._scores[0]


class Trellis(NamedTuple):
    """The graph of a text, of which frame t may use the states from `lows[t]` up to `highs[t]`.

    Attributes:
        positions: Which of the text's tokens each state emits, or -1.
        garbage: The states for speech that the text lacks.
    """

    graph: Graph
    lows: Int[np.ndarray, " frames"]
    highs: Int[np.ndarray, " frames"]
    positions: Int[np.ndarray, " states"]
    garbage: Int[np.ndarray, " words+1"]


class TokenAlignment(NamedTuple):
    """Token n of a text lasts from frame `starts[n]` up to `ends[n]`, which is 0 if it was skipped.

    Attributes:
        peaks: Each token's highest log-probability on its frames.
        is_garbage: The frames that no part of the text accounts for.
    """

    starts: Int[np.ndarray, " tokens"]
    ends: Int[np.ndarray, " tokens"]
    peaks: Float[np.ndarray, " tokens"]
    is_garbage: Bool[np.ndarray, " frames"]


def build_trellis(transcript: TokenizedText, anchors: Anchors, emissions: Emissions) -> Trellis:
    """The states of the text near the anchors, and a band around them."""
    anchored = np.r_[0, anchors.positions, len(transcript.tokens)]
    num_columns = len(emissions.is_separator) + _NUM_SPECIAL
    graph, positions = _build_graph(transcript, _within_reach(transcript, anchored), num_columns)

    # Between two anchors, the path may be anywhere from a margin before one to one past the other.
    pauses = np.flatnonzero(graph.columns == num_columns + _PAUSE_STATE)
    reached = np.maximum.accumulate(positions)[pauses]
    first = np.searchsorted(reached, anchored[:-1] - _MARGIN_TOKENS) - 1
    last = np.searchsorted(reached, anchored[1:] + _MARGIN_TOKENS)
    lows, highs = pauses[first.clip(0)] - 1, pauses[last.clip(max=len(pauses) - 1)] + 1
    passed = np.searchsorted(anchors.frames, np.arange(len(emissions)), side="right")
    return Trellis(graph, lows[passed], highs[passed], positions, garbage=pauses - 1)


def merge_repeats(
    path: Int[np.ndarray, " frames"], trellis: Trellis, emissions: Emissions, num_tokens: int
) -> TokenAlignment:
    """The frames of each of the text's tokens, given the state of each frame."""
    runs = path_tokens(path, emissions.log_probs_of(trellis.graph.columns[path]), blank=None)
    positions = trellis.positions[runs.tokens]
    starts, ends, peaks = (np.zeros(num_tokens, dtype) for dtype in (int, int, float))
    for by_token, by_run in ((starts, runs.starts), (ends, runs.ends), (peaks, runs.peaks)):
        by_token[positions[positions >= 0]] = by_run[positions >= 0]
    return TokenAlignment(starts, ends, peaks, np.isin(path, trellis.garbage))


def _within_reach(transcript: TokenizedText, anchored: np.ndarray) -> Bool[np.ndarray, " words"]:
    """Leaving out the middle of a long passage with no anchor keeps the band narrow."""
    starts, ends = transcript.bounds[:-1], transcript.bounds[1:]
    after = np.searchsorted(anchored, starts, side="right").clip(max=len(anchored) - 1)
    distance = np.minimum(starts - anchored[after - 1], anchored[after] - ends)
    return (distance <= REACH_TOKENS) & (ends > starts)


def _build_graph(
    transcript: TokenizedText, wanted: Bool[np.ndarray, " words"], num_columns: int
) -> tuple[Graph, Int[np.ndarray, " states"]]:
    """The graph of the wanted words, and the position of the token that each state emits, or -1.

    A word is its tokens with blanks between them, as in CTC. Before each word, and at the end, come
    a garbage state, for speech that the text lacks, and a pause state. A skip passes over words.
    """
    lengths = np.diff(transcript.bounds)
    kept, lengths = np.flatnonzero(np.repeat(wanted, lengths)), lengths[wanted]
    passed = np.r_[0, lengths.cumsum()]  # The tokens before each word.
    garbage = 2 * passed + np.arange(len(passed))
    pause, first, last = garbage + 1, garbage[:-1] + 2, garbage[1:] - 1
    emitting = 2 * np.arange(len(kept)) + np.repeat(np.arange(len(lengths)), lengths) + 2
    count, tokens = pause[-1] + 1, transcript.tokens[kept]

    positions, columns = np.full(count, -1, np.int32), np.full(count, _IN_WORD_STATE, np.int32)
    positions[emitting] = kept
    columns[emitting] = np.where(tokens == WILDCARD, _WILDCARD_STATE, tokens)
    columns[garbage], columns[pause] = _GARBAGE_STATE, _PAUSE_STATE
    columns %= num_columns

    breaks = np.logical_or.reduceat(transcript.breaks, np.r_[0, np.flatnonzero(wanted) + 1])
    switch = np.where(breaks, _SWITCH_AT_BREAK, _SWITCH_IN_SENTENCE)
    arcs = np.full((count, NUM_ARCS), np.inf, np.float32)
    arcs[:, :2] = 0
    # The blank between two tokens may be left out, unless they are the same.
    differ = tokens[1:] != tokens[:-1]
    arcs[emitting[1:][differ], np.diff(emitting)[differ]] = 0
    # The arcs into a garbage state and out of it, and the one around it to the pause.
    arcs[garbage, 1], arcs[pause, 1], arcs[first, 2] = switch, switch, switch[:-1]
    arcs[pause[1:], 2] = 0

    # A skip costs a switch at each end, and the tokens that it passes over.
    leave, enter = np.full(count, np.inf), np.full(count, np.inf)
    skipped = _SKIPPED_TOKEN * passed
    leave[pause], leave[last] = switch - skipped, (switch - skipped)[1:]
    enter[pause], enter[garbage] = switch + skipped, 2 * switch + skipped
    start, finish = np.full(count, np.inf), leave + enter[-1]
    start[:2] = switch[0], 0
    finish[-3:] = np.array([0, switch[-1], 0])[-count:]
    return Graph(columns, arcs, leave, enter, start, finish), positions
