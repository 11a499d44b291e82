"""One checkpoint on disk: a pytree as named arrays, their checksums, and the test for damage.

Orbax raises the same errors for a damaged file as for a lack of memory, so damage is found here by
reading the files without it.
"""

import json
import math
import re
import tempfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import msgspec
import numpy as np
import tensorstore as ts
from jaxtyping import PyTree

from sonant.errors import TrainingError, UsageError
from sonant.files import write_atomically
from sonant.weights.tensors import weight_name

FORMAT_VERSION = 1
_CONTENTS, _INDEX_CHECKSUMS = "_CHECKPOINT_METADATA", "_INDEX_CHECKSUMS"
# Orbax takes a path under /gs, /s3, /az or /hf for a bucket.
_PLAIN_PATH = re.compile(r"(?!/(gs|s3|az|hf)(/|$))(/\.?[A-Za-z0-9_-]+(\.[A-Za-z0-9]+)*)+")
# How TensorStore reports a file that is missing, cut or corrupt, unless the system gave the error.
_BAD_DATA = re.compile(
    "^(NOT_FOUND|DATA_LOSS|OUT_OF_RANGE|FAILED_PRECONDITION|INVALID_ARGUMENT)|: Error decoding "
)
_SYSTEM_ERROR = re.compile(r"OS error|os_error_code|Allocation error")

Arrays = dict[str, Any]


class Leaf(msgspec.Struct, array_like=True):
    shape: tuple[int, ...]
    dtype: str
    checksum: int


class Contents(msgspec.Struct):
    """What Sonant stores beside the arrays."""

    format_version: int
    arrays: dict[str, Leaf]
    metadata: dict[str, Any] = {}
    score: float | None = None


class DamageError(Exception):
    """A file of a checkpoint is missing, cut or corrupt."""


def to_arrays(tree: PyTree) -> Arrays:
    """The leaves as plain arrays: a number becomes one, and a random key its bits."""
    named = {weight_name(path): _plain(leaf) for path, leaf in jax.tree.leaves_with_path(tree)}
    if len(named) != len(jax.tree.leaves(tree)) or not named:
        raise ValueError("a checkpoint's state must have leaves, and no two with the same path")
    return named


def from_arrays(template: PyTree, arrays: Arrays) -> PyTree:
    """The inverse of `to_arrays`."""

    def like(path: tuple[Any, ...], leaf: Any) -> Any:
        array = arrays[weight_name(path)]
        if _is_key(leaf):
            return jax.random.wrap_key_data(array, dtype=leaf.dtype)
        return array if hasattr(leaf, "shape") else array.item()

    return jax.tree.map_with_path(like, template)


def _orbax_keys(leaves: Mapping[str, Any]) -> dict[str, str]:
    """Leaves' names, by keys that are safe in a path. Orbax refuses an array with no elements."""
    return {str(n): name for n, name in enumerate(sorted(leaves)) if math.prod(leaves[name].shape)}


def to_orbax(arrays: Arrays) -> Arrays:
    return {key: arrays[name] for key, name in _orbax_keys(arrays).items()}


def from_orbax(wanted: Arrays, stored: Arrays) -> Arrays:
    empty = {name: np.zeros(a.shape, a.dtype) for name, a in wanted.items() if not a.size}
    return empty | {name: stored[key] for key, name in _orbax_keys(wanted).items()}


def describe(arrays: Arrays) -> dict[str, Leaf]:
    """Each leaf's shape and dtype, and a sum of its bits that no sharding changes."""
    spread = {n: a for n, a in arrays.items() if not getattr(a, "is_fully_addressable", True)}
    sums = jax.device_get(_sums(spread)) if spread else {}
    sums |= {name: _sum(np.asarray(array)) for name, array in arrays.items() if name not in spread}
    return {name: Leaf(a.shape, str(a.dtype), int(sums[name])) for name, a in arrays.items()}


def check_template(wanted: Arrays, saved: Mapping[str, Leaf]) -> None:
    """Refuse a template that does not match the saved state, naming the leaf."""
    for name in sorted(wanted.keys() ^ saved.keys()):
        has, lacks = ("template", "checkpoint") if name in wanted else ("checkpoint", "template")
        raise UsageError(f"the {has} has a leaf {name}, which the {lacks} lacks")
    for name, array in wanted.items():
        mine, theirs = (f"{each.dtype}{list(each.shape)}" for each in (array, saved[name]))
        if mine != theirs:
            raise UsageError(f"{name} is {mine} in the template, and {theirs} in the checkpoint")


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

    `path` is from `plain_path`. No error but `DamageError` says anything about the files.
    """
    contents = read_contents(path)
    if is_verified(path) and _read_json(path / _INDEX_CHECKSUMS) != _index_checksums(path):
        raise DamageError("its list of arrays is missing or corrupt")
    for file in _index_files(path):
        _read_json(file)
    context = ts.Context({"cache_pool": {"total_bytes_limit": 2**24}})
    store = {"driver": "ocdbt", "base": {"driver": "file", "path": f"{path}/"}}
    for key, name in _orbax_keys(contents.arrays).items():
        spec = {"driver": "zarr", "kvstore": store, "path": key, "fill_missing_data_reads": False}
        try:
            array = ts.open(spec, read=True, context=context).result().read().result()
        except ValueError as error:
            if is_bad_data(error):
                raise DamageError(f"the data of {name} is missing, cut or corrupt") from error
            raise
        if describe({name: array})[name] != contents.arrays[name]:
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
        # Orbax writes NaN and Infinity, which msgspec refuses.
        return json.loads(_read_bytes(file))
    except ValueError as error:
        raise DamageError(f"{file.name} is cut or corrupt") from error


def _is_key(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _plain(leaf: Any) -> Any:
    if isinstance(leaf, jax.ShapeDtypeStruct):
        leaf = jax.eval_shape(jax.random.key_data, leaf) if _is_key(leaf) else leaf
        here = jax.sharding.SingleDeviceSharding(jax.local_devices()[0])
        return leaf if leaf.sharding else leaf.update(sharding=here)
    if isinstance(leaf, jax.Array):
        return jax.random.key_data(leaf) if _is_key(leaf) else leaf
    if not isinstance(leaf, np.ndarray | np.generic | int | float):
        raise ValueError(
            f"a checkpoint's state holds arrays and numbers, not {type(leaf).__name__}"
        )
    return np.array(leaf)  # A copy, since the caller may change it while it is being written.


def _sum(array: Any) -> Any:
    return array[..., None].view(f"uint{8 * min(4, array.dtype.itemsize)}").sum(dtype=np.uint32)


_sums = jax.jit(lambda arrays: jax.tree.map(_sum, arrays))
