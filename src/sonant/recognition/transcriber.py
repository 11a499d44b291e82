"""What a model's head offers to `Recognizer`.

Every head has a `Transcriber`. It may also be an `Emitter`, for `align` and `log_probs`; `Tunable`,
for tuning a language model; and a `Streamer` (in `stream.py`). Subtitles, scoring and the server
never ask which head it is.
"""

import dataclasses
import heapq
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from jaxtyping import Float

from sonant.audio.recording import Recording
from sonant.decode.greedy import Hypothesis
from sonant.decode.options import DecodeOptions
from sonant.decode.words import FrameTiming
from sonant.errors import AudioError
from sonant.records import Alternative, Progress, Utterance, Word, no_progress
from sonant.text import Normalizer, Vocabulary


class Decoded(NamedTuple):
    """The timed words of a recording, or of a passage of one.

    Attributes:
        seconds: The audio that had been read by its end.
        levels: In decibels, every 10 ms. Those of all passages together cover the recording.
        skipped_seconds: What the speech detector left out, or None if there was no detector.
        language: The one that it was decoded in, if any.
    """

    seconds: float
    words: tuple[Word, ...]
    alternatives: tuple[Alternative, ...] = ()
    levels: Float[np.ndarray, " parts"] = np.zeros(0, np.float32)
    skipped_seconds: float | None = None
    language: str | None = None


@dataclass(frozen=True)
class Frames:
    """Consecutive frames of a recording, the audio's levels in them, and the seconds read."""

    log_probs: Float[np.ndarray, "frames tokens"]
    levels: Float[np.ndarray, "frames parts"]
    seconds: float

    def __getitem__(self, frames: slice) -> "Frames":
        return Frames(self.log_probs[frames], self.levels[frames], self.seconds)


class Transcriber(Protocol):
    """Recordings of any length in, timed words out. Each head cuts long audio in its own way.

    Attributes:
        languages: The ISO 639-1 codes of those that the model has, or none if they are not known.
    """

    vocabulary: Vocabulary
    normalizer: Normalizer
    languages: tuple[str, ...]

    def prepare(self, options: DecodeOptions) -> None:
        """Do the work that these options need once, and refuse any that cannot be honoured."""

    def passages(
        self, recordings: Iterable[Recording], options: DecodeOptions, progress: Progress
    ) -> Iterator[tuple[Recording, Iterator[Decoded]]]:
        """Each recording in order, with at least one passage, each as soon as it is final.

        The passages must be read in turn, and raise the recording's `AudioError`.
        """

    def transcribe(
        self, recordings: Iterable[Recording], options: DecodeOptions, progress: Progress
    ) -> Iterator[tuple[Recording, Decoded | AudioError]]:
        """Each recording in order, with all its words or, if it cannot be read, its error."""
        return join_each(self.passages(recordings, options, progress), options.n_best)

    def options_for(self, recording: Recording, options: DecodeOptions) -> DecodeOptions:
        """An utterance's own language comes first. One that the model lacks counts as none."""
        if isinstance(source := recording.source, Utterance) and source.language:
            language = source.language if source.language in self.languages else None
            return dataclasses.replace(options, language=language)
        return options


@runtime_checkable
class Emitter(Transcriber, Protocol):
    """A head that scores every token on every frame."""

    timing: FrameTiming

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


@runtime_checkable
class Tunable(Transcriber, Protocol):
    """A head whose search can be run again, with other weights, without the network."""

    has_lm: bool

    def encode(
        self, recordings: Iterable[Recording], options: DecodeOptions
    ) -> Iterator[tuple[Recording, Any | AudioError]]:
        """Each recording with its error, or with all that `search` needs, which can be pickled."""

    def search(self, encoded: Sequence[Any], options: DecodeOptions) -> list[Decoded]:
        """What `transcribe` gives. Only their weights may differ from the options of `encode`."""

    def default_lm_weight(self, encoded: Any, options: DecodeOptions) -> float:
        """The weight that this recording gets where none is given."""


def alternatives_of(
    hypotheses: Sequence[Hypothesis], vocabulary: Vocabulary
) -> tuple[Alternative, ...]:
    return tuple(
        Alternative(vocabulary.decode(each.spikes.tokens.tolist()), each.score)
        for each in hypotheses
    )


def join_each(
    results: Iterable[tuple[Recording, Iterator[Decoded]]], n_best: int
) -> Iterator[tuple[Recording, Decoded | AudioError]]:
    """Each recording with its passages joined, or with the error that they raise."""
    for recording, passages in results:
        try:
            yield recording, join_passages(passages, n_best)
        except AudioError as error:
            yield recording, error


def join_passages(passages: Iterable[Decoded], n_best: int) -> Decoded:
    """The whole recording. It lists alternatives only if several are wanted."""
    passages = list(passages)
    skipped = [each.skipped_seconds for each in passages if each.skipped_seconds is not None]
    return Decoded(
        seconds=passages[-1].seconds,
        words=tuple(word for each in passages for word in each.words),
        alternatives=_best_texts(passages, n_best) if n_best > 1 else (),
        levels=np.concatenate([each.levels for each in passages]),
        skipped_seconds=round(sum(skipped), 3) if skipped else None,
        language=passages[-1].language,
    )


def _best_texts(passages: Sequence[Decoded], count: int) -> tuple[Alternative, ...]:
    """The best texts that take one alternative from each passage that has any."""
    best = [("", 0.0)]
    for alternatives in filter(None, (each.alternatives for each in passages)):
        scores: dict[str, float] = {}
        for rank, (before, score) in enumerate(best, 1):
            for each in alternatives[: count // rank]:
                joined = f"{before} {each.text}".strip()
                scores[joined] = max(score + each.score, scores.get(joined, -math.inf))
        best = heapq.nlargest(count, scores.items(), key=itemgetter(1))
    return tuple(Alternative(text, round(score, 3)) for text, score in best)
