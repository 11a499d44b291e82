"""Taking one split of a manifest or a table that holds several."""

import functools
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from sonant.corpus.fields import Row, as_text
from sonant.errors import CorpusError, note

ALL, NONE = "all", "none"
_CANONICAL = (
    dict.fromkeys(("train", "training"), "train")
    | dict.fromkeys(("dev", "valid", "validation", "val", "development"), "dev")
    | dict.fromkeys(("test", "testing"), "test")
)
_MAX_LISTED = 10
# In the names of files and folders.
TRAINING = re.compile(r"(?<![a-z])(train(ing)?)(set)?(?![a-z])", re.IGNORECASE)
HELD_OUT = re.compile(
    r"(?<![a-z])(test(ing)?|dev(elopment)?|val(id(ation)?)?|eval(uation)?|held.?out)(set)?(?![a-z])",
    re.IGNORECASE,
)


def parse_corpus_name(name: str | os.PathLike[str]) -> tuple[Path, str | None]:
    """The path and the split in `corpus.tsv:test`. A file that has the whole name goes first."""
    path, _, split = os.fspath(name).rpartition(":")
    if split and os.path.lexists(path) and not os.path.lexists(name):
        return Path(path), split
    return Path(name), None


def split_of(row: Row) -> str:
    """The name of a row's split in lower case, with one spelling for train, dev and test."""
    if name := as_text(row.get("split", "datasplit", "datasetsplit")):
        return _canonical(name)
    # These keys have other uses too.
    if not (name := as_text(row.get("subset", "partition", "set"))):
        return NONE
    name = _canonical(name)
    return name if name.replace("_", "-").partition("-")[0] in _CANONICAL else NONE


def splits_named(name: str) -> set[str]:
    """The splits that the name of a file or folder mentions, such as "test" in `testset-0.tar`."""
    found = (match[1] for each in (TRAINING, HELD_OUT) for match in each.finditer(name))
    return set(map(_canonical, found))


def choose_split(
    path: Path, splits: Sequence[str], *, split: str | None, default_split: str | None
) -> str:
    """The split to take, or `ALL`, given that of each row."""
    counts = Counter(splits)
    if split is None and len(counts) == 1:
        return ALL
    wanted = _canonical(split or default_split or "")
    parts = [name for name in counts if _canonical(name.partition(".")[0]) == wanted]
    if len(parts) == 1 and wanted not in (ALL, NONE):  # "test" stands for a lone "test.clean".
        wanted = parts[0]
    if wanted == ALL or (split and wanted in counts):
        return wanted
    if counts.keys() == {NONE}:
        raise CorpusError(
            f'{path} has no "split" field, so it has no split {split!r}. Give the path alone.'
        )
    common = counts.most_common(_MAX_LISTED)
    listed = ", ".join(f"{name[:40]} ({count:,})" for name, count in common)
    listed += " and more" * (len(counts) > _MAX_LISTED)
    if (split or default_split) and wanted in counts:
        note(
            f"Taking the {wanted} rows of {path}, whose splits are {listed}. To take others, put "
            f"their name after a colon, or :{ALL}."
        )
        return wanted
    lacking = f", and none is called {wanted!r}" if split or default_split else ""
    raise CorpusError(
        f"The splits of {path} are {listed}{lacking}. Name one after a colon, as in "
        f"{path}:{common[0][0][:40]}, or take every row with {path}:{ALL}"
    )


# The rows of a split share one string.
@functools.lru_cache(maxsize=1 << 8)
def _canonical(name: str) -> str:
    name = unicodedata.normalize("NFKC", name).strip().removesuffix(".").lower() or NONE
    return _CANONICAL.get(name, name)
