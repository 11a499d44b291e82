"""Greedy CTC decoding, and the timed tokens that every search returns."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Float32, Int32

from sonant.errors import ModelError
from sonant.text import Vocabulary


class TimedTokens(NamedTuple):
    """Token `tokens[n]` is emitted from frame `starts[n]` up to, and without, frame `ends[n]`.

    They are in order, and the blank is not among them. `peaks[n]` is the token's highest
    log-probability on those frames. Only a transducer's overlap: several may start on one frame.
    """

    tokens: Int32[np.ndarray, " tokens"]
    starts: Int32[np.ndarray, " tokens"]
    ends: Int32[np.ndarray, " tokens"]
    peaks: Float32[np.ndarray, " tokens"]

    def between(self, start: int, end: int) -> "TimedTokens":
        """Those that start on these frames, cut off at `end`."""
        first, stop = np.searchsorted(self.starts, np.array([start, end], np.int32))
        tokens, starts, ends, peaks = (each[first:stop] for each in self)
        return TimedTokens(tokens, starts, ends.clip(max=end), peaks)


class Hypothesis(NamedTuple):
    """The timed tokens of a path, as `spikes`, and its score in natural logarithms."""

    spikes: TimedTokens
    score: float


def check_finite(outputs: np.ndarray) -> None:
    """Refuse a network's outputs if a search would silently make nonsense of them."""
    if not np.isfinite(outputs).all():
        raise ModelError("The model's output is not finite. Check its weights for NaN.")


def path_tokens(
    path: Int32[np.ndarray, " frames"], scores: Float32[np.ndarray, " frames"], blank: int | None
) -> TimedTokens:
    """Each run of one value in `path`, other than `blank`, with the highest of its `scores`."""
    starts = np.flatnonzero(np.diff(path, prepend=-1)).astype(np.int32)
    ends = np.append(starts[1:], np.int32(len(path)))[: len(starts)]
    peaks, kept = np.maximum.reduceat(scores, starts), path[starts] != blank
    return TimedTokens(path[starts[kept]], starts[kept], ends[kept], peaks[kept])


def true_runs(mask: Bool[np.ndarray, " places"]) -> list[list[int]]:
    """The start and the stop of each run of True."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2).tolist()


class GreedySearch:
    """Takes frames as they come, as a beam search does, and keeps two numbers for each."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._blank = vocabulary.blank
        self._path, self._peaks = [np.zeros(0, np.int32)], [np.zeros(0, np.float32)]

    def push(self, log_probs: Float[np.ndarray, "frames tokens"]) -> None:
        self._path.append(log_probs.argmax(axis=1).astype(np.int32))
        self._peaks.append(log_probs.max(axis=1))

    def hypotheses(self, count: int = 1) -> list[Hypothesis]:
        """The best path, which is the only one."""
        path, peaks = np.concatenate(self._path), np.concatenate(self._peaks)
        return [Hypothesis(path_tokens(path, peaks, self._blank), float(peaks.sum(dtype=float)))]


def greedy_text(log_probs: Float[np.ndarray, "frames tokens"], vocabulary: Vocabulary) -> str:
    """The text of the best path, once repeats are merged and blanks deleted."""
    path = log_probs.argmax(axis=1)
    return vocabulary.decode(path[np.diff(path, prepend=-1) != 0].tolist())
