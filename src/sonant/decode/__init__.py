"""CTC searches and alignment, and what all heads share: language models, hotwords, timed words."""

from sonant.decode.greedy import greedy_text

__all__ = ["greedy_text"]
