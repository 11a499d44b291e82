"""Relative paths that start at the working directory, as Kaldi, Lhotse and NeMo open them."""

import functools
import os
from contextlib import suppress
from pathlib import Path

import msgspec

from sonant.records import Utterance


class WorkingFolder:
    """The second place to look for a file, after the folder of the list that names it."""

    def __init__(self, *, format_1: bool = False) -> None:
        self._is_searched = not format_1

    def locate(self, path: Path, typed: str) -> Path:
        """`path`, unless it is missing and what was typed names a file from here."""
        if not self._is_searched:
            return path
        typed = typed.strip().replace("\\", "/")
        # Most corpora have nothing here, and then the disk is not asked about each file.
        if typed.partition("/")[0] not in self._names or os.path.lexists(path):
            return path
        return Path.cwd() / typed if os.path.isfile(typed) else path  # noqa: PTH113 (never raises)

    def with_audio(self, utterance: Utterance, typed: str) -> Utterance:
        audio = self.locate(utterance.audio, typed)
        if audio is utterance.audio:
            return utterance
        return msgspec.structs.replace(utterance, audio=audio)

    @functools.cached_property
    def _names(self) -> set[str]:
        with suppress(OSError):  # Then there is nothing to find in it.
            return {".", "..", *(file.name for file in Path.cwd().iterdir())}
        return set()
