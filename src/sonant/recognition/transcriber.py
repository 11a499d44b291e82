"""What a model's head offers to `Recognizer`.

Every head has a `Transcriber`. It may also be an `Emitter`, for `align`, `log_probs` and tuning a
language model, and a `Streamer` (in `stream.py`). Subtitles, scoring and the server never ask which
head it is.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
from jaxtyping import Float

from sonant.audio.recording import Recording
from sonant.decode.beam import BeamSearch
from sonant.decode.options import DecodeOptions
from sonant.decode.words import FrameTiming
from sonant.errors import AudioError
from sonant.records import Alternative, Progress, Word, no_progress
from sonant.text import Normalizer, Vocabulary


class Decoded(NamedTuple):
    """The timed words of one waveform, and its level in decibels every 10 ms."""

    seconds: float
    words: tuple[Word, ...]
    alternatives: tuple[Alternative, ...]
    levels: Float[np.ndarray, " parts"]


@dataclass(frozen=True)
class Frames:
    """Consecutive frames of a recording, the audio's levels in them, and the seconds read."""

    log_probs: Float[np.ndarray, "frames tokens"]
    levels: Float[np.ndarray, "frames parts"]
    seconds: float

    def __getitem__(self, frames: slice) -> "Frames":
        return Frames(self.log_probs[frames], self.levels[frames], self.seconds)


class Transcriber(Protocol):
    """Recordings of any length in, timed words out. Each head cuts long audio in its own way."""

    vocabulary: Vocabulary
    normalizer: Normalizer

    def prepare(self, options: DecodeOptions) -> None:
        """Do the work that these options need once, and refuse any that cannot be honoured."""

    def transcribe(
        self, recordings: Iterable[Recording], options: DecodeOptions, progress: Progress
    ) -> Iterator[tuple[Recording, Decoded | AudioError]]:
        """Each recording in order, with its words or, if it cannot be read, its error."""


@runtime_checkable
class Emitter(Transcriber, Protocol):
    """A head that scores every token on every frame."""

    timing: FrameTiming
    has_lm: bool

    def emissions(
        self,
        recordings: Iterable[Recording],
        *,
        raw: bool = False,
        progress: Progress = no_progress,
    ) -> Iterator[tuple[Recording, Iterator[Frames]]]:
        """Each recording with its frames, which must be read in turn and raise its `AudioError`.

        `raw` frames are the network's own, with no silence muted.
        """

    def decode(self, frames: Iterable[Frames], options: DecodeOptions, offset: float) -> Decoded:
        """The rest of `transcribe`, from the frames of `emissions`. `offset` is added to times."""

    def beam_search(self, options: DecodeOptions) -> BeamSearch:
        """The search that `decode` uses, unless it is greedy."""
