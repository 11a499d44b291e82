"""Sonant's model folder: config.json, model.safetensors, a card and any vocabulary.json."""

from functools import partial
from pathlib import Path
from typing import Annotated, NamedTuple

import jax
import msgspec
import numpy as np
import safetensors.numpy

from sonant.errors import ModelError
from sonant.files import write_atomically
from sonant.models import Network, NetworkConfig, Wav2Vec2Config
from sonant.models.pretraining import (
    Pretext,
    Pretraining,
    QuantizerConfig,
    build_pretraining,
    with_empty_head,
)
from sonant.store.reading import Convert, Tensors, fill, fill_network, read_json, weight_name
from sonant.text import Normalizer, Vocabulary

# Version 2 added pretrained models. A recogniser needs nothing of it, and is still written as 1.
_RECOGNIZER_VERSION, FORMAT_VERSION = 1, 2


class StoredModel(NamedTuple):
    """All that a recogniser is made of."""

    network: Network
    vocabulary: Vocabulary
    normalizer: Normalizer


class Pretrained(NamedTuple):
    """Any model: one to run, to fine-tune or to pretrain further.

    Attributes:
        recognizer: None if it has no CTC head. The head of `network` is then a placeholder.
        mask_embedding: What pretraining put in the place of masked frames, if it was saved.
        pretext: The rest of what pretraining needs, likewise.
    """

    network: Network
    recognizer: StoredModel | None
    mask_embedding: np.ndarray | None = None
    pretext: Pretext | None = None


class _Version(msgspec.Struct):
    format_version: Annotated[int, msgspec.Meta(ge=1)]


class _Config(_Version, forbid_unknown_fields=True):
    network: NetworkConfig
    text: Normalizer


class _PretrainedConfig(_Version, forbid_unknown_fields=True):
    network: Wav2Vec2Config
    quantizer: QuantizerConfig


def save_model(model: StoredModel, folder: Path, card: str) -> None:
    """Write a model folder, or renew the weights and card of one that holds the same model."""
    folder.mkdir(parents=True, exist_ok=True)
    write_atomically(folder / "vocabulary.json", as_json(model.vocabulary))
    config = _Config(_RECOGNIZER_VERSION, model.network.config, model.normalizer)
    _save(model.network, config, folder, card)


def save_pretraining(model: Pretraining, folder: Path, card: str) -> None:
    """The same, for a model that has a quantiser and no CTC head."""
    folder.mkdir(parents=True, exist_ok=True)
    config = _PretrainedConfig(FORMAT_VERSION, model.network.config, model.pretext.config)
    _save(model, config, folder, card)


def load_folder(folder: Path, convert: Convert = None) -> Pretrained:
    config_path = folder / "config.json"
    version = read_json(config_path, _Version).format_version
    if version > FORMAT_VERSION:
        raise ModelError(
            f"{config_path} has format_version {version}, and this Sonant reads up to version "
            f"{FORMAT_VERSION}. Upgrade Sonant to open it."
        )
    if version == _RECOGNIZER_VERSION:
        return _load_recognizer(folder, convert)
    config, tensors = read_json(config_path, _PretrainedConfig), _tensors(folder)
    build = partial(build_pretraining, config.network, config.quantizer)
    # The pretext is not converted: the choice of a code is too close a call to be rounded.
    change = convert and (lambda each: Pretraining(convert(each.network), each.pretext))
    model = fill(build, tensors.read, config_path, change)
    tensors.check_all_read()
    mask_embedding = np.asarray(model.pretext.mask_embedding)
    return Pretrained(with_empty_head(model.network), None, mask_embedding, model.pretext)


def _load_recognizer(folder: Path, convert: Convert) -> Pretrained:
    config_path = folder / "config.json"
    config = read_json(config_path, _Config)
    vocabulary, tensors = read_json(folder / "vocabulary.json", Vocabulary), _tensors(folder)
    network = fill_network(config.network, len(vocabulary), tensors.read, config_path, convert)
    tensors.check_all_read()
    return Pretrained(network, StoredModel(network, vocabulary, config.text))


def _tensors(folder: Path) -> Tensors:
    return Tensors([folder / "model.safetensors"])


def _save(model: object, config: _Version, folder: Path, card: str) -> None:
    leaves = jax.tree.leaves_with_path(model)
    weights = {weight_name(path): np.asarray(leaf) for path, leaf in leaves}
    write_atomically(folder / "model.safetensors", safetensors.numpy.save(weights))
    write_atomically(folder / "README.md", card.encode())
    # The config marks a folder as a model, so it comes last.
    write_atomically(folder / "config.json", as_json(config))


def as_json(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value)) + b"\n"
