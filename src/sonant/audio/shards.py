"""Recordings that lie inside a Parquet file or a tar shard, and are read in place.

Such a recording has the path SHARD/PLACE/NAME. PLACE is its row, from 1, or the byte at which its
tar header starts. So it can be listed in a manifest, and be read with no index of its shard.
"""

import functools
import io
import tarfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from sonant.errors import AudioError, SonantError
from sonant.files import Stamp, stamp

PARQUET, TAR = ".parquet", ".tar"
MAX_GROUP_BYTES = 4_000_000_000
CACHED_BYTES = 64_000_000
_CACHED_FOOTERS = 256

_Group = tuple[Path, Stamp | None, int]


class EmbeddedFile(io.BytesIO):
    """A recording's bytes. FFmpeg takes the suffix of its `name` as a hint."""

    def __init__(self, content: bytes, name: str) -> None:
        super().__init__(content)
        self.name = name


def embedded_path(shard: Path, place: int, name: str) -> Path:
    """`name` is only for people and for its suffix, so its folders are left out."""
    base = name.replace("\\", "/").rpartition("/")[2]
    return shard / str(place) / (base if base.strip(".") and base.isprintable() else "audio")


def shard_of(path: Path) -> Path | None:
    """The shard that a path leads into, if it does."""
    shard = path.parent.parent
    is_inside = shard.suffix.lower() in (PARQUET, TAR) and path.parent.name.isdecimal()
    return shard if is_inside and shard.is_file() else None


def open_embedded(path: Path) -> EmbeddedFile:
    shard, place = path.parent.parent, int(path.parent.name)
    with reading(shard, AudioError):
        content = _member(shard, place, path) if shard.suffix.lower() == TAR else _row(shard, place)
    if content is None:
        raise AudioError(f"{shard} has no recording {place}/{path.name}. It may have changed.")
    if not content:
        raise AudioError(f"{path} is empty (0 bytes). Write its shard again.")
    return EmbeddedFile(content, str(path))


@contextmanager
def reading(shard: Path, kind: type[SonantError]) -> Iterator[None]:
    """Raise an error of this kind, which names the shard, for any fault in its format."""
    try:
        yield
    except (SonantError, PermissionError):
        raise
    except (tarfile.TarError, OSError, ValueError, NotImplementedError) as error:  # And Arrow's.
        cause = " ".join(str(error).split())[:200].rstrip(".")
        raise kind(
            f"{shard} is cut short or damaged ({cause}). Copy or download it again."
        ) from error


def audio_column(metadata: Any) -> int | None:
    """Among the leaves of a Parquet schema, the one with the recordings' bytes."""
    leaves = (metadata.schema.column(n) for n in range(metadata.num_columns))
    binary = {
        leaf.path.lower(): n
        for n, leaf in enumerate(leaves)
        if leaf.physical_type == "BYTE_ARRAY" and leaf.logical_type.type == "NONE"
        if not leaf.max_repetition_level
    }
    named = next((binary[x] for x in ("audio.bytes", "audio") if x in binary), None)
    return next(iter(binary.values())) if named is None and len(binary) == 1 else named


def read_audio_column(shard: Path, metadata: Any, group: int) -> Any:
    """That column of one row group, which is the least that a Parquet reader decodes."""
    import pyarrow.parquet as pq  # It takes a moment, and most corpora do without it.

    chunk = metadata.row_group(group).column(audio_column(metadata))
    if chunk.total_uncompressed_size > MAX_GROUP_BYTES:
        raise AudioError(
            f"{shard} has a row group of over {MAX_GROUP_BYTES:,} bytes. Write it again with "
            "about 100 rows in each."
        )
    with shard.open("rb") as file:
        parquet = pq.ParquetFile(file, metadata=metadata)
        table = parquet.read_row_group(group, [chunk.path_in_schema], use_threads=False)
    while table.num_columns and table.schema[0].type.num_fields:
        table = table.flatten()
    return table.column(0)


def _member(shard: Path, place: int, path: Path) -> bytes | None:
    with shard.open("rb") as file:
        file.seek(place)
        with tarfile.TarFile(fileobj=file) as archive:
            member = archive.next()
            if not member or not member.isfile() or member.issparse():
                return None
            if embedded_path(shard, place, member.name) != path:
                return None
            if member.offset_data + member.size > shard.stat().st_size:
                raise tarfile.ReadError("unexpected end of data")
            file.seek(member.offset_data)
            return file.read(member.size)


def _row(shard: Path, number: int) -> bytes | None:
    version = stamp(shard)
    metadata, starts = _footer(shard, version)
    if not 0 < number <= starts[-1] or audio_column(metadata) is None:
        return None
    group = int(np.searchsorted(starts, number)) - 1
    return _GROUPS.read((shard, version, group), metadata, number - 1 - int(starts[group]))


@functools.lru_cache(_CACHED_FOOTERS)
def _footer(shard: Path, _version: Stamp | None) -> tuple[Any, np.ndarray]:
    """A file's metadata, and the rows before each of its groups."""
    import pyarrow.parquet as pq

    with shard.open("rb") as file:
        metadata = pq.read_metadata(file)
    sizes = (metadata.row_group(n).num_rows for n in range(metadata.num_row_groups))
    return metadata, np.cumsum([0, *sizes])


class _RowGroups:
    """Training takes rows in any order, and must not read a whole group for each.

    An uncompressed group is read once, to find where each recording lies in the file. Of compressed
    ones, the latest are kept.
    """

    def __init__(self) -> None:
        self._places: dict[_Group, np.ndarray] = {}
        self._latest: dict[_Group, Any] = {}
        self._lock = threading.Lock()

    def read(self, key: _Group, metadata: Any, row: int) -> bytes | None:
        shard, _, group = key
        with self._lock:
            if (places := self._places.get(key)) is None:
                column = self._latest.pop(key, None) or read_audio_column(shard, metadata, group)
                chunk = metadata.row_group(group).column(audio_column(metadata))
                if (places := _find_places(shard, chunk, column)) is None:
                    self._keep(key, column)
                    return column[row].as_py()
                self._places[key] = places
        start, size = places[row].tolist()
        with shard.open("rb") as file:
            file.seek(start)
            return file.read(size)

    def _keep(self, key: _Group, column: Any) -> None:
        room = CACHED_BYTES - column.nbytes
        while self._latest and sum(each.nbytes for each in self._latest.values()) > room:
            del self._latest[next(iter(self._latest))]
        self._latest[key] = column


def _find_places(shard: Path, chunk: Any, column: Any) -> np.ndarray | None:
    """The start and the size of each value, if the file has them all as they are."""
    if chunk.compression != "UNCOMPRESSED" or any("DELTA" in each for each in chunk.encodings):
        return None
    first = chunk.dictionary_page_offset or chunk.data_page_offset
    with shard.open("rb") as file:
        file.seek(first)
        raw = file.read(chunk.total_compressed_size)
    places, end = [], 0
    for value in (each.as_py() or b"" for each in column):
        # A dictionary has a repeated value only once, so that lies further back.
        start = found if (found := raw.find(value, end)) >= 0 else raw.find(value)
        if start < 0:
            return None
        places.append((first + start, len(value)))
        end = max(end, start + len(value))
    return np.array(places, np.int64)


_GROUPS = _RowGroups()
