"""The fields that a shard stores beside a recording, as a row of the corpus."""

import functools
import math
from collections.abc import Mapping
from pathlib import Path

from sonant.corpus import columns
from sonant.corpus.columns import Column
from sonant.corpus.fields import EntryError, Row, as_text, make_utterance


def make_row(fields: Mapping[str, object], *, audio: Path, id: str, place: str) -> Row:
    """`id` stands in where the fields give none.

    A shard holds clips that are cut already. So times such as "start" and "end" say where a clip
    came from, and only "offset" selects a part of it.
    """
    keys, values = tuple(fields), tuple(map(_as_written, fields.values()))
    found = {"id": id, "audio": "audio"}
    for name, column in _columns(keys).items():
        if isinstance(value := fields[keys[column.position]], list | dict):
            raise EntryError(
                f'"{column.title}" must be a string or a number, not a {type(value).__name__}.'
            )
        if (text := as_text(values[column.position])) is not None and (text or name == "text"):
            found[name] = text
    utterance = make_utterance(found, audio.parent, locate=lambda *_: audio)
    return Row(utterance, place, keys, values)


@functools.lru_cache(maxsize=1 << 8)
def _columns(keys: tuple[str, ...]) -> dict[str, Column]:
    def is_used(column: Column) -> bool:
        if column.field in columns.TIME_FIELDS:
            return column.name in ("offset", "duration") and not column.in_milliseconds
        return column.field != "audio"

    known = list(filter(is_used, columns.known_columns(keys)))
    # Many corpora on the hub have the text as it was typed, and a normalised copy.
    typed = [each for each in known if not each.name.startswith("normali")]
    return columns.choose_columns(typed if any(x.field == "text" for x in typed) else known)


def _as_written(value: object) -> object:
    """A `Row` has a number as the bytes that spell it, and only what JSON can hold."""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return repr(value).encode() if math.isfinite(value) else None
    return value if isinstance(value, str | bool) else None
