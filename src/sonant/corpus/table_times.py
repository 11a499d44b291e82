"""Times in a table, with a decimal point or a decimal comma."""

import re
from collections.abc import Mapping
from pathlib import Path

from sonant.corpus.fields import EntryError, parse_seconds, seconds_between
from sonant.corpus.table_header import TIME_FIELDS, VAGUE_NAMES, Column

_DECIMAL = re.compile(r"\d*([.,])\d+")
_MAY_BE_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_HUNDREDS = re.compile(r"[1-9]\d\d")
_SLACK_SECONDS = 0.05


class Times:
    """Turns the times of each row into `offset` and `duration`.

    1,234 is taken for a decimal, unless the rest of the table says that it may be thousands.
    """

    def __init__(self, columns: Mapping[str, Column]) -> None:
        self._columns = [columns[field] for field in TIME_FIELDS if field in columns]
        self._decimal_marks: set[str] = set()
        self._doubtful: dict[str, tuple[int, str]] = {}
        self._has_hundreds = False

    def convert(self, fields: dict[str, str], number: int) -> None:
        """Rewrite the fields of the row on line `number`, in place."""
        for column in self._columns:
            value = fields.get(column.field, "")
            if column.name in VAGUE_NAMES and not any(map(str.isdigit, value)):
                fields.pop(column.field, None)
            elif value:
                fields[column.field] = self._seconds(column, value, number)
        if end := fields.pop("end", ""):
            fields["offset"] = fields.get("offset") or "0"
            between = seconds_between(fields["offset"], end)
            stated = parse_seconds("duration", fields.get("duration", ""))
            if stated is not None and abs(stated - float(between)) > _SLACK_SECONDS:
                raise EntryError(
                    f"the duration is {stated:g}, but the end is {float(between):g} after the "
                    "start. Give all three in seconds, or remove a column."
                )
            fields["duration"] = between

    def check(self, path: Path) -> None:
        """Call this after the last row."""
        marks = self._decimal_marks or ({"."} if self._has_hundreds else set())
        for mark, (number, value) in self._doubtful.items():
            if marks and mark not in marks:
                raise EntryError(
                    f"{value} may be a decimal or thousands, given the table's other times. "
                    "Write them all with one decimal mark, and with no thousands separator."
                ).at(path, f"line {number}")

    def _seconds(self, column: Column, value: str, number: int) -> str:
        if decimal := _DECIMAL.fullmatch(value):
            if not _MAY_BE_THOUSANDS.fullmatch(value):
                self._decimal_marks.add(decimal[1])
            else:
                self._doubtful.setdefault(decimal[1], (number, value))
            value = value.replace(",", ".")
        elif _HUNDREDS.fullmatch(value):
            self._has_hundreds = True
        if column.in_milliseconds:
            return str((parse_seconds(column.field, value) or 0) / 1000)
        return value
