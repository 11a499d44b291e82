"""Splitting a table's lines into cells, whichever program wrote them.

Spreadsheets escape quotes, and Common Voice does not: there a sentence may open a quote and never
close it, and a plain CSV parser then swallows the rows that follow.

A spreadsheet that saves a list with bars, such as LJSpeech's, cuts each line into cells at its own
separator, quotes some, and pads all rows to one width. `read_unpadded` undoes that.
"""

import csv
import io
import re
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from sonant.corpus.lines import read_lines
from sonant.corpus.paths import has_audio_suffix
from sonant.corpus.table.header import Header
from sonant.errors import CorpusError

# What Python's csv module takes in one cell.
MAX_ROW_CHARACTERS = 131_072
_SPREADSHEET_SEPARATORS = ",;\t"
_WHOLLY_QUOTED = re.compile(r'"((?:[^"]|"")*+)"[,;\t]*')
# So many texts do not have the same number of commas by chance.
_ENOUGH_LINES = 5


class RowSplitter:
    """The rows under a header, each as its first line's number, that line, and stripped cells."""

    def __init__(
        self, path: Path, lines: Iterator[tuple[int, str]], header: Header, audio_position: int
    ) -> None:
        self._path, self._lines, self._audio_position = path, lines, audio_position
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
        return any(has_audio_suffix(cell.strip(' "')) for cell in cells[self._audio_position :])

    def _check_length(self, number: int, length: int) -> None:
        if length > MAX_ROW_CHARACTERS:
            raise CorpusError(
                f"{self._path}, line {number}: a row of more than {MAX_ROW_CHARACTERS:,} "
                "characters. Close its quotes, or use a JSON Lines manifest for so long a text."
            )


def _unquoted(cell: str) -> str:
    is_quoted = len(cell) > 1 and cell[0] == cell[-1] == '"' and '"' not in cell[1:-1]
    return cell[1:-1] if is_quoted else cell


class _Padding(NamedTuple):
    """Whether the lines may be padded, by how many separators at least, and whether unevenly."""

    is_possible: bool
    least: int
    is_uneven: bool


def read_unpadded(path: Path) -> Iterator[tuple[int, str]]:
    """The numbered lines without padding. A text that really ends in a comma keeps it."""
    paddings = {separator: _measure_padding(path, separator) for separator in ",;"}
    for number, line in read_lines(path):
        if (whole := _WHOLLY_QUOTED.fullmatch(line)) and "|" in line:
            line = whole[1].replace('""', '"')
        else:
            if (last := line[-1]) in paddings:
                line = _unpadded(line, last, paddings[last])
            line = _without_csv_quotes(line)
        if line.strip(_SPREADSHEET_SEPARATORS):
            yield number, line


def _measure_padding(path: Path, separator: str) -> _Padding:
    runs, widths, count = set(), set(), 0
    for _, line in read_lines(path):
        if "|" in line and not line.lower().startswith("sep="):
            runs.add(_count_trailing(line, separator))
            widths.add(len(_cells(line, separator) or line.split(separator)))
            count += 1
        if 0 in runs and len(widths) > 1:
            return _Padding(is_possible=False, least=0, is_uneven=False)
    least = min(runs, default=0)
    is_uneven = len(widths) == 1 and (max(runs) > least + 1 or count >= _ENOUGH_LINES)
    return _Padding(True, least=least if count > 1 else 0, is_uneven=is_uneven and len(runs) > 1)


def _unpadded(line: str, separator: str, padding: _Padding) -> str:
    bare, run = line.rstrip(separator), _count_trailing(line, separator)
    if bare.endswith("|") or "|" not in bare:
        return bare
    _, *texts = _without_csv_quotes(bare).split("|")
    if len(texts) == 2 and (padding.is_possible or run > 1):
        # The text as it was written shows how its normalised form ends.
        return bare + separator * min(run, _count_trailing(texts[0].rstrip(), separator))
    is_real = run - padding.least == 1 and not padding.is_uneven
    return bare + separator * is_real


def _without_csv_quotes(line: str) -> str:
    """The cells joined again, if the quotes are just those that a CSV writer would add."""
    for separator in _SPREADSHEET_SEPARATORS if '""' in line else ():
        if cells := _cells(line, separator):
            csv.writer(out := io.StringIO(), delimiter=separator).writerow(cells)
            if out.getvalue() == f"{line}\r\n":
                return separator.join(cells)
    return line


def _cells(line: str, separator: str) -> list[str] | None:
    try:
        return next(csv.reader([line], delimiter=separator, strict=True))
    except csv.Error:
        return None


def _count_trailing(text: str, separator: str) -> int:
    return len(text) - len(text.rstrip(separator))
