"""Undoing what a spreadsheet adds to a list with bars, whose lines it takes for its own rows.

It cuts each line into cells at its own separator, quotes some, and pads all rows to one width.
"""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from sonant.corpus.lines import read_lines

_SEPARATORS = ",;\t"
_WHOLLY_QUOTED = re.compile(r'"((?:[^"]|"")*+)"[,;\t]*')
# So many texts do not have the same number of commas by chance.
_ENOUGH_LINES = 5


class _Padding(NamedTuple):
    """How many separators were added to every line, and whether some lines got more.

    Attributes:
        is_possible: Whether the lines are as a spreadsheet would leave them.
    """

    is_possible: bool
    least: int
    is_uneven: bool


def read_unpadded(path: Path) -> Iterator[tuple[int, str]]:
    """The numbered lines as they were typed. A text that really ends in a comma keeps it."""
    paddings = {separator: _measure(path, separator) for separator in ",;"}
    for number, line in read_lines(path):
        if (whole := _WHOLLY_QUOTED.fullmatch(line)) and "|" in line:
            line = whole[1].replace('""', '"')
        else:
            if (last := line[-1]) in paddings:
                line = _unpadded(line, last, paddings[last])
            line = _unquoted(line)
        if line.strip(_SEPARATORS):
            yield number, line


def _measure(path: Path, separator: str) -> _Padding:
    runs, widths, count = set(), set(), 0
    for _, line in read_lines(path):
        if "|" in line and not line.lower().startswith("sep="):
            runs.add(_run(line, separator))
            widths.add(len(_cells(line, separator) or line.split(separator)))
            count += 1
        if 0 in runs and len(widths) > 1:
            return _Padding(is_possible=False, least=0, is_uneven=False)
    least = min(runs, default=0)
    is_uneven = len(widths) == 1 and (max(runs) > least + 1 or count >= _ENOUGH_LINES)
    return _Padding(True, least=least if count > 1 else 0, is_uneven=is_uneven and len(runs) > 1)


def _unpadded(line: str, separator: str, padding: _Padding) -> str:
    bare, run = line.rstrip(separator), _run(line, separator)
    if bare.endswith("|") or "|" not in bare:
        return bare
    _, *texts = _unquoted(bare).split("|")
    if len(texts) == 2 and (padding.is_possible or run > 1):
        # The text as it was written shows how its normalised form ends.
        return bare + separator * min(run, _run(texts[0].rstrip(), separator))
    is_real = run - padding.least == 1 and not padding.is_uneven
    return bare + separator * is_real


def _unquoted(line: str) -> str:
    """The cells joined again, if the quotes are just those that a CSV writer would add."""
    for separator in _SEPARATORS if '""' in line else ():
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


def _run(text: str, separator: str) -> int:
    return len(text) - len(text.rstrip(separator))
