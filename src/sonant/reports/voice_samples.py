"""The validation samples in the report of a voice. Pictures and audio are `data:` URLs."""

import msgspec
import numpy as np

from sonant.audio.encoding import to_wav
from sonant.reports.page import data_url


class AttentionMap(msgspec.Struct, frozen=True):
    """The attention of one utterance at one step of training."""

    step: int
    monotonicity: float | None
    picture: str


class Sample(msgspec.Struct, frozen=True):
    """A text, with its recording and its synthesis."""

    id: str
    text: str
    stopped: bool
    spectrograms: str
    recording: str
    speech: str


class SuspectTranscript(msgspec.Struct, frozen=True):
    """An utterance whose attention suggests a wrong transcript."""

    id: str
    text: str
    scores: dict[str, float]
    picture: str


class VoiceSamples(msgspec.Struct, frozen=True):
    """The content of a voice's samples.json. `suspects` is None until it has been computed."""

    step: int
    is_held_out: bool
    maps: list[AttentionMap]
    samples: list[Sample]
    suspects: list[SuspectTranscript] | None


def audio_url(samples: np.ndarray, sample_rate: int) -> str:
    return data_url("audio/wav", to_wav(samples, sample_rate))
