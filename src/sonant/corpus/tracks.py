"""Which audio track of its recording an entry means."""

import functools
from pathlib import Path

import msgspec

from sonant.audio import parse_track
from sonant.corpus.audio_headers import tracks_in_header
from sonant.corpus.fields import EntryError
from sonant.corpus.rows import Row, as_text
from sonant.errors import UsageError


class Tracks:
    """Gives rows the tracks that they name, as a result of `transcribe --track` does.

    The field may also be a place on an album, so it counts only where there is a choice of tracks.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._count = functools.lru_cache(maxsize=1 << 12)(tracks_in_header)

    def apply(self, row: Row) -> Row:
        if not (label := as_text(row.get("track"))) or self._count(row.utterance.audio) < 2:
            return row
        try:
            track = parse_track(label)
        except UsageError:
            raise EntryError(
                f'"track" is {label[:40]!r}, and the recording has several audio tracks. Give the '
                "number of one, counted from 0, or its language; or call the field something else."
            ).at(self._path, row.place) from None
        return row._replace(utterance=msgspec.structs.replace(row.utterance, track=track))
