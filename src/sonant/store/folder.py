"""Sonant's model folder: config.json, model.safetensors, a card and any vocabulary.json."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any, Generic, NamedTuple, TypeVar

import jax
import msgspec
import numpy as np
import safetensors.numpy

from sonant.errors import IsVoiceError, ModelError
from sonant.files import write_atomically
from sonant.models import Network, NetworkConfig, Wav2Vec2Config
from sonant.models.family import config_class
from sonant.models.wav2vec2.pretraining import (
    Pretraining,
    PretrainingHead,
    QuantizerConfig,
    build_pretraining,
    with_empty_head,
)
from sonant.text import Normalizer, Vocabulary
from sonant.weights.tensors import Convert, Tensors, fill, fill_network, read_json, weight_name

# Each version added a kind of model, which is still written as that version.
_RECOGNIZER_VERSION, _PRETRAINED_VERSION, VOICE_VERSION = 1, 2, 3
FORMAT_VERSION = VOICE_VERSION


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
    pretext: PretrainingHead | None = None


class Versioned(msgspec.Struct):
    format_version: Annotated[int, msgspec.Meta(ge=1)]


_Network = TypeVar("_Network", bound=NetworkConfig)


class _Config(Versioned, Generic[_Network], forbid_unknown_fields=True):
    network: _Network
    text: Normalizer


class _PretrainedConfig(Versioned, forbid_unknown_fields=True):
    network: Wav2Vec2Config
    quantizer: QuantizerConfig


def save_model(model: StoredModel, folder: Path, card: str) -> None:
    """Write a model folder, or renew the weights and card of one that holds the same model."""
    folder.mkdir(parents=True, exist_ok=True)
    write_atomically(folder / "vocabulary.json", as_json(model.vocabulary))
    config = _Config(_RECOGNIZER_VERSION, model.network.config, model.normalizer)
    save_folder(model.network, config, folder, card)


def save_pretraining(model: Pretraining, folder: Path, card: str) -> None:
    """The same, for a model that has a quantiser and no CTC head."""
    folder.mkdir(parents=True, exist_ok=True)
    config = _PretrainedConfig(_PRETRAINED_VERSION, model.network.config, model.pretext.config)
    save_folder(model, config, folder, card)


def folder_version(folder: Path) -> int:
    """Refuses one that is newer than this release."""
    config_path = folder / "config.json"
    version = read_json(config_path, Versioned).format_version
    if version > FORMAT_VERSION:
        raise ModelError(
            f"{config_path} has format_version {version}, and this Sonant reads up to version "
            f"{FORMAT_VERSION}. Upgrade Sonant to open it."
        )
    return version


def load_folder(folder: Path, convert: Convert = None) -> Pretrained:
    config_path, version = folder / "config.json", folder_version(folder)
    if version == VOICE_VERSION:
        raise IsVoiceError(
            f"{folder} is a voice: it speaks, and cannot listen. Use it with `sonant speak`, "
            "`sonant serve --voice` or `sonant train-voice --init`."
        )
    if version == _RECOGNIZER_VERSION:
        return _load_recognizer(folder, convert)
    config, tensors = read_json(config_path, _PretrainedConfig), folder_tensors(folder)
    build = partial(build_pretraining, config.network, config.quantizer)
    # The pretext is not converted: the choice of a code is too close a call to be rounded.
    change = convert and (lambda each: Pretraining(convert(each.network), each.pretext))
    model = fill(build, tensors.read, config_path, change)
    tensors.check_all_read()
    mask_embedding = np.asarray(model.pretext.mask_embedding)
    return Pretrained(with_empty_head(model.network), None, mask_embedding, model.pretext)


def _load_recognizer(folder: Path, convert: Convert) -> Pretrained:
    config_path = folder / "config.json"
    try:
        kind = config_class(read_json(config_path, dict[str, Any]), "network")
    except msgspec.ValidationError as error:
        raise ModelError(f"{config_path} is not valid: {error}.") from error
    config = read_json(config_path, _Config[kind])
    vocabulary, tensors = read_json(folder / "vocabulary.json", Vocabulary), folder_tensors(folder)
    network = fill_network(config.network, len(vocabulary), tensors.read, config_path, convert)
    tensors.check_all_read()
    return Pretrained(network, StoredModel(network, vocabulary, config.text))


def folder_tensors(folder: Path) -> Tensors:
    return Tensors([folder / "model.safetensors"])


def save_folder(model: object, config: Versioned, folder: Path, card: str) -> None:
    leaves = jax.tree.leaves_with_path(model)
    weights = {weight_name(path): np.asarray(leaf) for path, leaf in leaves}
    write_atomically(folder / "model.safetensors", safetensors.numpy.save(weights))
    write_atomically(folder / "README.md", card.encode())
    # The config marks a folder as a model, so it comes last.
    write_atomically(folder / "config.json", as_json(config))


def as_json(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value)) + b"\n"
