"""The folder of a voice: config.json, model.safetensors, a card and any lexicon.txt."""

import os
from functools import partial
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec

from sonant.catalog import is_piper
from sonant.errors import ModelError, UsageError
from sonant.files import write_atomically
from sonant.models.family import FIRST_VOICE_FAMILY, voice_families
from sonant.models.stored import Convert
from sonant.store.folder import (
    VOICE_FAMILY_VERSION,
    VOICE_VERSION,
    VOICE_VERSIONS,
    Versioned,
    format_version,
    read_weights,
    write_folder,
)
from sonant.store.locate import is_sonant_folder, locate
from sonant.text.lexicon import lexicon_text, read_lexicon
from sonant.text.phonemes import Phonemes
from sonant.text.symbols import Symbols
from sonant.weights.tensors import read_json

_Network = TypeVar("_Network")


class StoredVoice(NamedTuple):
    """All that a trained voice is made of."""

    network: Any
    symbols: Symbols | Phonemes


class _Family(msgspec.Struct):
    family: str = FIRST_VOICE_FAMILY


class _VoiceConfig(Versioned, Generic[_Network], forbid_unknown_fields=True, omit_defaults=True):
    voice: _Network
    symbols: tuple[str, ...]
    english_numbers: bool
    has_lexicon: bool
    family: str = FIRST_VOICE_FAMILY
    language: str | None = None


def save_voice(voice: StoredVoice, folder: Path, card: str) -> None:
    """Write a voice's folder, or renew the weights and card of one that holds the same voice."""
    network, symbols = voice
    folder.mkdir(parents=True, exist_ok=True)
    if symbols.lexicon and not (folder / "lexicon.txt").exists():  # Users add words to it.
        write_atomically(folder / "lexicon.txt", lexicon_text(symbols.lexicon).encode())
    [family] = (name for name, each in voice_families().items() if each.build is type(network))
    is_first_kind = family == FIRST_VOICE_FAMILY and symbols.language is None
    config = _VoiceConfig(
        format_version=VOICE_VERSION if is_first_kind else VOICE_FAMILY_VERSION,
        voice=network.config,
        symbols=symbols.symbols,
        english_numbers=symbols.english_numbers,
        has_lexicon=bool(symbols.lexicon),
        family=family,
        language=symbols.language,
    )
    write_folder(folder, config=config, weights=network, card=card)


def load_stored_voice(name: str | os.PathLike[str], convert: Convert = None) -> StoredVoice:
    """Load a hub id, a voice's folder or a run folder."""
    if is_piper(name):
        raise ModelError(f"{name} is a Piper voice: Sonant can run it, but not train or save it.")
    folder = locate(name)
    if not is_sonant_folder(folder) or format_version(folder) not in VOICE_VERSIONS:
        raise ModelError(
            f"{name} is not a voice. `sonant models` lists some, and `train-voice` makes one."
        )
    config_path = folder / "config.json"
    family_name = read_json(config_path, _Family).family
    if (family := voice_families().get(family_name)) is None:
        raise ModelError(f"{config_path} has the unknown family {family_name!r}. Upgrade Sonant.")
    kind: Any = family.config
    config = read_json(config_path, _VoiceConfig[kind])
    try:
        symbols = _read_symbols(config, folder)
    except UsageError as error:
        raise ModelError(str(error)) from error
    except ValueError as error:
        raise ModelError(f"{config_path} is not valid: {error}.") from error
    network = read_weights(folder, partial(family.build, config.voice, len(symbols)), convert)
    return StoredVoice(network, symbols)


def _read_symbols(config: _VoiceConfig, folder: Path) -> Symbols | Phonemes:
    if config.language is not None:
        return Phonemes(config.symbols, config.language, config.english_numbers)
    lexicon = read_lexicon(folder / "lexicon.txt") if config.has_lexicon else None
    return Symbols(config.symbols, lexicon, config.english_numbers)
