"""A disk cache of features, or samples, that are computed once and read in every epoch."""

import io
import shutil
from pathlib import Path

import numpy as np
from jaxtyping import Float

from sonant.files import write_atomically

_FILES_IN_A_FOLDER = 1_000


class FeatureCache:
    """Numbered arrays on disk, so that memory stays flat.

    Each is a file that appears whole, so processes share the cache and a resumed run keeps it.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def get(self, number: int) -> Float[np.ndarray, "time ..."] | None:
        """None if it is missing, or was cut short by a power failure."""
        try:
            return np.load(self._path(number))
        except (FileNotFoundError, ValueError, EOFError):
            return None

    def put(self, number: int, features: Float[np.ndarray, "time ..."]) -> None:
        path, content = self._path(number), io.BytesIO()
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(content, features)
        write_atomically(path, content.getvalue(), durable=False)

    def clear(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def _path(self, number: int) -> Path:
        return self._folder / str(number // _FILES_IN_A_FOLDER) / f"{number}.npy"
