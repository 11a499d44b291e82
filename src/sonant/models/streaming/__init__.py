"""The networks for live audio: a causal Conformer, and a stack of LSTMs."""

from sonant.models.conformer import log_mel_front_end
from sonant.models.family import Family, NetworkConfig
from sonant.models.streaming.model import (
    StreamingConformerConfig,
    StreamingLSTMConfig,
    StreamingNetwork,
)


def _recipe(config: NetworkConfig) -> str:
    return "lstm-streaming" if isinstance(config, StreamingLSTMConfig) else "conformer-streaming"


FAMILY = Family(
    name="streaming network",
    configs=(StreamingConformerConfig, StreamingLSTMConfig),
    build=StreamingNetwork,
    is_causal=True,
    mutes_silence=False,
    recipe=_recipe,
    fixed_front_end=log_mel_front_end,
)
