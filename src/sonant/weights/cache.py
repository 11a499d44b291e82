"""The folder that keeps weights in the form that starts fastest. Any part of it can be deleted.

An entry is a folder that is named after a hash of all that decides its content. So it is never
stale, only unused. Its file `arrays` holds the weights.
"""

import errno
import os
import re
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import platformdirs
import xxhash

from sonant import files
from sonant.errors import warn

VARIABLE = "SONANT_WEIGHT_CACHE"
MAX_CACHE_BYTES = 4_000_000_000
_BLOCK_BYTES = 1 << 20
_ENTRY = re.compile(r"packed-[0-9a-f]{32}")


def cache_folder() -> Path | None:
    """Where entries are kept, or None if the cache is turned off."""
    chosen = os.environ.get(VARIABLE, "")
    if chosen.lower() in ("off", "0"):
        return None
    default = platformdirs.user_cache_path("sonant") / "packed"
    return Path(os.path.expanduser(chosen)) if chosen else default  # noqa: PTH111 (never raises)


def files_digest(paths: Iterable[Path]) -> str:
    """A hash of the files' contents, in order."""
    digest = xxhash.xxh3_128()
    for path in paths:
        with path.open("rb", buffering=0) as file:
            while block := file.read(_BLOCK_BYTES):
                digest.update(block)
            digest.update(file.tell().to_bytes(8))
    return digest.hexdigest()


def write_entry(entry: Path, contents: Mapping[str, Iterable[Any]]) -> None:
    """Write the buffers of each of its files, and make room. A failure gets a warning."""
    try:
        shutil.rmtree(entry, ignore_errors=True)  # A damaged one.
        files.clear_leftovers(entry.parent)
        with files.new_folder(entry) as folder:
            for name, buffers in contents.items():
                with (folder / name).open("wb") as file:
                    file.writelines(buffers)
        _evict(entry.parent)
    except OSError as error:
        if not entry.is_dir() or error.errno != errno.EEXIST:  # Or another process was first.
            warn(
                f"Packed weights cannot be kept in {entry.parent}, so the next start is as slow: "
                f"{files.explain(error)} Set {VARIABLE} to another folder, or to off."
            )


def newest_first(cache: Path, pattern: re.Pattern[str]) -> list[Path]:
    """The folder may hold other files too, and another process may be deleting these."""
    stamps = {path: files.stamp(path) for path in cache.iterdir() if pattern.fullmatch(path.name)}
    times = {path: stamp[2] for path, stamp in stamps.items() if stamp}
    return sorted(times, key=times.__getitem__, reverse=True)


def _evict(cache: Path) -> None:
    """Delete those used longest ago, and never the newest. A process that has one keeps it."""
    total = 0
    for rank, entry in enumerate(newest_first(cache, _ENTRY)):
        total += (files.stamp(entry / "arrays") or (0, 0))[1]
        if rank and total > MAX_CACHE_BYTES:
            shutil.rmtree(entry, ignore_errors=True)
