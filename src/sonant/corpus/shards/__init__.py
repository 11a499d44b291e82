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
from sonant.corpus.splits import split_of, splits_named
from sonant.errors import CorpusError

DESCRIPTION = "Parquet files or WebDataset tar shards"

_COMPRESSED = re.compile(r".*\.(tar\.(gz|bz2|xz|zst)|tgz)", re.IGNORECASE)
# Hugging Face writes SPLIT-00000-of-00002.parquet, or SPLIT/0000.parquet.
_HUB_NAME = re.compile(r"(?:.*/)?([\w.]+)(?:-\d{5}(?:-of-[^/]*)?|/\d+)\.parquet")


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
    for shard, split in zip(shards, _splits(path, shards), strict=True):
        if _COMPRESSED.fullmatch(shard.name):
            raise CorpusError(
                f"{shard} is compressed, so it cannot be read in place. Decompress it to a .tar."
            )
        reader = tar if shard.suffix.lower() == TAR else parquet
        with reading(shard, CorpusError):
            for row in reader.read(shard.parent.resolve() / shard.name):
                # The rows of a test set that was cut from a training set may still say "train".
                if split and (row.get("split") is None or split_of(row) == "train"):
                    row = row._replace(keys=("split", *row.keys), values=(split, *row.values))
                yield row._replace(place=f"{shard.name}, {row.place}") if shard != path else row


def _splits(folder: Path, shards: list[Path]) -> list[str | None]:
    """Each shard's split. A name such as `other` is one only beside a usual one such as `train`."""
    usual = [_usual_split(folder, shard) for shard in shards]
    if not any(usual):
        return usual
    splits: list[str | None] = []
    for shard, split in zip(shards, usual, strict=True):
        match = _HUB_NAME.fullmatch(shard.relative_to(folder).as_posix())
        name = match[1] if match else ""
        first, dot, _ = name.partition(".")
        is_part = dot and splits_named(first) == {split}  # Such as test.clean.
        splits.append(name if is_part else split or name or None)
    return splits


def _usual_split(folder: Path, shard: Path) -> str | None:
    """A subfolder of held-out shards goes before their names. Nothing in doubt is trained on."""
    inside = shard.relative_to(folder)
    names = splits_named(inside.parent.as_posix())
    if names <= {"train"}:
        names |= splits_named(inside.name)
    if len(names) > 1:
        raise CorpusError(
            f"The path of {shard} names the splits {' and '.join(sorted(names))}. Rename it so "
            "that it names one, or give that shard or its own folder."
        )
    return min(names, default=None)


def _shards(path: Path) -> Iterator[Path]:
    for file in walk_files(path) if path.is_dir() else [path]:
        if file.suffix.lower() in (PARQUET, TAR) or _COMPRESSED.fullmatch(file.name):
            yield file


def _natural_order(shard: Path) -> list[str | int]:
    return [int(x) if n % 2 else x for n, x in enumerate(re.split(r"([0-9]+)", str(shard)))]
