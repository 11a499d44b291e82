"""Splitting a table's lines into cells, whether or not its writer escaped quotes.

Spreadsheets escape them, and Common Voice does not: there a sentence may open a quote and never
close it, and a plain CSV parser then swallows the rows that follow.
"""

import csv
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from sonant.corpus.clips import has_audio_suffix
from sonant.corpus.table_header import Header
from sonant.errors import CorpusError

# What Python's csv module takes in one cell.
MAX_ROW_CHARACTERS = 131_072


class Rows:
    """The rows under a header, each as its first line's number, that line, and stripped cells."""

    def __init__(
        self, path: Path, lines: Iterator[tuple[int, str]], header: Header, audio_place: int
    ) -> None:
        self._path, self._lines, self._audio_place = path, lines, audio_place
        self._separator, self._width = header.separator, len(header.cells)
        self._ahead: deque[tuple[int, str]] = deque()

    def __iter__(self) -> Iterator[tuple[int, str, list[str]]]:
        while first := self._next_line():
            number, line = first
            self._check_length(number, len(line))
            cells = self._split_quoted(number, line) if '"' in line else line.split(self._separator)
            if any(cells := [cell.strip() for cell in cells]):
                yield number, line, cells

    def _next_line(self) -> tuple[int, str] | None:
        return self._ahead.popleft() if self._ahead else next(self._lines, None)

    def _split_quoted(self, number: int, line: str) -> list[str]:
        taken: list[tuple[int, str]] = []
        is_whole = self._is_row(line)

        def source() -> Iterator[str]:
            yield f"{line.rstrip(' ')}\n"
            length = len(line)
            while following := self._next_line():
                taken.append(following)
                if is_whole and self._is_row(following[1]):
                    return
                self._check_length(number, length := length + len(following[1]) + 1)
                yield f"{following[1].rstrip(' ')}\n"

        spaced = self._separator != " "
        reader = csv.reader(
            source(), delimiter=self._separator, skipinitialspace=spaced, strict=True
        )
        try:
            return [cell.replace("\n", " ") for cell in next(reader)]
        except csv.Error:
            if taken and not is_whole:
                raise CorpusError(
                    f"{self._path}, line {number}: a quote opens a cell and does not close it. "
                    'Close it, and double each quote inside a cell: "a ""b"" c"'
                ) from None
        self._ahead.extendleft(reversed(taken))
        return [_unquoted(cell.strip()) for cell in line.split(self._separator)]

    def _is_row(self, line: str) -> bool:
        """Whether a line stands alone, if its quotes are mere characters."""
        cells = line.split(self._separator)
        if self._separator in "\t|" and len(cells) == self._width:
            return True
        return any(has_audio_suffix(cell.strip(' "')) for cell in cells[self._audio_place :])

    def _check_length(self, number: int, length: int) -> None:
        if length > MAX_ROW_CHARACTERS:
            raise CorpusError(
                f"{self._path}, line {number}: a row of more than {MAX_ROW_CHARACTERS:,} "
                "characters. Close its quotes, or use a JSON Lines manifest for so long a text."
            )


def _unquoted(cell: str) -> str:
    is_quoted = len(cell) > 1 and cell[0] == cell[-1] == '"' and '"' not in cell[1:-1]
    return cell[1:-1] if is_quoted else cell
