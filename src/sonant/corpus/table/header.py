"""Finding a table's header and its separator."""

import csv
import re
from collections.abc import Iterable
from typing import NamedTuple

from sonant.corpus.columns import VAGUE_NAMES, Column, known_columns
from sonant.corpus.paths import has_audio_suffix

# The header comes after at most this many lines that are not blank.
MAX_TITLE_LINES = 20

_SEPARATORS = "\t,;|"
_DECLARED = re.compile(r'"?sep=(.)', re.IGNORECASE)


class Header(NamedTuple):
    """A header: its line's number, its cells as written, and those that name a field."""

    number: int
    separator: str
    cells: list[str]
    known: list[Column]
    is_spaced: bool  # A space follows most separators.

    def is_padded(self) -> bool:
        """Whether it has bars, and a spreadsheet has added its own separator at the end."""
        return self.separator == "|" and self.cells[-1].rstrip().endswith((",", ";"))


def find_header(lines: Iterable[tuple[int, str]]) -> Header | None:
    """The first line with a column of recordings and another known one.

    A line with only a column of recordings is less sure, since a title or a cell may also say
    "file". Of those, the header is the last above a recording's name, or else the last that has no
    row of cells above it.
    """
    separators = _SEPARATORS
    latest = above_a_recording = above_all_rows = None
    separators_met = set()
    for index, (number, line) in zip(range(MAX_TITLE_LINES + 1), lines, strict=False):
        if index == 0 and (declared := _DECLARED.match(line)):
            separators = declared[1].replace('"', _SEPARATORS)
            continue
        splits = (_split(number, line, separator) for separator in separators)
        header = max(splits, key=lambda each: (len(each.known), len(each.cells)))
        if any(has_audio_suffix(cell.strip()) for cell in header.cells):
            above_a_recording = above_a_recording or latest
        elif any(column.field == "audio" for column in header.known):
            if sum(column.name not in VAGUE_NAMES for column in header.known) > 1:
                return header
            latest = header
            if header.separator not in separators_met:
                above_all_rows = header
        if sum(bool(cell.strip()) for cell in header.cells) > 1:
            separators_met.add(header.separator)
    return above_a_recording or above_all_rows


def _split(number: int, line: str, separator: str) -> Header:
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=separator != " "))
    except csv.Error:
        cells = []
    is_spaced = 2 * line.count(f"{separator} ") > line.count(separator)
    return Header(number, separator, cells, known_columns(cells), is_spaced)
