"""Finding the recordings under a folder."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from sonant.errors import AudioError, warn

_COMMON = (
    "aac ac3 aif aifc aiff amr ape au caf flac gsm m4a m4b mka mp2 mp3 mpga oga ogg opus rf64 sph "
    "spx w64 wav wave weba wma wv 3gp avi flv m4v mkv mov mp4 mpeg mpg ogv webm wmv"
)
_RARER = (
    "3ga adts awb bwf dsf dss dts dtshd eac3 ec3 g722 g729 latm loas m2a m4r mlp mp1 mpa mpc nist "
    "oma qcp shn sln snd tak thd tta voc 3g2 3gpp asf dav divx dv dvr-ms f4v gxf lxf m2p m2t m2ts "
    "mod mpe mts mxf nut ogm rm rmvb tod tp trp ts vob vro wtv"
)
# Stored runs depend on this set: it decides between files of one name, and a run in format 1 sees
# only these suffixes.
COMMON_SUFFIXES = frozenset(f".{name}" for name in _COMMON.split())
AUDIO_SUFFIXES = COMMON_SUFFIXES | {f".{name}" for name in _RARER.split()}

# These also name source code and modules, so their first bytes have to be MPEG's. A transport
# stream has a sync byte every 188 bytes, or 192 with a time code, or 204 with error correction.
_SHARED_SUFFIXES = frozenset({".mod", ".mts", ".tod", ".tp", ".ts"})
_MPEG = re.compile(rb"\0\0\x01\xba|(?:G.{187}){4}|(?:G.{191}){4}|(?:G.{203}){4}", re.DOTALL)
_SNIFFED_BYTES = 8_192


class FolderSearch(NamedTuple):
    """The files under a folder, sorted: those to read, and those that are not audio or video."""

    recordings: list[Path]
    passed_over: list[Path]


def find_audio(folder: str | os.PathLike[str]) -> list[Path]:
    """List the audio and video files under `folder`, by suffix in any letter case, sorted."""
    return search_folder(folder).recordings


def search_folder(folder: str | os.PathLike[str]) -> FolderSearch:
    """Sort the files under `folder` into recordings and the rest. Hidden files are in neither."""
    if not Path(folder).is_dir():
        raise AudioError(f"{folder}: no such folder. Check the path.")
    found = FolderSearch([], [])
    for path in sorted(walk_files(folder)):
        (found.recordings if _is_recording(path) else found.passed_over).append(path)
    return found


def _is_recording(path: Path) -> bool:
    suffix = path.suffix.lower()
    if suffix not in _SHARED_SUFFIXES:
        return suffix in AUDIO_SUFFIXES
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            head = file.read(_SNIFFED_BYTES)
    except OSError:  # It may be a recording, and reading it names the fault.
        return True
    return b"\0" in head and _MPEG.search(head) is not None


def walk_files(folder: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield the files under `folder`, leaving out hidden files and folders.

    Corpora are often put together from links, so those are followed, each folder once.
    """

    def report(error: OSError) -> None:
        warn(f"{error.filename}: skipped, because it cannot be listed ({error.strerror}).")

    visited: set[Path] = set()
    for name, folders, files in os.walk(folder, onerror=report, followlinks=True):
        if (real := Path(name).resolve()) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(child for child in folders if not child.startswith("."))
        yield from (Path(name, file) for file in sorted(files) if not file.startswith("."))
