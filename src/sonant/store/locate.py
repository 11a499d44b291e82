"""Finding a model by a hub id or a path, and loading it by the kind of its folder."""

import os
import re
from pathlib import Path
from typing import Any

from sonant.defaults import DEFAULT_MODEL
from sonant.errors import ModelError
from sonant.models.stored import Convert, Pretrained, StoredModel
from sonant.store.folder import load_folder
from sonant.store.transformers import hub_to_read
from sonant.weights.tensors import read_json

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def load_pretrained(name: str | os.PathLike[str], convert: Convert = None) -> Pretrained:
    """Load a hub id, a Transformers folder, a Sonant model folder or a run folder."""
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
    """The folder that holds a model's config.json. A hub id is downloaded, unless it is cached."""
    path = Path(os.path.expanduser(name))  # noqa: PTH111 (it leaves an unknown ~user as it is)
    if path.is_dir():
        for folder in (path, path / "model"):
            if (folder / "config.json").is_file():
                return folder
        raise ModelError(f"{path} holds no model: it has no config.json or model/config.json.")
    if path.exists():
        raise ModelError(f"{path} is a file. Give the folder that holds the model's config.json.")
    if isinstance(name, str) and _HUB_ID.fullmatch(name):
        from sonant.weights.download import fetch_model  # The hub's client is slow to import.

        return fetch_model(name, _check_config)
    raise ModelError(
        f"There is no folder {path}. Give a model folder, a run folder, or a hub id such as "
        f"{DEFAULT_MODEL}."
    )


def _check_config(config_path: Path, name: str) -> None:
    if not is_sonant_folder(config_path.parent):
        hub_to_read(config_path, name)
