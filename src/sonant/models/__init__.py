"""Acoustic models for CTC.

Each is a layer from waveforms to logits, in two halves: `features`, which training computes once
and caches, and `classify`, which it trains. Its `window` gives the number of frames and their
stride in samples; attention sees beyond it.
"""

from jaxtyping import PRNGKeyArray

from sonant.models.conformer import Conformer, ConformerConfig
from sonant.models.streaming import StreamingConformerConfig, StreamingLSTMConfig, StreamingNetwork
from sonant.models.wav2vec2 import Wav2Vec2
from sonant.models.wav2vec2_config import Wav2Vec2Config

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
