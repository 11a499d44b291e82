"""Corpora whose audio is inside Parquet files or WebDataset tar shards: one, or a folder of them.

Listing them reads no audio. `sonant.audio.shards` reads each recording when it is needed.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from sonant.audio.folders import walk_files
from sonant.audio.shards import PARQUET, TAR, reading
from sonant.corpus.fields import Row
from sonant.corpus.shards import parquet, tar
from sonant.errors import CorpusError

DESCRIPTION = "Parquet files or WebDataset tar shards"

_COMPRESSED = re.compile(r".*\.(tar\.(gz|bz2|xz|zst)|tgz)", re.IGNORECASE)
_SPLIT = re.compile(r"(?<![a-z])(train(ing)?|dev|val(id(ation)?)?|test)(?![a-z])", re.IGNORECASE)


def matches(path: Path) -> bool:
    """Whether `path` is a shard, or a folder with one at any depth."""
    return any(_shards(path))


def read(path: Path) -> Iterator[Row]:
    """Yield the rows of each shard, in order of their names, with numbers counted as numbers.

    In a folder, a shard's rows are of the split that its name or subfolder gives, if it gives one.
    """
    shards = sorted(_shards(path), key=_natural_order)
    if len({shard.suffix.lower() for shard in shards}) > 1:
        kinds = {shard.suffix.lower(): shard for shard in shards}.values()
        raise CorpusError(
            f"{path} holds shards of several kinds, such as {' and '.join(map(str, kinds))}. They "
            "may be copies of one corpus, so give a folder with one kind."
        )
    for shard in shards:
        if _COMPRESSED.fullmatch(shard.name):
            raise CorpusError(
                f"{shard} is compressed, so it cannot be read in place. Decompress it to a .tar."
            )
        splits = [each[0] for each in _SPLIT.findall(shard.relative_to(path).as_posix())]
        reader = tar if shard.suffix.lower() == TAR else parquet
        with reading(shard, CorpusError):
            for row in reader.read(shard.parent.resolve() / shard.name):
                if splits and row.get("split") is None:
                    row = row._replace(keys=("split", *row.keys), values=(splits[-1], *row.values))
                yield row._replace(place=f"{shard.name}, {row.place}") if shard != path else row


def _shards(path: Path) -> Iterator[Path]:
    for file in walk_files(path) if path.is_dir() else [path]:
        if file.suffix.lower() in (PARQUET, TAR) or _COMPRESSED.fullmatch(file.name):
            yield file


def _natural_order(shard: Path) -> list[str | int]:
    return [int(x) if n % 2 else x for n, x in enumerate(re.split(r"([0-9]+)", str(shard)))]
