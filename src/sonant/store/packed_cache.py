"""A cache on disk of large models whose weights are quantised and packed for the kernels.

Quantising reads every weight, and takes seconds. An entry is mapped into memory with no copy. Its
name is a hash of all that decides its content: the model's files, the precision, the instruction
set, the kernels and the source that lays out a network.
"""

import contextlib
import itertools
import mmap
import os
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import jax
import msgspec
import xxhash

import sonant
from sonant import compiled, files
from sonant.errors import warn
from sonant.kernels import describe_matmul
from sonant.models.stored import Pretrained
from sonant.store import pytrees
from sonant.weights.cache import cache_folder, files_digest, newest_first, write_entry
from sonant.weights.tensors import weight_files

# A smaller model is quantised about as fast as an entry is checked.
MIN_MODEL_BYTES = 500_000_000
_MAX_STAMPS = 100
_SOURCE_PACKAGES = ("core", "kernels", "models", "nn", "store", "text", "weights")
_STAMP = re.compile(r"stamp-[0-9a-f]{32}")


def load_cached(
    folder: Path, precision: str, load: Callable[[], Pretrained], bases: Sequence[Path] = ()
) -> Pretrained:
    """What `load` gives, which must be the model in `folder`, packed in this precision.

    An adapter also depends on the folders of its `bases`.
    """
    patterns = itertools.product((folder, *bases), ("*.json", "*.safetensors"))
    paths = [path for each, pattern in patterns for path in sorted(each.glob(pattern))]
    paths += [x for each in (folder, *bases) for x in weight_files(each) if x not in paths]
    stamps = [files.stamp(path) for path in paths]
    size = sum(stamp[1] for stamp in stamps if stamp)
    cache = cache_folder()
    if cache is None or size < MIN_MODEL_BYTES or not all(map(_is_readable, paths)):
        return load()
    content = content_digest(paths)
    key = [content, precision, describe_matmul(), _code_digest(), jax.__version__]
    entry = cache / f"packed-{_digest(key)}"
    if model := _read(entry):
        return model
    model = load()
    if stamps == [files.stamp(path) for path in paths]:  # A run may have saved meanwhile.
        _write(entry, model)
    return model


def _is_readable(path: Path) -> bool:
    return path.is_file() and os.access(path, os.R_OK)


def content_digest(paths: list[Path], *, remembers: bool = True) -> str:
    """The hash of a model's files. It is remembered, so files that are untouched are not read."""
    names, stamps = [path.name for path in paths], [files.stamp(path) for path in paths]
    cache, size = cache_folder(), sum(stamp[1] for stamp in stamps if stamp)
    if cache is None or size < MIN_MODEL_BYTES or not remembers:
        return _digest([names, files_digest(paths)])
    remembered = cache / f"stamp-{_digest([os.fsencode(paths[0].resolve()), names, stamps])}"
    with contextlib.suppress(OSError):
        return remembered.read_text("ascii", "replace")  # A damaged one names no entry.
    digest = _digest([names, files_digest(paths)])
    with contextlib.suppress(OSError):  # `_write` warns of a cache that cannot be written.
        cache.mkdir(parents=True, exist_ok=True)
        files.write_atomically(remembered, digest.encode())
        for old in newest_first(cache, _STAMP)[_MAX_STAMPS:]:
            old.unlink()
    return digest


def _code_digest() -> str:
    root = Path(sonant.__file__).parent
    sources = sorted(path for name in _SOURCE_PACKAGES for path in (root / name).rglob("*.py"))
    kernels = compiled.find_library("sonant.kernels", "libsonant_kernels.so")
    return files_digest([*sources, *root.glob("catalog.py"), *filter(None, [kernels])])


def _digest(value: object) -> str:
    return xxhash.xxh3_128_hexdigest(msgspec.json.encode(value))


def _checksum(name: str, structure: bytes, arrays: Iterable[Any]) -> bytes:
    digest = xxhash.xxh3_128(name.encode() + structure)
    for buffer in arrays:
        digest.update(buffer)
    return digest.digest()


def _read(entry: Path) -> Pretrained | None:
    """None if it is missing or damaged."""
    try:
        structure, checksum = ((entry / name).read_bytes() for name in ("tree.json", "checksum"))
        with (entry / "arrays").open("rb") as file:
            arrays = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except (OSError, ValueError):  # An empty file cannot be mapped.
        return None
    if sys.platform == "linux":  # The kernels read weights faster from huge pages.
        with contextlib.suppress(OSError):  # This system has none.
            arrays.madvise(mmap.MADV_HUGEPAGE)
    if _checksum(entry.name, structure, [arrays]) != checksum:
        return None
    if sys.platform == "linux":  # Some arrays are never read, and need not count as resident.
        arrays.madvise(mmap.MADV_DONTNEED)
    with contextlib.suppress(OSError):  # A read-only cache still serves.
        os.utime(entry)
    return pytrees.decode(structure, arrays)


def _write(entry: Path, model: Pretrained) -> None:
    try:
        structure, arrays = pytrees.encode(model)
    except TypeError as error:
        warn(f"This model's packed weights cannot be kept, so each start is as slow: {error}.")
        return
    checksum = _checksum(entry.name, structure, arrays)
    write_entry(entry, {"arrays": arrays, "tree.json": [structure], "checksum": [checksum]})
