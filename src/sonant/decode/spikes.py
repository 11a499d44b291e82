"""What every search returns: the tokens on a CTC path, and their frames."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float32, Int32


class Spikes(NamedTuple):
    """Token `tokens[n]` is emitted from frame `starts[n]` up to, and without, frame `ends[n]`.

    They are in order and do not overlap, and the blank is not among them. `peaks[n]` is the
    token's highest log-probability on those frames.
    """

    tokens: Int32[np.ndarray, " spikes"]
    starts: Int32[np.ndarray, " spikes"]
    ends: Int32[np.ndarray, " spikes"]
    peaks: Float32[np.ndarray, " spikes"]

    def between(self, start: int, end: int) -> "Spikes":
        """Those that start on these frames, cut off at `end`."""
        first, stop = np.searchsorted(self.starts, np.array([start, end], np.int32))
        tokens, starts, ends, peaks = (each[first:stop] for each in self)
        return Spikes(tokens, starts, ends.clip(max=end), peaks)


class Hypothesis(NamedTuple):
    """A path, and its score in natural logarithms."""

    spikes: Spikes
    score: float


def path_spikes(
    path: Int32[np.ndarray, " frames"], scores: Float32[np.ndarray, " frames"]
) -> Spikes:
    """Each run of one value in `path`, with the highest of its `scores`. Blanks are left in."""
    starts = np.flatnonzero(np.diff(path, prepend=-1)).astype(np.int32)
    ends = np.append(starts[1:], np.int32(len(path)))[: len(starts)]
    return Spikes(path[starts], starts, ends, np.maximum.reduceat(scores, starts))


def true_runs(mask: Bool[np.ndarray, " places"]) -> list[list[int]]:
    """The start and the stop of each run of True."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2).tolist()
