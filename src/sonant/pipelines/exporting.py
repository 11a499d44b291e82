"""Handing a model to Transformers."""

import os
import secrets
import shutil
from pathlib import Path

from sonant.errors import ModelError, UsageError
from sonant.models import Wav2Vec2
from sonant.store import load_pretrained
from sonant.store.transformers_export import save_transformers


def export(model: str | os.PathLike[str], output: str | os.PathLike[str]) -> Path:
    """Write a wav2vec 2.0 model as a folder for `Wav2Vec2ForCTC` and `Wav2Vec2Processor`.

    The result of `sonant.pretrain` becomes one for `Wav2Vec2ForPreTraining`.

    Args:
        model: What `sonant.load` takes.
        output: A new or empty folder. It appears whole, or not at all.

    Raises:
        ModelError: The model is of another architecture.
    """
    folder = Path(output).resolve()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(
            f"{output} already exists and is not an empty folder. Nothing was changed: "
            "give --output a new folder."
        )
    if folder == Path.cwd():  # It would be replaced under the caller's feet.
        raise UsageError("--output cannot be the current folder. Name a folder inside it.")
    stored = load_pretrained(model)
    if not isinstance(stored.network, Wav2Vec2):
        raise ModelError(
            f"{model} is a {type(stored.network).__name__}, and only wav2vec 2.0 models can be "
            "exported. To train one, give `sonant train` a wav2vec 2.0 model as --init."
        )
    unfinished = folder.with_name(f".{folder.name}.{secrets.token_hex(4)}.tmp")
    try:
        unfinished.mkdir(parents=True)
    except OSError as error:
        raise UsageError(f"Cannot create --output {output}: {error.strerror}.") from error
    try:
        save_transformers(stored, unfinished)
        unfinished.replace(folder)
    finally:
        shutil.rmtree(unfinished, ignore_errors=True)
    return Path(output)
