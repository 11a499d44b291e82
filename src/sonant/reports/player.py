"""The audio that a report holds, for the one player of `pages/player.js`."""

import warnings
from collections.abc import Iterable

import numpy as np
from msgspec.structs import replace

from sonant.audio.encoding import to_opus
from sonant.audio.reading import stream_utterance
from sonant.errors import AudioError, SonantWarning
from sonant.records import Utterance
from sonant.reports.page import data_url

_RATE = 16_000
_LONGEST_SECONDS = 600  # Of one utterance: about 1.6 MB of a page.


def encode_audio(blocks: Iterable[np.ndarray], sample_rate: int) -> str:
    """As a `data:` URL. Any warning about the audio was given when it was first read."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SonantWarning)
        return data_url("audio/webm", to_opus(blocks, sample_rate))


def encode_utterance(utterance: Utterance) -> str | None:
    """None if it cannot be read, which the page says in the place of its button."""
    stated = utterance.duration if utterance.offset is not None else None
    duration = min(stated or _LONGEST_SECONDS, _LONGEST_SECONDS)
    part = replace(utterance, offset=utterance.offset or 0, duration=duration)
    try:
        return encode_audio(stream_utterance(part, _RATE), _RATE)
    except AudioError:
        return None
