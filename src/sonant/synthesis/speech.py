"""Synthetic speech, and its WAV file."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from jaxtyping import Float32

from sonant.audio.encoding import to_wav
from sonant.errors import UsageError
from sonant.files import OutputFile, starts_with_mark

SYNTHETIC = "Synthetic speech, made with Sonant"


@dataclasses.dataclass(frozen=True, eq=False)
class Speech:
    """Synthetic speech. NumPy takes it as the array of its samples.

    Attributes:
        samples: Mono, between -1 and 1.
        stopped: Whether the voice ended every sentence by itself, and none was cut off.
        unknown: The characters of the text that the voice does not know, and left out.
    """

    samples: Float32[np.ndarray, " samples"]
    sample_rate: int
    stopped: bool = True
    unknown: tuple[str, ...] = ()

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """The parts of one text, one after another."""
        samples = np.concatenate([each.samples for each in parts])
        stopped = all(each.stopped for each in parts)
        return dataclasses.replace(parts[0], samples=samples, stopped=stopped)

    @property
    def duration(self) -> float:
        """In seconds."""
        return len(self.samples) / self.sample_rate

    def __len__(self) -> int:
        return len(self.samples)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.samples, dtype, copy=copy)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a 16-bit WAV file. It replaces earlier speech of Sonant's, and no other file."""
        check_output(Path(path), "the speech").write(as_wav(self))


def as_wav(speech: Speech) -> bytes:
    """A 16-bit WAV file that is marked as synthetic."""
    return to_wav(speech.samples, speech.sample_rate, SYNTHETIC)


def check_output(path: Path, option: str) -> OutputFile:
    """Refuse a name that is not a WAV file's, or that would replace a recording."""
    if path.suffix.lower() != ".wav":
        raise UsageError(f"Speech is saved as WAV, so its name must end in .wav, unlike {path}.")
    file = OutputFile(path)
    file.check(option)
    is_empty = path.is_file() and not path.stat().st_size
    if path.exists() and not (is_empty or starts_with_mark(path, SYNTHETIC)):
        raise UsageError(f"{path} exists, and is not speech that Sonant made. Give a new name.")
    return file
