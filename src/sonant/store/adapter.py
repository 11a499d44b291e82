"""A model that is stored as low-rank adapters and the name of its base.

Its tensors are the adapters, and any weights that replace the base's, such as a new head. They are
merged in float32 as the base is read, before anything is quantised.
"""

import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from sonant.catalog import find_model
from sonant.errors import ModelError
from sonant.models.family import family_of
from sonant.models.stored import Convert, Pretrained, StoredModel, load_weights
from sonant.nn.lora import DOWN, UP
from sonant.store.folder import (
    ADAPTER_VERSION,
    Adapter,
    AdapterConfig,
    Base,
    is_sonant_folder,
    read_config,
    write_folder,
)
from sonant.store.packed_cache import content_digest
from sonant.text import Vocabulary
from sonant.weights.tensors import Tensors, read_json, weight_files, write_json

_ENCODER = "encoder.layers."
_COPY, _FILES = "base", ("model.safetensors", "vocabulary.json")


def pin_base(name: str | os.PathLike[str], folder: Path) -> Base:
    """The model of that name, which is in `folder`. A hub's cache names a folder by its commit."""
    found, digest = find_model(name), content_digest(weight_files(folder))
    if isinstance(found, Path):
        return Base(str(folder.resolve()), None, digest)
    return Base(found.hub_id, folder.name, digest)


def copy_base(base: Base) -> tuple[Base, dict[Path, bytes]]:
    """For a base that is an adapter in a folder: one that names a copy, and that copy's files.

    A run renews its model when it is lengthened, so what is adapted from it keeps a copy.
    """
    folder = Path(base.name)
    config = None if base.revision else read_adapter_config(folder)
    if config is None:
        return base, {}
    own, below = config.adapter.base, dict[Path, bytes]()
    if not own.revision:
        own, below = copy_base(replace(own, name=str((folder / own.name).resolve())))
    config = replace(config, adapter=replace(config.adapter, base=own))
    files = {Path(name): (folder / name).read_bytes() for name in _FILES} | below
    files[Path("config.json")] = msgspec.json.format(msgspec.json.encode(config))
    return replace(base, name=_COPY), {_COPY / path: content for path, content in files.items()}


def read_adapter_config(folder: Path) -> AdapterConfig | None:
    config = read_config(folder) if is_sonant_folder(folder) else None
    return config if isinstance(config, AdapterConfig) else None


def check_base(base: Base, base_folder: Path, adapter_folder: Path) -> None:
    files = weight_files(base_folder)
    if not all(path.is_file() for path in files) or not files:
        fault = "has no weights"
    elif base.digest in (content_digest(files, remembers=flag) for flag in (True, False)):
        return
    else:
        fault = "has other weights than it had then"
    raise ModelError(
        f"{adapter_folder} is an adapter that was trained on {base}, which {fault}. Put the "
        "original back, or train the adapter again."
    )


def save_adapter(
    model: StoredModel, adapter: Adapter, weights: Mapping[str, Any], folder: Path, card: str
) -> None:
    """Write the config and the vocabulary of `model`, and of its weights only the given ones."""
    folder.mkdir(parents=True, exist_ok=True)
    write_json(folder / "vocabulary.json", model.vocabulary)
    network = model.network.config
    family = family_of(network).name
    config = AdapterConfig(ADAPTER_VERSION, family, network, model.normalizer, adapter)
    write_folder(folder, config=config, weights=dict(weights), card=card)


def load_adapted(
    folder: Path, config: AdapterConfig, base_weights: Mapping[str, Any], convert: Convert
) -> Pretrained:
    """`base_weights` are by name, and still on disk."""
    vocabulary = read_json(folder / "vocabulary.json", Vocabulary)
    tensors = Tensors([folder / "model.safetensors"])
    network = load_weights(
        partial(family_of(config.network).build, config.network, len(vocabulary)),
        partial(_read_merged, tensors, base_weights, config.adapter),
        config_path=folder / "config.json",
        convert=convert,
    )
    tensors.check_all_read()
    return Pretrained(network, StoredModel(network, vocabulary, config.text))


def _read_merged(
    tensors: Tensors,
    base_weights: Mapping[str, Any],
    adapter: Adapter,
    name: str,
    shape: tuple[int, ...],
    layer: int | None,
) -> np.ndarray:
    if name in tensors:
        return tensors.read(name, shape, layer)
    base, in_encoder = base_weights.get(name), name.startswith(_ENCODER)
    # The base may have more layers, which were dropped.
    if base is None or base.shape[in_encoder:] != shape[in_encoder:] or base.shape < shape:
        raise ModelError(
            f"The adapter's config does not fit its base, {adapter.base}, as at {name}."
        )
    prefix = name.removesuffix("weight")
    is_adapted = prefix + DOWN in tensors
    if layer is None and (in_encoder or (is_adapted and len(shape) == 3)):
        read_layer = partial(_read_merged, tensors, base_weights, adapter, name, shape)
        return np.stack(list(map(read_layer, range(shape[0]))))
    weight, first = np.asarray(base if layer is None else base[layer]), adapter.frozen_layers
    first = first if in_encoder else 0
    if not is_adapted or (layer or 0) < first:
        return weight
    layers, own = [count - first for count in shape[:-2]], None if layer is None else layer - first
    down = tensors.read(prefix + DOWN, (*layers, shape[-2], adapter.rank), own)
    up = tensors.read(prefix + UP, (*layers, adapter.rank, shape[-1]), own)
    # A weight from Transformers is a transposed view, and a sum of two layouts is slow.
    return weight + (down @ up if weight.flags.c_contiguous else (up.T @ down.T).T)
