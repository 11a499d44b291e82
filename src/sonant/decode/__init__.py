"""CTC log-probabilities to words: greedily, by beam search, or forced to a text."""

from sonant.decode.greedy import greedy_text

__all__ = ["greedy_text"]
