"""Where Whisper's words lie around the frames that its cross attention gives their tokens.

These were fitted to Montreal Forced Aligner times for 40 LibriSpeech utterances, with whisper-tiny,
base, small and large-v3-turbo.
"""

from sonant.decode.words import Edge, WordEdges
from sonant.models.whisper.config import WhisperConfig

EDGES = WordEdges(0.1, 0, start=Edge(0.04, 1, 0.2), end=Edge(0.02, 0, 0), shortest_seconds=0.02)

_HEADS_OF_TINY = ((2, 2), (3, 0), (3, 2), (3, 3), (3, 4), (3, 5))


def attention_lag(config: WhisperConfig) -> int:
    """The frames by which a model's alignment heads follow the speech."""
    return 7 if config.alignment_heads == _HEADS_OF_TINY else 1
