"""An entry of a manifest or a table, with all of the fields that its writer gave it."""

import functools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from sonant.records import Utterance


class Row(NamedTuple):
    """An utterance whose split and channel are still to be read from its fields.

    Attributes:
        place: Such as "line 3".
        values: One for each of the first `keys`. A number is the bytes that spell it, so that it
            is written again as it was typed. A JSON object is a tuple of pairs.
        paths: The index of each value that was read as a path, with the file that it names.
    """

    utterance: Utterance
    place: str
    keys: tuple[str, ...]
    values: Sequence[object]
    paths: tuple[tuple[int, Path], ...] = ()

    def get(self, *names: str) -> object:
        """The value under the first of these plain names that has one, or None."""
        for place in _places(self.keys, names):
            if place < len(self.values) and self.values[place] not in (None, "", b"NaN"):
                return self.values[place]
        return None

    def has_keys(self, *names: str) -> bool:
        return len(_places(self.keys, names)) >= len(names)


def as_text(value: object) -> str | None:
    """A string or a number as it was typed. NaN is how a table's empty cell gets written."""
    if isinstance(value, bytes):
        return None if value == b"NaN" else value.decode()
    return value if isinstance(value, str) else None


def plain_name(title: str) -> str:
    """A key or a column's title without its case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", title[:100].lower())


@functools.lru_cache(maxsize=1 << 8)
def _places(keys: tuple[str, ...], names: tuple[str, ...]) -> list[int]:
    plain = list(map(plain_name, keys))
    return [place for name in names for place, key in enumerate(plain) if key == name]
