"""Tables with a header, as Common Voice, Hugging Face audio folders and spreadsheets have them."""

import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path

import msgspec

from sonant.corpus.clips import Clips, has_audio_suffix
from sonant.corpus.fields import EntryError, make_utterance, suggests_a_time
from sonant.corpus.lines import plain_suffix, read_head, read_unstripped_lines
from sonant.corpus.table_header import MAX_TITLE_LINES, Column, Header, find_header
from sonant.corpus.table_rows import Rows
from sonant.corpus.table_times import Times
from sonant.errors import CorpusError, warn
from sonant.records import Utterance

DESCRIPTION = "a CSV or TSV file with a header such as audio,text"

SUFFIXES = frozenset({".csv", ".tsv", ".psv"})


def matches(path: Path) -> bool:
    """Whether `path` is named as a table is, or has a header with recordings under it."""
    if not path.is_file():
        return False
    if plain_suffix(path) in SUFFIXES:
        return True
    # Prose can open with "audio, text", but does not go on with the name of a recording.
    lines = read_opening(path)
    if (header := find_header(lines)) is None:
        return False
    row = next((line for number, line in lines if number > header.number), "")
    return any(has_audio_suffix(cell.strip(' "')) for cell in row.split(header.separator))


def has_header(path: Path) -> bool:
    return find_header(read_opening(path)) is not None


def is_listing(path: Path) -> bool:
    """Whether a file that lies in a folder is a table of recordings, and not of something else."""
    return plain_suffix(path) in SUFFIXES and has_header(path)


def read(path: Path) -> Iterator[Utterance]:
    """Yield an utterance for each row that is not empty."""
    header = find_header(read_unstripped_lines(path))
    if header is None:
        _, first = next(read_unstripped_lines(path), (0, ""))
        if not first:
            return
        raise CorpusError(
            f"{path} has no header that names a column of recordings: it starts with "
            f"{first[:80]!r}. Put a line such as audio,text above the rows, within the first "
            f"{MAX_TITLE_LINES} lines."
        )
    number = header.number
    try:
        table = _Table(path.parent.resolve(), header)
        lines = (each for each in read_unstripped_lines(path) if each[0] > header.number)
        titles = [cell.strip() for cell in header.cells]
        for number, cells in Rows(path, lines, header, table.columns["audio"].place):
            # Joining files repeats their header.
            if cells != titles:
                yield table.utterance(number, cells)
    except EntryError as error:
        raise error.at(path, f"line {number}") from None
    table.times.check(path)
    if doubtful := table.ignored_times():
        warn(
            f"The column {doubtful[0][:40]!r} of {path} is ignored. If it marks a part of the "
            'recording, give that part as "start" and "end" or "duration", in seconds.'
        )


def names_a_recording(path: Path) -> bool:
    """Whether a cell in the first lines of a file is the name of a recording that exists."""
    clips = Clips(path.parent)
    cells = (cell for _, line in read_opening(path) for cell in re.split(r"[\t,;|]", line))
    names = (cell.strip(' "').replace("\\", "/") for cell in cells if cell.isprintable())
    found = (clips.locate(path.parent / name) for name in names)
    return any(has_audio_suffix(file.name) and os.path.lexists(file) for file in found)


def read_opening(path: Path) -> list[tuple[int, str]]:
    """The numbered lines among which a header or a first row must be."""
    lines = enumerate(read_head(path).splitlines(), start=1)
    return list(itertools.islice((each for each in lines if each[1].strip()), MAX_TITLE_LINES + 2))


class _Table:
    """Makes utterances of rows, and holds each row to the pattern of the first."""

    def __init__(self, folder: Path, header: Header) -> None:
        self.columns: dict[str, Column] = header.columns()
        self.times = Times(self.columns)
        self._folder, self._header = folder, header
        is_common_voice = any(column.name == "clientid" for column in header.known)
        self._clips = Clips(folder, "clips" if is_common_voice else "")
        self._num_named = max(place for place, cell in enumerate(header.cells, 1) if cell.strip())
        self._num_surplus: int | None = None
        self._has_suffixes = False

    def utterance(self, number: int, cells: list[str]) -> Utterance:
        self._check_width(cells)
        fields = {
            field: cells[column.place]
            for field, column in self.columns.items()
            if column.place < len(cells)
        }
        self.times.convert(fields, number)
        utterance = make_utterance(fields, self._folder)
        audio = self._clips.locate(utterance.audio)
        if has_audio_suffix(fields["audio"]):
            self._has_suffixes = True
        elif self._has_suffixes and not has_audio_suffix(audio.name) and not audio.is_file():
            raise EntryError(
                f"{fields['audio'][:60]!r} is not the name of a recording. Remove totals and "
                "notes, and put a text of several lines in double quotes."
            )
        return msgspec.structs.replace(utterance, audio=audio)

    def ignored_times(self) -> list[str]:
        """The titles of unknown columns that may hold a time which the table lacks."""
        known = {column.place for column in self._header.known}
        cells = (
            cell.strip() for place, cell in enumerate(self._header.cells) if place not in known
        )
        unknown = sorted(filter(None, cells), key=suggests_a_time, reverse=True)
        if "offset" not in self.columns:
            return list(filter(suggests_a_time, unknown))
        return [] if self.columns.keys() & {"end", "duration"} else unknown

    def _check_width(self, cells: list[str]) -> None:
        """A separator inside a text cuts it short, and pushes the later cells to the right."""
        num_surplus = max(len(cells) - len(self._header.cells), 0)
        if self._num_surplus is None:
            self._num_surplus = num_surplus
        text = self.columns.get("text")
        may_hide_a_shift = text is not None and text.place + 1 < self._num_named
        if any(cells[self._num_named :]) or (may_hide_a_shift and num_surplus != self._num_surplus):
            raise EntryError(
                f"{len(cells)} cells, where the header names {self._num_named}, and not every row "
                f"agrees with it. Put each cell that holds {self._header.separator!r} in double "
                "quotes, and name every column."
            )
