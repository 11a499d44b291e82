"""The part of a recording that the times of a row select, in a table or a manifest."""

import re
from collections.abc import Mapping

from sonant.corpus.fields import EntryError, parse_seconds, seconds_between
from sonant.corpus.table_header import TIME_FIELDS, VAGUE_NAMES, Column

# Not a language, a user's name, a date or a telephone number with its country.
_MAY_BE_A_TIME = re.compile(r"-?[.,]?\d[\d.,:]*(e[-+]?\d+)?( ?(m?s|secs?))?")
_SLACK_SECONDS = 0.05


def is_time(column: Column, value: str) -> bool:
    """Whether a cell is meant as a time. Under a name such as "from", it may be something else."""
    return column.name not in VAGUE_NAMES or bool(_MAY_BE_A_TIME.fullmatch(value.strip()))


def in_seconds(column: Column, value: str) -> float | None:
    seconds = parse_seconds(column.title, value)
    return seconds / 1000 if seconds and column.in_milliseconds else seconds


def select_part(fields: dict[str, str], columns: Mapping[str, Column]) -> None:
    """Turn the times among `fields` into `offset` and `duration` in seconds, in place."""
    for field in TIME_FIELDS:
        value = fields.pop(field, "")
        if value.strip() and is_time(columns[field], value):
            fields[field] = str(in_seconds(columns[field], value))
    if end := fields.pop("end", ""):
        between = seconds_between(fields.setdefault("offset", "0"), end)
        stated = parse_seconds("duration", fields.get("duration", ""))
        if stated is not None and abs(stated - float(between)) > _SLACK_SECONDS:
            raise EntryError(
                f"the duration is {stated:g}, but the end is {float(between):g} after the "
                "start. Give all three in seconds, or remove one."
            )
        fields["duration"] = between
