"""Finding the recordings under a folder."""

import os
from collections.abc import Iterator
from pathlib import Path

from sonant.errors import AudioError, warn

_AUDIO = "aac ac3 aif aifc aiff amr ape au caf flac gsm m4a m4b mka mp2 mp3 mpga oga ogg opus"
_MORE_AUDIO = "rf64 sph spx w64 wav wave weba wma wv"
_VIDEO = "3gp avi flv m4v mkv mov mp4 mpeg mpg ogv webm wmv"
AUDIO_SUFFIXES = frozenset(f".{name}" for name in f"{_AUDIO} {_MORE_AUDIO} {_VIDEO}".split())


def find_audio(folder: str | os.PathLike[str]) -> list[Path]:
    """List the audio and video files under `folder`, by suffix in any letter case, sorted."""
    if not Path(folder).is_dir():
        raise AudioError(f"{folder}: no such folder. Check the path.")
    return sorted(path for path in walk_files(folder) if path.suffix.lower() in AUDIO_SUFFIXES)


def walk_files(folder: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield the files under `folder`, leaving out hidden files and folders.

    Corpora are often put together from links, so those are followed, each folder once.
    """

    def report(error: OSError) -> None:
        warn(f"{error.filename}: skipped, because it cannot be listed ({error.strerror}).")

    visited: set[Path] = set()
    for name, folders, files in os.walk(folder, onerror=report, followlinks=True):
        parent = Path(name)
        real = parent.resolve()
        if real in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(child for child in folders if not child.startswith("."))
        yield from (parent / file for file in sorted(files) if not file.startswith("."))
