"""How long a recording says that it is."""

from pathlib import Path

from sonant.audio.container import open_source
from sonant.audio.frames import FrameReader
from sonant.audio.selection import Track, parse_track
from sonant.audio.timeline import Timeline


def stated_seconds(path: Path, track: Track = None) -> float | None:
    """Where the file's header says that a track ends, without decoding it. None if it does not.

    Raises:
        AudioError: The file is missing, or is not audio.
    """
    with open_source(Path(path), parse_track(track)) as source:
        return source.stated_seconds or None


def has_gaps_or_tracks(path: Path) -> bool:
    """Whether a recording's length depends on its timestamps, or on the choice of a track."""
    with open_source(path) as source:
        if len(source.container.streams.audio) > 1:
            return True
        timeline = Timeline(source.container, source.stream)
        frames = FrameReader(path, source, timeline).frames(0)
        return any(frame.is_filler for frame in timeline.place(frames, has_lead=True))
