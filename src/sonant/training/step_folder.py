"""The folder of one checkpoint: what it says of itself, and whether its files are whole.

Orbax raises the same errors for a damaged file as for a lack of memory, so damage is found here by
reading the files without it.
"""

import json
import re
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import tensorstore as ts

from sonant.errors import TrainingError
from sonant.files import write_atomically
from sonant.training import leaves

FORMAT_VERSION = 1
_CONTENTS, _INDEX_CHECKSUMS = "_CHECKPOINT_METADATA", "_INDEX_CHECKSUMS"
# Orbax takes a path under /gs, /s3, /az or /hf for a bucket.
_PLAIN_PATH = re.compile(r"(?!/(gs|s3|az|hf)(/|$))(/\.?[A-Za-z0-9_-]+(\.[A-Za-z0-9]+)*)+")
# How TensorStore reports a file that is missing, cut or corrupt, unless the system gave the error.
_BAD_DATA = re.compile(
    "^(NOT_FOUND|DATA_LOSS|OUT_OF_RANGE|FAILED_PRECONDITION|INVALID_ARGUMENT)|: Error decoding "
)
_SYSTEM_ERROR = re.compile(r"OS error|os_error_code|Allocation error")


class Contents(msgspec.Struct):
    """What Sonant stores beside the arrays."""

    format_version: int
    arrays: dict[str, leaves.Leaf]
    metadata: dict[str, Any] = {}
    score: float | None = None


class DamageError(Exception):
    """A file of a checkpoint is missing, cut or corrupt."""


@contextmanager
def plain_path(folder: Path) -> Iterator[Path]:
    """A path to `folder` that Orbax and TensorStore take literally: itself, or a link to it.

    They expand brackets and stars, turn a backslash into a slash, and fail on what is not UTF-8.
    """
    folder = folder.resolve()
    if _PLAIN_PATH.fullmatch(str(folder)):
        yield folder
        return
    parent = tempfile.gettempdir()
    parent = parent if _PLAIN_PATH.fullmatch(parent) else "/tmp"
    with tempfile.TemporaryDirectory(prefix="sonant-", dir=parent) as temporary:
        link = Path(temporary, "checkpoints")
        link.symlink_to(folder)
        yield link


def read_contents(path: Path) -> Contents:
    """Raises `TrainingError` for another program's checkpoint, or a later Sonant's."""
    stored = _read_json(path / _CONTENTS)
    custom = stored.get("custom_metadata") if isinstance(stored, dict) else None
    version = custom.get("format_version") if isinstance(custom, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise TrainingError(f"A later Sonant wrote {path}. Upgrade Sonant.")
    if version is None and not is_verified(path):
        raise TrainingError(f"{path} is not a checkpoint of Sonant's. Choose another folder.")
    try:
        return msgspec.convert(custom, Contents)
    except msgspec.ValidationError as error:
        raise DamageError(f"{_CONTENTS} is corrupt") from error


def check_whole(path: Path) -> None:
    """Read every array, one at a time and on the host, and compare it with its checksum.

    Args:
        path: From `plain_path`.

    Raises:
        DamageError: Only for damage. Any other error says nothing about the files.
    """
    contents = read_contents(path)
    if is_verified(path) and _read_json(path / _INDEX_CHECKSUMS) != _index_checksums(path):
        raise DamageError("its list of arrays is missing or corrupt")
    for file in _index_files(path):
        _read_json(file)
    context = ts.Context({"cache_pool": {"total_bytes_limit": 2**24}})
    store = {"driver": "ocdbt", "base": {"driver": "file", "path": f"{path}/"}}
    for key, name in leaves.stored_names(contents.arrays).items():
        spec = {"driver": "zarr", "kvstore": store, "path": key, "fill_missing_data_reads": False}
        try:
            array = ts.open(spec, read=True, context=context).result().read().result()
        except ValueError as error:
            if is_bad_data(error):
                raise DamageError(f"the data of {name} is missing, cut or corrupt") from error
            raise
        if leaves.describe({name: array})[name] != contents.arrays[name]:
            raise DamageError(f"{name} does not match its checksum")


def is_bad_data(error: Exception) -> bool:
    """Whether an error of reading is about what a file holds, and not about this machine."""
    if isinstance(error, json.JSONDecodeError | UnicodeDecodeError):
        return True
    return bool(_BAD_DATA.search(str(error))) and not _SYSTEM_ERROR.search(str(error))


def verify(path: Path) -> None:
    """Read back a checkpoint that was just written, and add the checksums of Orbax's own files."""
    check_whole(path)
    write_atomically(path / _INDEX_CHECKSUMS, msgspec.json.encode(_index_checksums(path)))


def is_verified(path: Path) -> bool:
    """Whether the checkpoint was read back when it was saved."""
    return (path / _INDEX_CHECKSUMS).exists()


def _index_files(path: Path) -> list[Path]:
    return [path / "_METADATA", *path.glob("_sharding"), *path.glob("array_metadatas/process_*")]


def _index_checksums(path: Path) -> dict[str, int]:
    return {file.name: zlib.crc32(_read_bytes(file)) for file in _index_files(path)}


def _read_bytes(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except (FileNotFoundError, NotADirectoryError) as error:
        raise DamageError(f"{file.name} is missing") from error


def _read_json(file: Path) -> Any:
    try:
        return json.loads(
            _read_bytes(file)
        )  # Orbax writes NaN and Infinity, which msgspec refuses.
    except ValueError as error:
        raise DamageError(f"{file.name} is cut or corrupt") from error
