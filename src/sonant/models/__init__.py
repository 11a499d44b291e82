"""The networks: a folder for each family, and `family.py`, which says what a family brings.

A family is imported when one of its names is first used.
"""

import importlib
from typing import TYPE_CHECKING, Any

from sonant.models.family import FAMILIES, Family, Head, NetworkConfig, register
from sonant.models.family import Network as Network
from sonant.models.family import build_network as build_network

if TYPE_CHECKING:
    from sonant.models.conformer.model import Conformer, ConformerConfig
    from sonant.models.parakeet.config import ParakeetConfig
    from sonant.models.parakeet.model import Parakeet
    from sonant.models.streaming.model import (
        StreamingConformerConfig,
        StreamingLSTMConfig,
        StreamingNetwork,
    )
    from sonant.models.wav2vec2.config import Wav2Vec2Config
    from sonant.models.wav2vec2.model import Wav2Vec2
    from sonant.models.whisper.config import WhisperConfig
    from sonant.models.whisper.model import Whisper

__all__ = [
    "Conformer",
    "ConformerConfig",
    "Family",
    "Head",
    "NetworkConfig",
    "Parakeet",
    "ParakeetConfig",
    "StreamingConformerConfig",
    "StreamingLSTMConfig",
    "StreamingNetwork",
    "Wav2Vec2",
    "Wav2Vec2Config",
    "Whisper",
    "WhisperConfig",
    "register",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'sonant.models' has no attribute {name!r}")
    # Each name starts with that of its family's folder.
    packages = (entry.source for entry in FAMILIES if isinstance(entry.source, str))
    home = next(each for each in packages if f"{__name__}.{name.lower()}".startswith(each))
    return getattr(importlib.import_module(home), name)


def __dir__() -> list[str]:
    return __all__
