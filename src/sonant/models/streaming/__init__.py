"""The networks for live audio: a causal Conformer, and a stack of LSTMs."""

from sonant.models.family import Family
from sonant.models.streaming.model import (
    StreamingConformerConfig,
    StreamingLSTMConfig,
    StreamingNetwork,
)

_RECIPES = {StreamingConformerConfig: "conformer-streaming", StreamingLSTMConfig: "lstm-streaming"}

FAMILY = Family(
    name="streaming network",
    configs=tuple(_RECIPES),
    build=StreamingNetwork,
    recipe=lambda config: _RECIPES[type(config)],
    is_causal=True,
    mutes_silence=False,
)
