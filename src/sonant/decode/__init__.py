"""CTC log-probabilities to words."""

from sonant.decode.greedy import greedy_words

__all__ = ["greedy_words"]
