"""Writing, naming and reading Sonant's own files, so that a crash loses none."""

import contextlib
import itertools
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec


def write_atomically(path: Path, content: bytes, *, durable: bool = True) -> None:
    """Write beside `path`, then rename. If `durable`, the content is on the disk before that."""
    # A name may already be as long as the file system allows.
    temporary = path.with_name(f".{path.name[:48]}.{secrets.token_hex(4)}.tmp")
    try:
        with temporary.open("wb") as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def starts_with_mark(path: Path, mark: str) -> bool:
    """Whether a file has, near its start, the words that Sonant puts in those of some kind."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return mark.encode() in file.read(4_096)


def free_name(path: Path) -> Path:
    """`path` or, if that is taken, the first of `path-2`, `path-3` and so on that is not."""
    numbered = (path.with_name(f"{path.name}-{n}") for n in itertools.count(2))
    return next(each for each in itertools.chain([path], numbered) if not each.exists())


def read_records(path: Path) -> Iterator[dict[str, Any]]:
    """The JSON lines of a run's own file, without one that a kill or a full disk cut short."""
    if path.exists():
        with path.open("rb") as file:
            for text in file:
                try:
                    yield msgspec.json.decode(text, type=dict)
                except msgspec.MsgspecError:
                    continue
