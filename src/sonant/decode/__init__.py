"""CTC log-probabilities to words: greedily, by beam search, or forced to a text."""

from sonant.decode.greedy import GreedySearch, greedy_text
from sonant.decode.words import Timeline, timed_words

__all__ = ["GreedySearch", "Timeline", "greedy_text", "timed_words"]
