"""Features that are computed once and read in every epoch."""

import tempfile
import threading
from array import array
from pathlib import Path

import numpy as np


class FeatureCache:
    """A list of `[frames, width]` arrays, kept on disk as float16 so that memory stays flat.

    The file has no name, so it goes with the process however that ends.
    """

    def __init__(self, folder: Path) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 (it lives until `close`)
        self._lock = threading.Lock()
        self._first_frames = array("q", [0])
        self._width = 0

    def append(self, features: np.ndarray) -> int:
        """Store an array, and return its index."""
        self._width = features.shape[1]
        with self._lock:
            self._seek(self._first_frames[-1])
            self._file.write(features.astype(np.float16).tobytes())
        self._first_frames.append(self._first_frames[-1] + len(features))
        return len(self._first_frames) - 2

    def __getitem__(self, index: int) -> np.ndarray:
        first, end = self._first_frames[index : index + 2]
        features = np.empty((end - first, self._width), np.float16)
        with self._lock:
            self._seek(first)
            self._file.readinto(features.data)
        return features.astype(np.float32)

    def close(self) -> None:
        self._file.close()

    def _seek(self, frame: int) -> None:
        self._file.seek(frame * self._width * np.dtype(np.float16).itemsize)
