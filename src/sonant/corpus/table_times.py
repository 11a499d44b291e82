"""Times in a table, with a decimal point or a decimal comma."""

import re
from collections.abc import Iterable
from pathlib import Path

from sonant.corpus.fields import EntryError
from sonant.corpus.table_header import TIME_FIELDS, Column
from sonant.corpus.times import is_time

_DECIMAL = re.compile(r"\d*([.,])\d+")
_MAY_BE_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_HUNDREDS = re.compile(r"[1-9]\d\d")


class DecimalMarks:
    """Gives the times of each row a decimal point.

    1,234 is taken for a decimal, unless the rest of the table says that it may be thousands.
    """

    def __init__(self, columns: Iterable[Column]) -> None:
        self._columns = [column for column in columns if column.field in TIME_FIELDS]
        self._decimal_marks: set[str] = set()
        self._doubtful: dict[str, tuple[int, str]] = {}
        self._has_hundreds = False

    def convert(self, cells: list[str], number: int) -> None:
        """Rewrite the cells of the row on line `number`, in place."""
        for column in self._columns:
            if column.place < len(cells) and is_time(column, cells[column.place]):
                cells[column.place] = self._with_a_point(cells[column.place], number)

    def check(self, path: Path) -> None:
        """Call this after the last row."""
        marks = self._decimal_marks or ({"."} if self._has_hundreds else set())
        for mark, (number, value) in self._doubtful.items():
            if marks and mark not in marks:
                raise EntryError(
                    f"{value} may be a decimal or thousands, given the table's other times. "
                    "Write them all with one decimal mark, and with no thousands separator."
                ).at(path, f"line {number}")

    def _with_a_point(self, value: str, number: int) -> str:
        if decimal := _DECIMAL.fullmatch(value):
            if not _MAY_BE_THOUSANDS.fullmatch(value):
                self._decimal_marks.add(decimal[1])
            else:
                self._doubtful.setdefault(decimal[1], (number, value))
            value = value.replace(",", ".")
        elif _HUNDREDS.fullmatch(value):
            self._has_hundreds = True
        return value
