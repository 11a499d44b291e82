"""A file, a part of one or an array, as chunks of samples that can be read again."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from sonant.audio import convert_samples, stream_audio
from sonant.audio.duration import stated_seconds
from sonant.errors import UsageError
from sonant.records import Utterance

Audio = str | os.PathLike[str] | ArrayLike

Progress = Callable[[str, int, int], None]
"""Told the stage that is running, how much of it is done, and its total."""


def no_progress(stage: str, done: int, total: int) -> None:
    """The default `Progress`."""


class Recording(NamedTuple):
    """Where mono samples at `sample_rate` come from."""

    source: Utterance | np.ndarray
    sample_rate: int

    @classmethod
    def of(cls, audio: Audio, array_rate: int | None, sample_rate: int) -> Self:
        """What a user gave: a path, or samples at `array_rate`."""
        if isinstance(audio, str | os.PathLike):
            return cls(Utterance(os.fspath(audio), Path(audio)), sample_rate)
        listed = audio if isinstance(audio, list | tuple) else [audio]
        if any(isinstance(each, str | os.PathLike | Utterance) for each in listed[:1]):
            raise UsageError(
                "Give one path or one array. To transcribe several files, or an Utterance, use "
                "transcribe_all."
            )
        return cls(convert_samples(audio, array_rate, sample_rate), sample_rate)

    @property
    def path(self) -> str | None:
        """Absolute, or None for an array. A link keeps its own name."""
        if not isinstance(self.source, Utterance):
            return None
        path = Path(self.source.audio)
        return str(path.parent.resolve() / path.name)

    @property
    def offset(self) -> float:
        return getattr(self.source, "offset", None) or 0

    def stated_seconds(self) -> float | None:
        """The length without decoding, if it is known. A file's header may be wrong."""
        if isinstance(self.source, Utterance):
            return self.source.duration or stated_seconds(Path(self.source.audio))
        return len(self.source) / self.sample_rate

    def chunks(self) -> Iterator[np.ndarray]:
        if isinstance(part := self.source, Utterance):
            rate = self.sample_rate
            return stream_audio(part.audio, rate, offset=part.offset, duration=part.duration)
        return iter([part])
