"""Tables with a header, as Common Voice, Hugging Face audio folders and spreadsheets have them."""

import itertools
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from sonant.corpus.columns import choose_columns, suggests_a_time
from sonant.corpus.fields import EntryError, Row, make_utterance
from sonant.corpus.lines import plain_suffix, read_head, read_unstripped_lines
from sonant.corpus.paths import AudioFinder, WorkingDirectory, has_audio_suffix
from sonant.corpus.table.header import MAX_TITLE_LINES, Header, find_header
from sonant.corpus.table.rows import RowSplitter, read_unpadded
from sonant.corpus.table.shifts import ShiftDetector
from sonant.corpus.times import DecimalMarks, select_window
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
    lines = read_first_lines(path)
    if (header := find_header(lines)) is None:
        return False
    row = next((line for number, line in lines if number > header.number), "")
    return any(has_audio_suffix(cell.strip(' "')) for cell in row.split(header.separator))


def has_header(path: Path) -> bool:
    return find_header(read_first_lines(path)) is not None


def is_listing(path: Path) -> bool:
    """Whether a file that lies in a folder is a table of recordings, and not of something else."""
    is_complaints = path.name.lower().startswith(_COMPLAINTS)
    return plain_suffix(path) in SUFFIXES and not is_complaints and has_header(path)


def read(path: Path, *, format_1: bool = False) -> Iterator[Row]:
    """Yield each row that is not empty."""
    read_lines: Callable[[Path], Iterator[tuple[int, str]]] = read_unstripped_lines
    header = find_header(read_lines(path))
    if header and header.is_padded() and not format_1:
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
        rows = RowSplitter(path, lines, header, audio_position=table.columns["audio"].position)
        for number, line, cells in rows:
            # Joining files repeats their header.
            if tuple(cells) != table.titles:
                table.shifts.add(number, line, cells)
                yield table.row(number, cells)
    except EntryError as error:
        raise error.at(path, f"line {number}") from None
    if not format_1:
        table.shifts.check(path)
    table.marks.check(path)
    if ignored := table.ignored_times():
        warn(
            f"The column {ignored[0][:40]!r} of {path} is ignored. If it marks a part of the "
            'recording, give that part as "start" and "end" or "duration", in seconds.'
        )


def names_a_recording(path: Path) -> bool:
    """Whether a cell in the first lines of a file is the name of a recording that exists."""
    finder = AudioFinder(path.parent)
    cells = (cell for _, line in read_first_lines(path) for cell in re.split(r"[\t,;|]", line))
    names = (cell.strip(' "').replace("\\", "/") for cell in cells if cell.isprintable())
    found = (finder.locate(path.parent / name) for name in names)
    return any(has_audio_suffix(file.name) and os.path.lexists(file) for file in found)


def read_first_lines(path: Path) -> list[tuple[int, str]]:
    """The numbered lines among which a header or a first row must be."""
    lines = enumerate(read_head(path).splitlines(), start=1)
    return list(itertools.islice((each for each in lines if each[1].strip()), MAX_TITLE_LINES + 2))


class _Table:
    """Makes rows of the cells under a header."""

    def __init__(self, folder: Path, header: Header, *, format_1: bool) -> None:
        self.columns = choose_columns(header.known)
        self.shifts = ShiftDetector(header, self.columns)
        self.marks = DecimalMarks(self.columns.values())
        self._folder, self._header = folder, header
        self.titles = tuple(cell.strip() for cell in header.cells)
        usual = ""
        if any(column.name == "clientid" for column in header.known):
            # Common Voice's spontaneous speech, or its read speech.
            is_spontaneous = self.columns["audio"].name == "audiofile" and not format_1
            usual = "audios" if is_spontaneous else "clips"
        self._finder = AudioFinder(folder, usual, format_1=format_1)
        self._cwd = WorkingDirectory(format_1=format_1)
        self._has_suffixes = False

    def row(self, number: int, cells: list[str]) -> Row:
        self.marks.convert(cells, number)
        fields = {
            field: cells[column.position]
            for field, column in self.columns.items()
            if column.position < len(cells)
        }
        select_window(fields, self.columns)
        utterance = make_utterance(fields, self._folder, locate=self._locate)
        audio = utterance.audio
        if has_audio_suffix(fields["audio"]):
            self._has_suffixes = True
        elif self._has_suffixes and not has_audio_suffix(audio.name) and not audio.is_file():
            raise EntryError(
                f"{fields['audio'][:60]!r} is not the name of a recording. Remove totals and "
                "notes, and put a text of several lines in double quotes."
            )
        paths = ((self.columns["audio"].position, audio),)
        return Row(utterance, f"line {number}", self.titles, cells, paths)

    def ignored_times(self) -> list[str]:
        """The titles of unknown columns that may hold a time which the table lacks."""
        known = {column.position for column in self._header.known}
        titles = (title for index, title in enumerate(self.titles) if title and index not in known)
        unknown = sorted(titles, key=suggests_a_time, reverse=True)
        if "offset" not in self.columns:
            return list(filter(suggests_a_time, unknown))
        return [] if self.columns.keys() & {"end", "duration"} else unknown

    def _locate(self, path: Path, written: str) -> Path:
        return self._cwd.locate(self._finder.locate(path), written)
