"""Finding a recording that a corpus names without its folder or suffix, or from elsewhere."""

import functools
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from sonant.audio.folders import AUDIO_SUFFIXES, COMMON_SUFFIXES

_SUBFOLDERS = ("clips", "wavs", "wav")


def has_audio_suffix(name: str) -> bool:
    return name[name.rfind(".") :].lower() in AUDIO_SUFFIXES


def recordings_by_stem(files: Iterable[Path]) -> dict[str, Path]:
    """The audio among the files of one folder.

    Corpora are often converted in place. Of two files of one name, FLAC and then WAV is taken for
    the original.
    """

    def rank(file: Path) -> tuple[bool, bool, bool, Path]:
        suffix = file.suffix
        return suffix == ".flac", suffix == ".wav", suffix.lower() in COMMON_SUFFIXES, file

    ordered = sorted(files, key=rank)
    return {file.stem: file for file in ordered if has_audio_suffix(file.name)}


class AudioFinder:
    """The recordings of a listing in `folder`: beside it, or else in clips/, wavs/ and the like.

    Args:
        usual: The subfolder that this form usually has. If there is none, paths point there.
    """

    def __init__(self, folder: Path, usual: str = "", *, format_1: bool = False) -> None:
        self._folder = folder
        self._beside = {file.name for file in folder.iterdir()}
        known = _SUBFOLDERS if format_1 else (*_SUBFOLDERS, "audios")
        names = (name for name in (usual, *known) if name and (folder / name).is_dir())
        self._subfolders = [folder / name for name in dict.fromkeys(names)] or [folder / usual]
        self._recordings = functools.cache(_recordings_in)

    def locate(self, given: Path) -> Path:
        """The file that a path means, or else where that file should be."""
        is_bare = given.parent == self._folder
        if has_audio_suffix(given.name):
            if not is_bare or given.name in self._beside:
                return given
            first, *others = (folder / given.name for folder in self._subfolders)
            return next(filter(os.path.exists, (first, *others)), first) if others else first
        folders = (*self._subfolders, self._folder) if is_bare else (given.parent,)
        for folder in folders:
            if found := self._recordings(folder).get(given.name):
                return found
        return given if given.name in self._beside else folders[0] / given.name


def _recordings_in(folder: Path) -> dict[str, Path]:
    try:
        return recordings_by_stem(folder.iterdir())
    except OSError:  # A missing recording is named when it is opened, and does not stop the rest.
        return {}


class WorkingDirectory:
    """The second place where a relative path may start. Kaldi, Lhotse and NeMo start there."""

    def __init__(self, *, format_1: bool = False) -> None:
        self._names: set[str] = set()
        if not format_1:
            with suppress(OSError):  # Then there is nothing to find in it.
                self._names = {".", "..", *(file.name for file in Path.cwd().iterdir())}

    def locate(self, path: Path, written: str) -> Path:
        """`path`, unless it is missing and the path as `written` names a file from here."""
        written = written.strip().replace("\\", "/")
        # Most corpora have nothing here, and then the disk is not asked about each file.
        if written.partition("/")[0] not in self._names or os.path.lexists(path):
            return path
        return Path.cwd() / written if os.path.isfile(written) else path  # noqa: PTH113 (never raises)
