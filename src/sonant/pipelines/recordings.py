"""Reading many recordings, so that one bad file does not stop the rest."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from sonant.audio import read_audio
from sonant.errors import AudioError
from sonant.records import Utterance

Progress = Callable[[str, int, int], None]
"""Told the stage that is running, how much of it is done, and its total."""


def no_progress(stage: str, done: int, total: int) -> None:
    """The default `Progress`."""


def read_recordings(
    utterances: Iterable[Utterance], sample_rate: int
) -> Iterator[tuple[Utterance, np.ndarray | AudioError]]:
    """Each utterance with its samples, or with the reason why they cannot be read."""
    for each in utterances:
        try:
            yield (
                each,
                read_audio(each.audio, sample_rate, offset=each.offset, duration=each.duration),
            )
        except AudioError as error:
            yield each, error
