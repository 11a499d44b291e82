"""Greedy CTC decoding: the likeliest token of each frame."""

import numpy as np
from jaxtyping import Float

from sonant.decode.spikes import Hypothesis, Spikes, path_spikes
from sonant.text import Vocabulary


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
        runs = path_spikes(path, peaks)
        spikes = Spikes(*(each[runs.tokens != self._blank] for each in runs))
        return [Hypothesis(spikes, float(peaks.sum(dtype=np.float64)))]


def greedy_text(log_probs: Float[np.ndarray, "frames tokens"], vocabulary: Vocabulary) -> str:
    """The text of the best path, once repeats are merged and blanks deleted."""
    path = log_probs.argmax(axis=1)
    return vocabulary.decode(path[np.diff(path, prepend=-1) != 0].tolist())
