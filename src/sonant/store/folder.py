"""Sonant's model folder: config.json, model.safetensors, a card and any vocabulary.json.

The `type` of the network in config.json says which family reads the rest.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Generic, TypeVar

import jax
import msgspec
import numpy as np
import safetensors.numpy
from jaxtyping import PRNGKeyArray

from sonant.errors import IsVoiceError, ModelError
from sonant.files import write_atomically
from sonant.models.family import (
    NetworkConfig,
    config_class,
    family_of,
    with_empty_head,
    without_head,
)
from sonant.models.stored import FORMAT_1_TAGS, Convert, Pretrained, StoredModel, load_weights
from sonant.text import Normalizer, Vocabulary
from sonant.weights.tensors import Tensors, contiguous, named_weights, read_json, write_json

# Each version added a kind of model, which is still written as that version.
_RECOGNIZER_VERSION, _PRETRAINED_VERSION, VOICE_VERSION = 1, 2, 3
_FAMILY_VERSION = 4  # A recogniser of a later family, with any head.
ADAPTER_VERSION = 5
VOICE_FAMILY_VERSION = _LATEST_VERSION = 6  # A voice of a later family, or one that takes IPA.
VOICE_VERSIONS = VOICE_VERSION, VOICE_FAMILY_VERSION

_Network = TypeVar("_Network")
_Head = TypeVar("_Head")


class Versioned(msgspec.Struct):
    format_version: Annotated[int, msgspec.Meta(ge=1)]


class _RecognizerConfig(Versioned, Generic[_Network], forbid_unknown_fields=True):
    network: _Network
    text: Normalizer


class _FamilyConfig(Versioned, Generic[_Network], forbid_unknown_fields=True):
    family: str
    network: _Network
    text: Normalizer


class Base(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The model that an adapter was trained on.

    Attributes:
        name: Its hub id or, with no `revision`, its folder, which may be relative to the adapter's.
        digest: Of its weights' files.
    """

    name: str
    revision: str | None
    digest: str

    def __str__(self) -> str:
        return f"{self.name}@{self.revision}" if self.revision else self.name


class Adapter(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The encoder's first `frozen_layers` have none."""

    base: Base
    rank: Annotated[int, msgspec.Meta(ge=1)]
    frozen_layers: Annotated[int, msgspec.Meta(ge=0)]


class AdapterConfig(_FamilyConfig[_Network], forbid_unknown_fields=True):
    adapter: Adapter


class _PretrainedConfig(Versioned, Generic[_Network, _Head], forbid_unknown_fields=True):
    network: _Network
    quantizer: _Head


def save_model(model: StoredModel, folder: Path, card: str) -> None:
    """Write a model folder, or renew the weights and card of one that holds the same model."""
    folder.mkdir(parents=True, exist_ok=True)
    write_json(folder / "vocabulary.json", model.vocabulary)
    network, text = model.network.config, model.normalizer
    config: Versioned = _FamilyConfig(_FAMILY_VERSION, family_of(network).name, network, text)
    if network.__struct_config__.tag in FORMAT_1_TAGS:
        config = _RecognizerConfig(_RECOGNIZER_VERSION, network, text)
    write_folder(folder, config=config, weights=model.network, card=card)


def save_pretraining(network: Any, head: Any, folder: Path, card: str) -> None:
    """The same, for a network with no CTC head, and its pretraining head."""
    folder.mkdir(parents=True, exist_ok=True)
    config = _PretrainedConfig(_PRETRAINED_VERSION, network.config, head.config)
    write_folder(folder, config=config, weights={"network": network, "pretext": head}, card=card)


def write_folder(folder: Path, *, config: Versioned, weights: object, card: str) -> None:
    """The files that every kind of model has."""
    tensors = contiguous(jax.device_get(named_weights(weights)))
    write_atomically(folder / "model.safetensors", safetensors.numpy.save(tensors))
    write_atomically(folder / "README.md", card.encode())
    write_json(folder / "config.json", config)  # It marks a folder as a model, so it comes last.


def is_sonant_folder(folder: Path) -> bool:
    return "format_version" in read_json(folder / "config.json", dict[str, Any])


def format_version(folder: Path) -> int:
    """The version of a folder, unless that is newer than this release."""
    config_path = folder / "config.json"
    version = read_json(config_path, Versioned).format_version
    if version > _LATEST_VERSION:
        raise ModelError(
            f"{config_path} has format_version {version}, and this Sonant reads up to version "
            f"{_LATEST_VERSION}. Upgrade Sonant to open it."
        )
    return version


def load_folder(folder: Path, convert: Convert = None) -> Pretrained:
    """A recogniser, or the result of pretraining."""
    config = read_config(folder)
    if isinstance(config, _PretrainedConfig):
        return _load_pretrained(folder, config, convert)
    vocabulary = read_json(folder / "vocabulary.json", Vocabulary)
    build = partial(family_of(config.network).build, config.network, len(vocabulary))
    network = read_weights(folder, build, convert)
    return Pretrained(network, StoredModel(network, vocabulary, config.text))


def read_config(folder: Path) -> _RecognizerConfig | _FamilyConfig | _PretrainedConfig:
    """The config.json of either. Its `network` has the class that its tag names."""
    version = format_version(folder)
    if version in VOICE_VERSIONS:
        raise IsVoiceError.of(folder)
    path = folder / "config.json"
    document = read_json(path, dict[str, Any])
    try:
        kind: Any = config_class(document, "network")
    except msgspec.ValidationError as error:
        upgrade = " A later Sonant may have its family." * (version >= _FAMILY_VERSION)
        raise ModelError(f"{path} is not valid: {error}.{upgrade}") from error
    if version == _RECOGNIZER_VERSION:
        return read_json(path, _RecognizerConfig[kind])
    if kind is NetworkConfig:
        raise ModelError(f"{path} is not valid: it has no table `network`.")
    family = family_of(kind)
    if version >= _FAMILY_VERSION:
        schema: Any = AdapterConfig if version == ADAPTER_VERSION else _FamilyConfig
        config = read_json(path, schema[kind])
        if config.family != family.name:
            raise ModelError(f"{path} is not valid: its network is not a {config.family}.")
        return config
    if family.pretraining is None:
        raise ModelError(f"{path} is not valid: a {family.name} has no quantiser.")
    head_kind: Any = family.pretraining.config
    return read_json(path, _PretrainedConfig[kind, head_kind])


def read_weights(folder: Path, build: Callable[..., Any], convert: Convert) -> Any:
    """What `build(key=...)` makes, with the folder's tensors. It must use them all."""
    tensors = Tensors([folder / "model.safetensors"])
    model = load_weights(build, tensors.read, config_path=folder / "config.json", convert=convert)
    tensors.check_all_read()
    return model


def _load_pretrained(folder: Path, config: _PretrainedConfig, convert: Convert) -> Pretrained:
    family = family_of(config.network)
    pretraining = family.pretraining
    assert pretraining is not None

    def build(key: PRNGKeyArray) -> dict[str, Any]:  # The tensors are named after its keys.
        network = without_head(family.build(config.network, 1, key=key))
        head = pretraining.build(config.network, config.quantizer, key=key)
        return {"network": network, "pretext": head}

    # The head is not converted: rounding would change which code the quantiser picks.
    convert_network = convert and (lambda parts: parts | {"network": convert(parts["network"])})
    network, head = read_weights(folder, build, convert_network).values()
    return Pretrained(with_empty_head(network), None, np.asarray(head.mask_embedding), head)
