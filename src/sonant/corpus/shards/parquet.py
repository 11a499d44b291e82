"""The rows of a Parquet file with embedded audio, as Hugging Face `datasets` writes it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sonant.audio.shards import CACHED_BYTES, audio_column, embedded_path, read_audio_column
from sonant.corpus.fields import EntryError, Row
from sonant.corpus.shards.columns import make_row
from sonant.errors import CorpusError, name_some, warn

MAX_FIELD_BYTES = 1_000_000_000  # Of all that a row group has beside its audio, uncompressed.


def read(shard: Path) -> Iterator[Row]:
    import pyarrow.parquet as pq  # It takes a moment, and most corpora do without it.

    with shard.open("rb") as file:
        parquet = pq.ParquetFile(file)
        metadata, number = parquet.metadata, 0
        if (audio := audio_column(metadata)) is None:
            raise CorpusError(
                f'{shard} has no one column of audio bytes. Call it "audio", with the bytes of a '
                f"file in each row. Its columns are {name_some(parquet.schema_arrow.names, 20)}."
            )
        leaves = {n: metadata.schema.column(n) for n in range(metadata.num_columns)}
        name_key = f"{leaves[audio].path.rpartition('.')[0]}.path"
        plain = {n: x.path for n, x in leaves.items() if _is_plain(x, name_key)}
        _warn_if_slow(shard, metadata, audio)
        for group in range(metadata.num_row_groups):
            chunks = metadata.row_group(group)
            if sum(chunks.column(n).total_uncompressed_size for n in plain) > MAX_FIELD_BYTES:
                raise CorpusError(
                    f"{shard} has a row group with over {MAX_FIELD_BYTES:,} bytes beside its audio."
                )
            table = parquet.read_row_group(group, list(plain.values()), use_threads=False)
            rows = table.flatten().to_pylist() if plain else [{}] * chunks.num_rows
            for fields, is_null in zip(rows, _nulls(shard, metadata, group), strict=True):
                number, name = number + 1, str(fields.get(name_key) or "")
                place, path = f"row {number}", embedded_path(shard, number, name)
                try:
                    if is_null:
                        raise EntryError("it has no audio. Embed its file's bytes, or remove it.")
                    yield make_row(
                        fields, audio=path, id=name or f"{shard.name}/{number}", place=place
                    )
                except EntryError as error:
                    raise error.at(shard, place) from None


def _is_plain(leaf: Any, name_key: str) -> bool:
    """Whether a column has a string, a number or a boolean in each row."""
    kind = leaf.logical_type.type
    is_number = leaf.physical_type in ("BOOLEAN", "INT32", "INT64", "FLOAT", "DOUBLE")
    is_scalar = kind == "STRING" or (is_number and kind in ("NONE", "INT"))
    is_top = leaf.path in (leaf.name, name_key) and not leaf.max_repetition_level
    return is_scalar and is_top


def _nulls(shard: Path, metadata: Any, group: int) -> list[bool]:
    """Which rows lack audio. The footer mostly tells that none does, and then none is read."""
    chunks = metadata.row_group(group)
    statistics = chunks.column(audio_column(metadata)).statistics
    if statistics is None or not statistics.has_null_count or not statistics.null_count:
        return [False] * chunks.num_rows  # Reading a row names it, if it has none after all.
    return read_audio_column(shard, metadata, group).is_null().to_pylist()


def _warn_if_slow(shard: Path, metadata: Any, audio: int) -> None:
    chunks = (metadata.row_group(n).column(audio) for n in range(metadata.num_row_groups))
    sizes = (x.total_uncompressed_size for x in chunks if x.compression != "UNCOMPRESSED")
    if max(sizes, default=0) > CACHED_BYTES and metadata.num_row_groups > 1:
        warn(
            f"{shard} compresses its audio in large row groups, and training reads a whole one for "
            'each utterance. Write it with compression="none", or with about 100 rows in a group.'
        )
