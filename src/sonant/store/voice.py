"""The folder of a voice: config.json, model.safetensors, a card and any lexicon.txt."""

import os
from functools import partial
from pathlib import Path
from typing import NamedTuple

from sonant.errors import ModelError, UsageError
from sonant.files import write_atomically
from sonant.models.dctts.model import DCTTS, DCTTSConfig
from sonant.store.folder import (
    VOICE_VERSION,
    Versioned,
    folder_tensors,
    folder_version,
    save_folder,
)
from sonant.store.locate import is_ours, locate
from sonant.text.lexicon import lexicon_text, read_lexicon
from sonant.text.symbols import Symbols
from sonant.weights.tensors import Convert, fill, read_json


class StoredVoice(NamedTuple):
    """All that a voice is made of."""

    network: DCTTS
    symbols: Symbols


class _Config(Versioned, forbid_unknown_fields=True):
    voice: DCTTSConfig
    symbols: tuple[str, ...]
    english_numbers: bool
    has_lexicon: bool


def save_voice(voice: StoredVoice, folder: Path, card: str) -> None:
    """Write a voice's folder, or renew the weights and card of one that holds the same voice."""
    network, symbols = voice
    folder.mkdir(parents=True, exist_ok=True)
    if symbols.lexicon and not (folder / "lexicon.txt").exists():  # Users add words to it.
        write_atomically(folder / "lexicon.txt", lexicon_text(symbols.lexicon).encode())
    text = symbols.symbols, symbols.english_numbers, bool(symbols.lexicon)
    save_folder(network, _Config(VOICE_VERSION, network.config, *text), folder, card)


def load_stored_voice(name: str | os.PathLike[str], convert: Convert = None) -> StoredVoice:
    """Load a hub id, a voice's folder or a run folder."""
    folder = locate(name)
    if not is_ours(folder) or folder_version(folder) != VOICE_VERSION:
        raise ModelError(f"{name} is not a voice. Train one with `sonant train-voice`.")
    config_path = folder / "config.json"
    config, tensors = read_json(config_path, _Config), folder_tensors(folder)
    try:
        lexicon = read_lexicon(folder / "lexicon.txt") if config.has_lexicon else None
        symbols = Symbols(config.symbols, lexicon, config.english_numbers)
    except UsageError as error:
        raise ModelError(str(error)) from error
    except ValueError as error:
        raise ModelError(f"{config_path} is not valid: {error}.") from error
    network = fill(partial(DCTTS, config.voice, len(symbols)), tensors.read, config_path, convert)
    tensors.check_all_read()
    return StoredVoice(network, symbols)
