"""Finding a table's header, its separator, and what its columns hold."""

import csv
import re
from collections.abc import Iterable
from typing import NamedTuple

from sonant.corpus.fields import EntryError

# The header comes after at most this many lines that are not blank.
MAX_TITLE_LINES = 20

_SEPARATORS = "\t,;|"
_DECLARED = re.compile(r'"?sep=(.)', re.IGNORECASE)
_SYNONYMS = {
    "audio": "audiofilepath audiopath audiofile audiofilename file filename filepath path wav "
    "wavfile wavfilename wavpath",
    "text": "sentence transcription transcript normalizedtext normalisedtext wrd",
    "id": "utteranceid uttid",
    "speaker": "speakerid speakername clientid spk spkid",
    "offset": "start starttime begin",
    "end": "endtime stop",
    "duration": "",
}
_FIELDS = {name: field for field, names in _SYNONYMS.items() for name in (field, *names.split())}
TIME_FIELDS = ("offset", "end", "duration")
_UNIT = re.compile(r"(.+?)(?:(ms|milliseconds)|s|secs?|seconds)")


class Column(NamedTuple):
    place: int
    field: str
    name: str
    in_milliseconds: bool


class Header(NamedTuple):
    """A header: its line's number, its cells as typed, and those that name a field."""

    number: int
    separator: str
    cells: list[str]
    known: list[Column]

    def columns(self) -> dict[str, Column]:
        """The column of each field. A field's own name goes before its synonyms."""
        chosen = {}
        for field in _SYNONYMS:
            rivals = [column for column in self.known if column.field == field]
            rivals = [column for column in rivals if column.name == field] or rivals
            if len(rivals) > 1:
                first, second = (self.cells[column.place].strip()[:40] for column in rivals[:2])
                raise EntryError(
                    f'the columns {first!r} and {second!r} could both be "{field}". '
                    f'Call one of them "{field}", and the other something else.'
                )
            if rivals:
                chosen[field] = rivals[0]
        return chosen


def find_header(lines: Iterable[tuple[int, str]]) -> Header | None:
    """The first line with a column of recordings and another known one, or else with the first."""
    separators, lone = _SEPARATORS, None
    for index, (number, line) in zip(range(MAX_TITLE_LINES + 1), lines, strict=False):
        if index == 0 and (declared := _DECLARED.match(line)):
            separators = declared[1].replace('"', _SEPARATORS)
            continue
        splits = (_split(number, line, separator) for separator in separators)
        header = max(splits, key=lambda each: (len(each.known), len(each.cells)))
        if any(column.field == "audio" for column in header.known):
            if len(header.known) > 1:
                return header
            lone = header
    return lone


def _split(number: int, line: str, separator: str) -> Header:
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=separator != " "))
    except csv.Error:
        cells = []
    known = []
    for place, cell in enumerate(cells):
        name, in_milliseconds = re.sub(r"[\W_]", "", cell[:100].lower()), False
        if (unit := _UNIT.fullmatch(name)) and _FIELDS.get(unit[1]) in TIME_FIELDS:
            name, in_milliseconds = unit[1], bool(unit[2])
        if name in _FIELDS:
            known.append(Column(place, _FIELDS[name], name, in_milliseconds))
    return Header(number, separator, cells, known)
