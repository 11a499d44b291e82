"""Sonant's model folder: config.json, vocabulary.json, model.safetensors and a card."""

from pathlib import Path
from typing import Annotated, NamedTuple

import jax
import msgspec
import numpy as np
import safetensors.numpy

from sonant.errors import ModelError
from sonant.files import write_atomically
from sonant.models import Network, NetworkConfig
from sonant.store.reading import Convert, Tensors, fill_network, read_json, weight_name
from sonant.text import Normalizer, Vocabulary

FORMAT_VERSION = 1


class StoredModel(NamedTuple):
    """All that a recogniser is made of."""

    network: Network
    vocabulary: Vocabulary
    normalizer: Normalizer


class Pretrained(NamedTuple):
    """A model to fine-tune.

    Attributes:
        recognizer: None if it has no CTC head. The head of `network` is then a placeholder.
        mask_embedding: What pretraining put in the place of masked frames, if it was saved.
    """

    network: Network
    recognizer: StoredModel | None
    mask_embedding: np.ndarray | None = None


class _Version(msgspec.Struct):
    format_version: Annotated[int, msgspec.Meta(ge=1)]


class _Config(_Version, forbid_unknown_fields=True):
    network: NetworkConfig
    text: Normalizer


def save_model(model: StoredModel, folder: Path, card: str) -> None:
    """Write a model folder, or renew the weights and card of one that holds the same model."""
    folder.mkdir(parents=True, exist_ok=True)
    weights = {
        weight_name(path): np.asarray(leaf)
        for path, leaf in jax.tree.leaves_with_path(model.network)
    }
    write_atomically(folder / "model.safetensors", safetensors.numpy.save(weights))
    write_atomically(folder / "vocabulary.json", as_json(model.vocabulary))
    write_atomically(folder / "README.md", card.encode())
    # The config marks a folder as a model, so it comes last.
    config = _Config(FORMAT_VERSION, model.network.config, model.normalizer)
    write_atomically(folder / "config.json", as_json(config))


def load_folder(folder: Path, convert: Convert = None) -> StoredModel:
    config_path = folder / "config.json"
    version = read_json(config_path, _Version).format_version
    if version != FORMAT_VERSION:
        raise ModelError(
            f"{config_path} has format_version {version}, and this Sonant reads version "
            f"{FORMAT_VERSION}. Upgrade Sonant to open it."
        )
    config = read_json(config_path, _Config)
    vocabulary = read_json(folder / "vocabulary.json", Vocabulary)
    tensors = Tensors([folder / "model.safetensors"])
    network = fill_network(config.network, len(vocabulary), tensors.read, config_path, convert)
    tensors.check_all_read()
    return StoredModel(network, vocabulary, config.text)


def as_json(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value)) + b"\n"
