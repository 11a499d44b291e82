"""Finding a table's header, its separator, and what its columns hold."""

import csv
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sonant.corpus.clips import has_audio_suffix
from sonant.corpus.fields import EntryError
from sonant.corpus.rows import plain_name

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
    "offset": "start starttime begin begintime onset onsettime tmin xmin from",
    "end": "endtime stop stoptime tmax xmax to",
    "duration": "dur length",
}
# These may mean something else, such as two languages or a number of words.
VAGUE_NAMES = ("from", "to", "length")
_FIELDS = {name: field for field, names in _SYNONYMS.items() for name in (field, *names.split())}
TIME_FIELDS = ("offset", "end", "duration")
_UNIT = re.compile(r"(.+?)(?:(ms|msecs?|millis|milliseconds)|s|secs?|seconds)")


class Column(NamedTuple):
    place: int
    field: str
    name: str
    in_milliseconds: bool
    title: str


class Header(NamedTuple):
    """A header: its line's number, its cells as typed, and those that name a field.

    Attributes:
        is_spaced: Whether a space follows each separator.
    """

    number: int
    separator: str
    cells: list[str]
    known: list[Column]
    is_spaced: bool


def known_columns(titles: Sequence[str]) -> list[Column]:
    """Those of a table's titles, or of a manifest's keys, that name a field."""
    known = []
    for place, title in enumerate(titles):
        name, in_milliseconds = plain_name(title), False
        if (unit := _UNIT.fullmatch(name)) and _FIELDS.get(unit[1]) in TIME_FIELDS:
            name, in_milliseconds = unit[1], bool(unit[2])
        if name in _FIELDS:
            known.append(Column(place, _FIELDS[name], name, in_milliseconds, title.strip()[:40]))
    return known


def choose_columns(known: Sequence[Column]) -> dict[str, Column]:
    """The column of each field. A field's own name goes before its synonyms."""
    chosen = {}
    for field in _SYNONYMS:
        rivals = [column for column in known if column.field == field]
        rivals = [each for each in rivals if each.name not in VAGUE_NAMES]
        # Beside an onset, "offset" is the end.
        if field != "offset":
            rivals = [column for column in rivals if column.name == field] or rivals
        if len(rivals) > 1:
            first, second = (column.title for column in rivals[:2])
            name, other = (field, "something else")
            if field == "offset":
                name, other = "start", '"end" if it is the end, or else something else'
            raise EntryError(
                f'the columns {first!r} and {second!r} could both be "{name}". '
                f'Call one of them "{name}", and the other {other}.'
            )
        if rivals:
            chosen[field] = rivals[0]
    vague = {each.field: each for each in known if each.name in VAGUE_NAMES}
    if "offset" in vague and ("end" in vague or "end" in chosen):
        chosen.setdefault("offset", vague["offset"])
    last = vague.get("end") or vague.get("duration")
    if last and "offset" in chosen and not chosen.keys() & {"end", "duration"}:
        chosen[last.field] = last
    if "end" in chosen and "offset" not in chosen:
        raise EntryError(
            f"the column {chosen['end'].title!r} gives ends, but none "
            'is known to give starts. Call that one "start", or add it.'
        )
    return chosen


def find_header(lines: Iterable[tuple[int, str]]) -> Header | None:
    """The first line with a column of recordings and another known one.

    Failing that, one with the first alone, since a title or a cell may also say "file": the last
    such line above a recording's name, or else the last that has no row of cells above it.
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


def names_text(cell: str) -> bool:
    """Whether a cell is what a header calls a column of transcripts."""
    return _FIELDS.get(plain_name(cell)) == "text"


def _split(number: int, line: str, separator: str) -> Header:
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=separator != " "))
    except csv.Error:
        cells = []
    is_spaced = 2 * line.count(f"{separator} ") > line.count(separator)
    return Header(number, separator, cells, known_columns(cells), is_spaced)
