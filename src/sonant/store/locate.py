"""Finding a model by its name, and loading it by the kind of its folder."""

import os
from pathlib import Path
from typing import Any

from sonant.catalog import find_model, variable_hint
from sonant.errors import ModelError
from sonant.models.stored import Convert, Pretrained, StoredModel
from sonant.store.folder import load_folder
from sonant.store.transformers import hub_to_read
from sonant.weights.download import fetch_model
from sonant.weights.tensors import read_json


def load_pretrained(name: str | os.PathLike[str], convert: Convert = None) -> Pretrained:
    """Load a short name, a hub id, a Transformers folder, a Sonant model folder or a run folder."""
    folder = locate(name)
    if is_sonant_folder(folder):
        return load_folder(folder, convert)
    return hub_to_read(folder / "config.json", str(folder)).load(folder, convert)


def load_model(name: str | os.PathLike[str]) -> StoredModel:
    """The same, for a model that must have a CTC head."""
    if (model := load_pretrained(name).recognizer) is None:
        raise headless_error(name)
    return model


def headless_error(name: object) -> ModelError:
    return ModelError(
        f"{name} has no CTC head, so it cannot write text. Fine-tune it first, with "
        "`sonant train --init`."
    )


def is_sonant_folder(folder: Path) -> bool:
    return "format_version" in read_json(folder / "config.json", dict[str, Any])


def locate(name: str | os.PathLike[str]) -> Path:
    """The folder that holds a model's config.json. A hub model is downloaded, unless cached."""
    try:
        if isinstance(found := find_model(name), Path):
            return found
        return fetch_model(*found, check_config=_check_config)
    except ModelError as error:
        if hint := variable_hint(name):
            raise ModelError(f"{error}{hint}") from error
        raise


def _check_config(config_path: Path, name: str) -> None:
    if not is_sonant_folder(config_path.parent):
        hub_to_read(config_path, name)
