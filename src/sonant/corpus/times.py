"""The window of a recording that the times of a row select, in a table or a manifest."""

import functools
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import msgspec

from sonant.audio.container import probe
from sonant.corpus.columns import TIME_FIELDS, VAGUE_NAMES, Column, known_columns
from sonant.corpus.fields import EntryError, Row, parse_seconds, seconds_between
from sonant.records import Utterance

# Not a language, a user's name, a date or a telephone number with its country.
_MAY_BE_A_TIME = re.compile(r"-?[.,]?\d[\d.,:]*(e[-+]?\d+)?( ?(m?s|secs?))?")
_SLACK_SECONDS = 0.05
_DECIMAL = re.compile(r"\d*([.,])\d+")
_MAY_BE_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_HUNDREDS = re.compile(r"[1-9]\d\d")
_CODEC_PADDING_SECONDS = 0.1
_NUM_PROBES = 32


def _is_time(column: Column, value: str) -> bool:
    """Whether a cell is meant as a time. Under a name such as "from", it may be something else."""
    return column.name not in VAGUE_NAMES or bool(_MAY_BE_A_TIME.fullmatch(value.strip()))


def in_seconds(column: Column, value: str) -> float | None:
    seconds = parse_seconds(column.title, value)
    return seconds / 1000 if seconds and column.in_milliseconds else seconds


def select_window(fields: dict[str, str], columns: Mapping[str, Column]) -> None:
    """Turn the times among `fields` into `offset` and `duration` in seconds, in place."""
    for field in TIME_FIELDS:
        value = fields.pop(field, "")
        if value.strip() and _is_time(columns[field], value):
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


class DecimalMarks:
    """Turns the decimal commas in a table's times into points.

    1,234 is taken for a decimal, unless the rest of the table says that it may be thousands.
    """

    def __init__(self, columns: Iterable[Column]) -> None:
        self._columns = [column for column in columns if column.field in TIME_FIELDS]
        self._decimal_marks: set[str] = set()
        self._ambiguous: dict[str, tuple[int, str]] = {}
        self._has_hundreds = False

    def convert(self, cells: list[str], number: int) -> None:
        """Rewrite the cells of the row on line `number`, in place."""
        for column in self._columns:
            value = cells[column.position] if column.position < len(cells) else ""
            if not _is_time(column, value):
                continue
            if decimal := _DECIMAL.fullmatch(value):
                cells[column.position] = value.replace(",", ".")
                if _MAY_BE_THOUSANDS.fullmatch(value):
                    self._ambiguous.setdefault(decimal[1], (number, value))
                else:
                    self._decimal_marks.add(decimal[1])
            elif _HUNDREDS.fullmatch(value):
                self._has_hundreds = True

    def check(self, path: Path) -> None:
        """Call this after the last row."""
        marks = self._decimal_marks or ({"."} if self._has_hundreds else set())
        for mark, (number, value) in self._ambiguous.items():
            if marks and mark not in marks:
                raise EntryError(
                    f"{value} may be a decimal or thousands, given the table's other times. "
                    "Write them all with one decimal mark, and with no thousands separator."
                ).at(path, f"line {number}")


def may_have_source_times(row: Row) -> bool:
    """Whether the row's start may say where its clip was cut from. An "offset" never does."""
    return _names_a_start(row.keys) and row.get("offset") is None


def drop_source_times(utterances: list[Utterance], indices: Sequence[int]) -> None:
    """Drop the offset, in place, of those at `indices` whose file is cut to the utterance already.

    Such a file is just as long as its window, so it cannot hold the window at its offset. Most
    corpora have none, so every header is read only if a sample finds one.
    """
    step = len(indices) // _NUM_PROBES + 1
    if not any(_is_cut_already(utterances[index]) for index in indices[::step]):
        return
    for index in indices:
        if _is_cut_already(each := utterances[index]):
            id = each.id.removesuffix(f"@{each.offset}")
            utterances[index] = msgspec.structs.replace(each, id=id, offset=None)


def _is_cut_already(utterance: Utterance) -> bool:
    if not (utterance.offset and utterance.duration):
        return False
    seconds = probe(utterance.audio, utterance.track).seconds
    slack = min(_CODEC_PADDING_SECONDS, utterance.offset / 2)
    return bool(seconds) and abs(seconds - utterance.duration) <= slack


@functools.lru_cache(maxsize=1 << 8)
def _names_a_start(keys: tuple[str, ...]) -> bool:
    return any(each.field == "offset" and each.name != "offset" for each in known_columns(keys))
