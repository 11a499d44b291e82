"""What the header of a recording states, where the meaning of a corpus's field depends on it."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import av

from sonant.audio.container import Source, open_source
from sonant.audio.selection import Track
from sonant.errors import AudioError

_Fact = TypeVar("_Fact")


def channels_in_header(audio: Path, track: Track = None) -> int:
    """The number of channels of a track, or 0 if the recording cannot be opened."""
    return _ask(audio, track=track, read=lambda source: source.stream.codec_context.channels) or 0


def tracks_in_header(audio: Path) -> int:
    """The number of audio tracks, or 0 if the recording cannot be opened."""
    return _ask(audio, track=None, read=lambda source: len(source.container.streams.audio)) or 0


def seconds_in_header(audio: Path, track: Track = None) -> float | None:
    """The length that is stated, or else FFmpeg's estimate. None if there is neither."""

    def read(source: Source) -> float:
        return source.stated_seconds or (source.container.duration or 0) / av.time_base

    return _ask(audio, track=track, read=read) or None


def _ask(audio: Path, *, track: Track, read: Callable[[Source], _Fact]) -> _Fact | None:
    try:
        with open_source(audio, track) as source:
            return read(source)
    except AudioError:  # It is named when it is read.
        return None
