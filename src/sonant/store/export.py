"""`sonant.export`: writing a model as a new folder for Transformers."""

import glob
import os
import re
import shutil
from pathlib import Path

from sonant.errors import ModelError
from sonant.files import check_local, check_new_folder, clear_leftovers, new_folder
from sonant.models.family import FAMILIES, family_of
from sonant.store.locate import load_pretrained
from sonant.store.transformers import hub_to_write, save_transformers

_EXPORTED = re.compile(r"\.?((\w+_)?config\.json|vocab\.json|model\.safetensors)(\.\w{8}\.tmp)?")


def export(model: str | os.PathLike[str], output: str | os.PathLike[str]) -> Path:
    """Write a model as a folder for Transformers' `AutoModelForCTC` and `AutoProcessor`.

    An adapter is merged into its base. A transducer becomes one for the class that its config.json
    names, and the result of `sonant.pretrain` one for `AutoModelForPreTraining`.

    Args:
        model: What `sonant.load` takes.
        output: A new or empty folder. It appears whole, or not at all.

    Raises:
        ModelError: Transformers has no model of this architecture.
    """
    check_local(output, "--output")
    _clear_killed_exports(Path(output).resolve())
    check_new_folder(output, "--output")
    stored = load_pretrained(model)
    if hub_to_write(stored.network.config) is None:
        families = [entry.load() for entry in FAMILIES if entry.model_types]
        names = " or ".join(family.name for family in families)
        raise ModelError(
            f"{model} is a {family_of(stored.network.config).name}, and only {names} models can be "
            f"exported. To train one, give `sonant train` one of those as --init."
        )
    with new_folder(Path(output)) as unfinished:
        save_transformers(stored, unfinished)
    return Path(output)


def _clear_killed_exports(folder: Path) -> None:
    clear_leftovers(folder.parent)
    # Sonant 0.1.0 kept no lock file, so its folders are known by their names and their files.
    for each in folder.parent.glob(f".{glob.escape(folder.name)}.{'[0-9a-f]' * 8}.tmp"):
        if each.is_dir() and all(_EXPORTED.fullmatch(file.name) for file in each.iterdir()):
            shutil.rmtree(each, ignore_errors=True)
