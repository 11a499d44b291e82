"""Places where what a model heard agrees with a text for long enough that it is no accident."""

import bisect
import math
from typing import Any

import numpy as np
from jaxtyping import Int

# Tokens are matched in runs that hold this much information: about eight letters.
_RUN_BITS = 30
# Where a text repeats itself, only the rarer runs are matched, up to this many pairs a token.
_PAIRS_PER_TOKEN = 4
# Matches belong to one passage if they keep in step to within this many tokens.
_SLIP = 4


def find_anchors(
    heard: Int[np.ndarray, " heard"], text: Int[np.ndarray, " text"]
) -> Int[np.ndarray, "anchors 2"]:
    """Pairs of an index in `heard` and one in `text`, both rising."""
    shares = np.unique(text, return_counts=True)[1] / len(text)
    size = math.ceil(_RUN_BITS / max(1.0, -(shares * np.log2(shares)).sum()))
    budget = _PAIRS_PER_TOKEN * (len(heard) + len(text))
    length, (ours, theirs, pairs) = size, _kinds(heard, text, size)
    # Longer runs tell apart the passages of a text with few distinct words, such as numbers.
    while pairs.sum() > budget and length < 3 * size:
        longer = _kinds(heard, text, length + size)
        if longer[2].sum() > pairs.sum() / 4:
            break
        length, (ours, theirs, pairs) = length + size, longer
    rarest = np.argsort(pairs, kind="stable")
    pairs[rarest[pairs[rarest].cumsum() > budget]] = 0
    chain = _longest_chain(ours, theirs, pairs > 0)
    return _in_passages(chain, length, size)


def _kinds(heard: np.ndarray, text: np.ndarray, length: int) -> tuple[np.ndarray, ...]:
    """The kind of run that starts at each place of each, and the pairs that each kind makes."""
    ours, theirs = _runs(heard, length), _runs(text, length)
    kinds, index = np.unique(np.r_[ours, theirs], return_inverse=True)
    ours, theirs = index[: len(ours)], index[len(ours) :]
    counts = np.bincount(ours, minlength=len(kinds)), np.bincount(theirs, minlength=len(kinds))
    return ours, theirs, counts[0] * counts[1]


def _runs(tokens: np.ndarray, length: int) -> np.ndarray:
    """A hash of the `length` tokens from each place on."""
    hashes = np.zeros(max(0, len(tokens) - length + 1), np.uint64)
    for shift in range(length):
        hashes += tokens[shift : shift + len(hashes)].astype(np.uint64)
        hashes *= np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(29)
    return hashes


def _longest_chain(ours: np.ndarray, theirs: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The longest common subsequence of the wanted kinds (Hunt and Szymanski, 1977)."""
    places = np.argsort(theirs, kind="stable")
    bounds = np.searchsorted(theirs[places], np.arange(len(wanted) + 1))
    # `chains[n + 1]` is the chain of n + 1 matches that ends earliest in the text, at `ends[n]`.
    ends: list[int] = []
    chains: list[Any] = [None]
    for index in np.flatnonzero(wanted[ours]).tolist():
        for place in places[bounds[ours[index]] : bounds[ours[index] + 1]][::-1].tolist():
            n = bisect.bisect_left(ends, place)
            if n == len(ends) or place < ends[n]:
                ends[n : n + 1], chains[n + 1 : n + 2] = [place], [(index, place, chains[n])]
    matches, link = np.zeros((len(ends), 2), np.int64), chains[-1]
    for n in reversed(range(len(ends))):
        matches[n, 0], matches[n, 1], link = link
    return matches


def _in_passages(matches: np.ndarray, length: int, size: int) -> np.ndarray:
    """Without lone matches, such as "and of the", which any two texts share."""
    if not len(matches):
        return matches
    steps = np.diff(matches, axis=0)
    in_step = np.abs(steps[:, 0] - steps[:, 1]) <= _SLIP
    passage = np.r_[0, np.cumsum(~in_step)]
    covered = np.bincount(
        passage, np.r_[np.where(in_step, steps[:, 1].clip(max=length), length), length]
    )
    return matches[covered[passage] >= 2.5 * size]
