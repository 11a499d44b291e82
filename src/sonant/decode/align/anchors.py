"""Anchors: places where the greedy hypothesis matches the text for too long to be chance.

They confine the Viterbi search to a narrow band, so that hours of audio align in linear time.
"""

import bisect
import math
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from sonant.decode.greedy import TimedTokens

REACH_TOKENS = 750
"""Text further than this from any anchor is not searched for. Both ends of the text are anchors."""

# An n-gram is long enough to hold this much information: about eight letters.
_NGRAM_BITS = 30
# Where a text repeats itself, only the rarer n-grams are matched, up to this many pairs a token.
_PAIRS_PER_TOKEN = 4
# Matches belong to one passage if their offsets differ by no more than this many tokens.
_MAX_DRIFT = 4


class Anchors(NamedTuple):
    """The text's token at `positions[n]` is emitted at `frames[n]`. Both rise."""

    frames: Int[np.ndarray, " anchors"]
    positions: Int[np.ndarray, " anchors"]


class _Ngrams(NamedTuple):
    """The id of the n-gram at each place of both sequences, and how many pairs each id makes."""

    hypothesis: Int[np.ndarray, " places"]
    text: Int[np.ndarray, " places"]
    num_pairs: Int[np.ndarray, " ids"]


def find_anchors(
    greedy: TimedTokens, text: Int[np.ndarray, " tokens"], is_separator: Bool[np.ndarray, " ids"]
) -> Anchors:
    """A text that lies wholly within reach of its ends gets none, and is searched in full."""
    if len(text) <= 2 * REACH_TOKENS:
        return Anchors(*np.zeros((2, 0), np.int64))
    kept = ~is_separator[greedy.tokens]
    in_hypothesis, in_text = match_ngrams(greedy.tokens[kept], text).T
    return Anchors(greedy.starts[kept][in_hypothesis], in_text)


def match_ngrams(
    hypothesis: Int[np.ndarray, " hypothesis"], text: Int[np.ndarray, " text"]
) -> Int[np.ndarray, "matches 2"]:
    """Pairs of an index in `hypothesis` and one in `text` at which they agree. Both rise."""
    shares = np.unique(text, return_counts=True)[1] / len(text)
    shortest = math.ceil(_NGRAM_BITS / max(1.0, -(shares * np.log2(shares)).sum()))
    budget = _PAIRS_PER_TOKEN * (len(hypothesis) + len(text))
    order, ngrams = shortest, _index_ngrams(hypothesis, text, shortest)
    # Longer n-grams tell apart the passages of a text with few distinct words, such as numbers.
    while ngrams.num_pairs.sum() > budget and order < 3 * shortest:
        longer = _index_ngrams(hypothesis, text, order + shortest)
        if longer.num_pairs.sum() > ngrams.num_pairs.sum() / 4:
            break
        order, ngrams = order + shortest, longer
    wanted, rarest = ngrams.num_pairs > 0, np.argsort(ngrams.num_pairs, kind="stable")
    wanted[rarest[ngrams.num_pairs[rarest].cumsum() > budget]] = False
    matches = _longest_common_subsequence(ngrams, wanted)
    return _drop_isolated(matches, order=order, min_tokens=2.5 * shortest)


def _index_ngrams(hypothesis: np.ndarray, text: np.ndarray, order: int) -> _Ngrams:
    hashes = _hash_ngrams(hypothesis, order), _hash_ngrams(text, order)
    distinct, inverse = np.unique(np.concatenate(hashes), return_inverse=True)
    ids = np.split(inverse, [len(hashes[0])])
    counts = [np.bincount(each, minlength=len(distinct)) for each in ids]
    return _Ngrams(ids[0], ids[1], counts[0] * counts[1])


def _hash_ngrams(tokens: np.ndarray, order: int) -> np.ndarray:
    hashes = np.zeros(max(0, len(tokens) - order + 1), np.uint64)
    for shift in range(order):
        hashes += tokens[shift : shift + len(hashes)].astype(np.uint64)
        hashes *= np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(29)
    return hashes


def _longest_common_subsequence(ngrams: _Ngrams, wanted: Bool[np.ndarray, " ids"]) -> np.ndarray:
    """Of the wanted n-grams, as pairs of indices (Hunt and Szymanski, 1977)."""
    places = np.argsort(ngrams.text, kind="stable")
    bounds = np.searchsorted(ngrams.text[places], np.arange(len(wanted) + 1))
    # `chains[n + 1]` is the chain of n + 1 matches that ends earliest in the text, at `ends[n]`.
    ends: list[int] = []
    chains: list[Any] = [None]
    for index in np.flatnonzero(wanted[ngrams.hypothesis]).tolist():
        id = ngrams.hypothesis[index]
        for place in places[bounds[id] : bounds[id + 1]][::-1].tolist():
            n = bisect.bisect_left(ends, place)
            if n == len(ends) or place < ends[n]:
                ends[n : n + 1], chains[n + 1 : n + 2] = [place], [(index, place, chains[n])]
    matches, link = np.zeros((len(ends), 2), np.int64), chains[-1]
    for n in reversed(range(len(ends))):
        matches[n, 0], matches[n, 1], link = link
    return matches


def _drop_isolated(matches: np.ndarray, order: int, min_tokens: float) -> np.ndarray:
    """Keep passages that cover `min_tokens`. Any two texts share a phrase such as "and of the"."""
    if not len(matches):
        return matches
    steps = np.diff(matches, axis=0)
    in_step = np.abs(steps[:, 0] - steps[:, 1]) <= _MAX_DRIFT
    passage = np.r_[0, np.cumsum(~in_step)]
    added = np.r_[np.where(in_step, steps[:, 1].clip(max=order), order), order]
    return matches[np.bincount(passage, added)[passage] >= min_tokens]
