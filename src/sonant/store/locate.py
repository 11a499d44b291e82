"""Finding a model by its name, and loading it by the kind of its folder."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from sonant.catalog import find_model, variable_hint
from sonant.errors import ModelError
from sonant.kernels.matmul import Precision
from sonant.models.family import Family, family_of
from sonant.models.stored import Convert, Pretrained, StoredModel, unread_weights
from sonant.nn.inference import for_inference, why_not_native
from sonant.store.adapter import check_base, load_adapted, read_adapter_config
from sonant.store.folder import is_sonant_folder, load_folder, read_config
from sonant.store.memory import check_memory
from sonant.store.packed_cache import load_cached
from sonant.store.transformers import hub_to_read
from sonant.weights.download import fetch_config, fetch_model

MAX_ADAPTERS = 16


class ModelKind(NamedTuple):
    """What a model's config tells: its family, and the kind of head that it has, if it has any."""

    family: Family
    head: str


def load_pretrained(name: str | os.PathLike[str], convert: Convert = None) -> Pretrained:
    """Load a short name, a hub id, a Transformers folder, a Sonant model folder or a run folder."""
    folders = _with_bases(locate(name))
    if convert is None:
        check_memory(name, folders[-1], "float32")
    return _load(folders, convert)


def load_packed(
    name: str | os.PathLike[str], choose_precision: Callable[[Family], Precision]
) -> Pretrained:
    """The same, for inference. Weights are packed as they are read, so no second copy is whole."""
    folder, *bases = folders = _with_bases(locate(name))
    precision = choose_precision(_kind_in(folder, str(folder)).family)
    is_quantized = precision != "float32" and not why_not_native()
    check_memory(name, folders[-1], precision if is_quantized else "float32")
    load = partial(_load, folders, partial(for_inference, precision=precision))
    # In float32 an entry would be a second copy of the model on disk.
    return load_cached(folder, precision, load, bases) if is_quantized else load()


def _load(folders: Sequence[Path], convert: Convert) -> Pretrained:
    folder, *bases = folders
    if config := read_adapter_config(folder):
        return load_adapted(folder, config, unread_weights(partial(_load, bases)), convert)
    if is_sonant_folder(folder):
        return load_folder(folder, convert)
    _, hub = hub_to_read(folder / "config.json", str(folder))
    return hub.load(folder, convert)


def _with_bases(folder: Path) -> list[Path]:
    """A model's folder and, if it is an adapter, that of its base, which may be one too."""
    folders = [folder]
    while config := read_adapter_config(folders[-1]):
        own, base = folders[-1], config.adapter.base
        if len(folders) > MAX_ADAPTERS:
            raise ModelError(
                f"{folder} rests on more than {MAX_ADAPTERS} adapters, or on itself. Merge one "
                "with `sonant export`, and train on that."
            )
        try:
            folders.append(locate(str(base) if base.revision else own / base.name))
        except ModelError as error:
            moved = f"If it has moved, change adapter.base.name in {own / 'config.json'}."
            raise ModelError(
                f"{own} is an adapter, and its base, {base}, cannot be found. "
                f"{error if base.revision else moved}"
            ) from error
        check_base(base, folders[-1], own)
    return folders


def load_model(name: str | os.PathLike[str]) -> StoredModel:
    """The same as `load_pretrained`, for a model that must have a head that writes text."""
    if (model := load_pretrained(name).recognizer) is None:
        raise headless_error(name)
    return model


def headless_error(name: object) -> ModelError:
    return ModelError(
        f"{name} has no CTC head, so it cannot write text. Fine-tune it first, with "
        "`sonant train --init`."
    )


def locate(name: str | os.PathLike[str]) -> Path:
    """The folder that holds a model's config.json. A hub model is downloaded, unless cached."""
    with _naming_the_variable(name):
        found = find_model(name)
        return found if isinstance(found, Path) else fetch_model(*found, _check_config)


def model_kind(name: str | os.PathLike[str]) -> ModelKind:
    """Only the config is downloaded, so a model that will not do can be refused at once."""
    with _naming_the_variable(name):
        found = find_model(name)
        return _kind_in(found if isinstance(found, Path) else fetch_config(*found), str(name))


def _kind_in(folder: Path, name: str) -> ModelKind:
    if is_sonant_folder(folder):
        config = read_config(folder).network
        return ModelKind(family_of(config), family_of(config).head(config).kind)
    family, hub = hub_to_read(folder / "config.json", name)
    return ModelKind(family, hub.head)


def _check_config(config_path: Path, name: str) -> None:
    if not is_sonant_folder(config_path.parent):
        hub_to_read(config_path, name)


@contextmanager
def _naming_the_variable(name: object) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        error.args = (f"{error}{variable_hint(name)}",)
        raise
