"""Handing a model to Transformers."""

import glob
import os
import re
import shutil
from pathlib import Path

from sonant.errors import ModelError, UsageError
from sonant.files import check_local, check_writable, clear_leftovers, new_folder
from sonant.models import Wav2Vec2
from sonant.store import load_pretrained
from sonant.store.transformers_export import save_transformers

_EXPORTED = re.compile(r"\.?((\w+_)?config\.json|vocab\.json|model\.safetensors)(\.\w{8}\.tmp)?")


def export(model: str | os.PathLike[str], output: str | os.PathLike[str]) -> Path:
    """Write a wav2vec 2.0 model as a folder for `Wav2Vec2ForCTC` and `Wav2Vec2Processor`.

    The result of `sonant.pretrain` becomes one for `Wav2Vec2ForPreTraining`.

    Args:
        model: What `sonant.load` takes.
        output: A new or empty folder. It appears whole, or not at all.

    Raises:
        ModelError: The model is of another architecture.
    """
    check_local(output, "--output")
    folder = Path(output).resolve()
    _clear_killed_exports(folder)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(
            f"{output} already exists and is not an empty folder. Nothing was changed: "
            "give --output a new folder."
        )
    if folder == Path.cwd():  # It would be replaced under the caller's feet.
        raise UsageError("--output cannot be the current folder. Name a folder inside it.")
    check_writable(folder.parent, f"--output {output}")
    stored = load_pretrained(model)
    if not isinstance(stored.network, Wav2Vec2):
        raise ModelError(
            f"{model} is a {type(stored.network).__name__}, and only wav2vec 2.0 models can be "
            "exported. To train one, give `sonant train` a wav2vec 2.0 model as --init."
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
