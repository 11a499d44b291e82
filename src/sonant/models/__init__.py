"""Acoustic models for CTC.

Each is a layer from waveforms to logits, in two halves: `features`, which training computes once
and caches, and `classify`, which it trains. Its `window` gives the number of frames and their
stride in samples; attention sees beyond it.
"""

from jaxtyping import PRNGKeyArray

from sonant.models.conformer.model import Conformer, ConformerConfig
from sonant.models.streaming.model import (
    StreamingConformerConfig,
    StreamingLSTMConfig,
    StreamingNetwork,
)
from sonant.models.wav2vec2.config import Wav2Vec2Config
from sonant.models.wav2vec2.model import Wav2Vec2

__all__ = [
    "Conformer",
    "ConformerConfig",
    "StreamingConformerConfig",
    "StreamingLSTMConfig",
    "StreamingNetwork",
    "Wav2Vec2",
    "Wav2Vec2Config",
]

Network = Conformer | StreamingNetwork | Wav2Vec2
NetworkConfig = ConformerConfig | StreamingConformerConfig | StreamingLSTMConfig | Wav2Vec2Config


def build_network(config: NetworkConfig, num_tokens: int, *, key: PRNGKeyArray) -> Network:
    """The network that a config describes, with new weights."""
    match config:
        case ConformerConfig():
            return Conformer(config, num_tokens, key=key)
        case StreamingConformerConfig() | StreamingLSTMConfig():
            return StreamingNetwork(config, num_tokens, key=key)
        case Wav2Vec2Config():
            return Wav2Vec2(config, num_tokens, key=key)
