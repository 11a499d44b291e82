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
from sonant.corpus.padding import read_unpadded
from sonant.corpus.rows import Row
from sonant.corpus.table_fit import Fit
from sonant.corpus.table_header import MAX_TITLE_LINES, Header, choose_columns, find_header
from sonant.corpus.table_rows import Rows
from sonant.corpus.table_times import DecimalMarks
from sonant.corpus.times import select_part
from sonant.corpus.working_folder import WorkingFolder
from sonant.errors import CorpusError, warn

DESCRIPTION = "a CSV or TSV file with a header such as audio,text"

SUFFIXES = frozenset({".csv", ".tsv", ".psv"})
# Common Voice Spontaneous Speech lists the complaints about its recordings beside the corpus.
_COMPLAINTS = "ss-reported-audios"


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
    is_complaints = path.name.lower().startswith(_COMPLAINTS)
    return plain_suffix(path) in SUFFIXES and not is_complaints and has_header(path)


def read(path: Path, *, format_1: bool = False) -> Iterator[Row]:
    """Yield each row that is not empty."""
    read_lines = read_unstripped_lines
    header = find_header(read_lines(path))
    is_padded = (
        header and header.separator == "|" and header.cells[-1].rstrip().endswith((",", ";"))
    )
    if is_padded and not format_1:
        read_lines = read_unpadded
        header = find_header(read_lines(path))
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
        table = _Table(path.parent.resolve(), header, format_1=format_1)
        lines = (each for each in read_lines(path) if each[0] > header.number)
        titles = [cell.strip() for cell in header.cells]
        for number, line, cells in Rows(path, lines, header, table.columns["audio"].place):
            # Joining files repeats their header.
            if cells != titles:
                table.fit.add(number, line, cells)
                yield table.row(number, cells)
    except EntryError as error:
        raise error.at(path, f"line {number}") from None
    if not format_1:
        table.fit.check(path)
    table.marks.check(path)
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
    """Makes utterances of rows."""

    def __init__(self, folder: Path, header: Header, *, format_1: bool) -> None:
        self.columns = choose_columns(header.known)
        self.fit, self.marks = Fit(header, self.columns), DecimalMarks(self.columns.values())
        self._folder, self._header = folder, header
        self._titles = tuple(cell.strip() for cell in header.cells)
        usual = ""
        if any(column.name == "clientid" for column in header.known):
            # Common Voice's spontaneous speech, or its read speech.
            is_spontaneous = self.columns["audio"].name == "audiofile" and not format_1
            usual = "audios" if is_spontaneous else "clips"
        self._clips = Clips(folder, usual, format_1=format_1)
        self._here = WorkingFolder(format_1=format_1)
        self._has_suffixes = False

    def row(self, number: int, cells: list[str]) -> Row:
        self.marks.convert(cells, number)
        fields = {
            field: cells[column.place]
            for field, column in self.columns.items()
            if column.place < len(cells)
        }
        select_part(fields, self.columns)
        utterance = make_utterance(fields, self._folder)
        audio = self._here.locate(self._clips.locate(utterance.audio), fields["audio"])
        if has_audio_suffix(fields["audio"]):
            self._has_suffixes = True
        elif self._has_suffixes and not has_audio_suffix(audio.name) and not audio.is_file():
            raise EntryError(
                f"{fields['audio'][:60]!r} is not the name of a recording. Remove totals and "
                "notes, and put a text of several lines in double quotes."
            )
        utterance = msgspec.structs.replace(utterance, audio=audio)
        paths = ((self.columns["audio"].place, audio),)
        return Row(utterance, f"line {number}", self._titles, cells, paths)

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
