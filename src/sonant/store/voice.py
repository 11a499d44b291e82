"""The folder of a voice: config.json, model.safetensors, a card and any lexicon.txt."""

import os
from functools import partial
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from sonant.errors import ModelError, UsageError
from sonant.files import write_atomically
from sonant.models.family import voice_family
from sonant.models.stored import Convert
from sonant.store.folder import VOICE_VERSION, Versioned, format_version, read_weights, write_folder
from sonant.store.locate import is_sonant_folder, locate
from sonant.text.lexicon import lexicon_text, read_lexicon
from sonant.text.symbols import Symbols
from sonant.weights.tensors import read_json

_Network = TypeVar("_Network")


class StoredVoice(NamedTuple):
    """All that a voice is made of."""

    network: Any
    symbols: Symbols


class _VoiceConfig(Versioned, Generic[_Network], forbid_unknown_fields=True):
    voice: _Network
    symbols: tuple[str, ...]
    english_numbers: bool
    has_lexicon: bool


def save_voice(voice: StoredVoice, folder: Path, card: str) -> None:
    """Write a voice's folder, or renew the weights and card of one that holds the same voice."""
    network, symbols = voice
    folder.mkdir(parents=True, exist_ok=True)
    if symbols.lexicon and not (folder / "lexicon.txt").exists():  # Users add words to it.
        write_atomically(folder / "lexicon.txt", lexicon_text(symbols.lexicon).encode())
    config = _VoiceConfig(
        format_version=VOICE_VERSION,
        voice=network.config,
        symbols=symbols.symbols,
        english_numbers=symbols.english_numbers,
        has_lexicon=bool(symbols.lexicon),
    )
    write_folder(folder, config=config, weights=network, card=card)


def load_stored_voice(name: str | os.PathLike[str], convert: Convert = None) -> StoredVoice:
    """Load a hub id, a voice's folder or a run folder."""
    folder = locate(name)
    if not is_sonant_folder(folder) or format_version(folder) != VOICE_VERSION:
        raise ModelError(f"{name} is not a voice. Train one with `sonant train-voice`.")
    config_path, family = folder / "config.json", voice_family()
    kind: Any = family.config
    config = read_json(config_path, _VoiceConfig[kind])
    try:
        lexicon = read_lexicon(folder / "lexicon.txt") if config.has_lexicon else None
        symbols = Symbols(config.symbols, lexicon, config.english_numbers)
    except UsageError as error:
        raise ModelError(str(error)) from error
    except ValueError as error:
        raise ModelError(f"{config_path} is not valid: {error}.") from error
    network = read_weights(folder, partial(family.build, config.voice, len(symbols)), convert)
    return StoredVoice(network, symbols)
