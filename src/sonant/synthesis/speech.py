"""Synthetic speech, and its file."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from jaxtyping import Float32

from sonant.audio.encoding import FILE_FORMATS, encode
from sonant.errors import UsageError
from sonant.files import OutputFile, starts_with_mark

SYNTHETIC = "Synthetic speech, made with Sonant"
_TAG_BYTES = 256


@dataclasses.dataclass(frozen=True, eq=False)
class Speech:
    """Synthetic speech. NumPy takes it as the array of its samples.

    Attributes:
        samples: Mono, between -1 and 1.
        stopped: Whether the voice ended every sentence by itself, and none was cut off.
        unknown: The characters or phonemes that the voice does not know, and left out.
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
        """Write a file in the format of its suffix, such as `.wav` or `.mp3`.

        It replaces earlier speech of Sonant's, and no other file.
        """
        SpeechFile(Path(path), "the speech").write(self)


class SpeechFile:
    """A file for speech, checked before the work. `option` names it in a message."""

    def __init__(self, path: Path, option: str) -> None:
        if (format := FILE_FORMATS.get(path.suffix.lower())) is None:
            raise UsageError(
                f"The suffix of {path} gives the format of the speech, and must be one of "
                f"{', '.join(FILE_FORMATS)}."
            )
        self._file, self._format = OutputFile(path), format
        self._file.check(option)
        if path.exists() and not (path.is_file() and _is_empty_or_synthetic(path)):
            raise UsageError(f"{path} exists, and is not speech that Sonant made. Give a new name.")

    def write(self, speech: Speech) -> None:
        """The file is marked as synthetic."""
        self._file.write(encode(speech.samples, speech.sample_rate, self._format, SYNTHETIC))


def _is_empty_or_synthetic(path: Path) -> bool:
    with path.open("rb") as file:  # MP4 has its tags at the end.
        file.seek(max(0, path.stat().st_size - _TAG_BYTES))
        end = file.read()
    return not end or SYNTHETIC.encode() in end or starts_with_mark(path, SYNTHETIC)
