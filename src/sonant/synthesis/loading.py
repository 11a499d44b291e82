"""From a voice's name, file or folder to a `Voice`. A Piper voice needs no JAX."""

from functools import partial
from typing import Any

from sonant.catalog import ModelName, is_piper
from sonant.synthesis.voice import Voice
from sonant.text.espeak import find_espeak


def load_voice(name: ModelName) -> Voice:
    """`sonant.load`, for a model that must be a voice."""
    return _load_piper(name) if is_piper(name) else _load_trained(name)


def _load_piper(name: ModelName) -> Voice:
    from sonant.synthesis.piper import load_piper

    return Voice(load_piper(name), partial(_load_network, name))


def _load_trained(name: ModelName) -> Voice:
    from sonant.core.compiler import enable_compile_cache
    from sonant.models.dctts.model import DCTTS
    from sonant.nn.inference import for_inference
    from sonant.store.locate import locate
    from sonant.store.voice import load_stored_voice
    from sonant.synthesis.trained import DCTTSSynthesizer, FastPitchSynthesizer

    enable_compile_cache()
    folder, (network, symbols) = locate(name).absolute(), load_stored_voice(name, for_inference)
    if symbols.language:
        find_espeak()
    kind = DCTTSSynthesizer if isinstance(network, DCTTS) else FastPitchSynthesizer
    return Voice(kind(network, symbols), partial(_load_network, folder))


def _load_network(name: ModelName) -> Any:
    from sonant.store.voice import load_stored_voice

    return load_stored_voice(name).network
