"""Plain text files: a transcript, a text to align, or the text of a language model."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Self

from sonant.corpus.lines import read_lines, read_unstripped_lines
from sonant.errors import CorpusError
from sonant.formats.subtitle_files import detect_subtitles, read_cues, spoken_text
from sonant.records import SubtitleFile

# About 200 hours of speech.
MAX_TEXT_CHARACTERS = 10_000_000
_CUE_TIMES = re.compile(r"[\d:]+[.,]\d{3} +--> +[\d:]+[.,]\d{3}")
# A first field such as Kaldi's or LJSpeech's: lbi-1272-0000, spk_3, utt01. Not 1984, or B52.
_ID = re.compile(r"(?=\S{0,99}?(?:\w[-_]\d|\d[-_]\w|[a-z]{2}0\d))([\w-]{5,100})[ \t|]")
_FIRST_LINES = 20

_Lines = Iterator[tuple[int, str]]


def read_prose(path: Path) -> Iterator[str]:
    """The lines of a UTF-8 file that are not blank, unless its format would be taken for words."""
    return _as_prose(read_lines(path), path)


def _as_prose(lines: _Lines, path: Path) -> Iterator[str]:
    first_lines = list(itertools.islice(lines, _FIRST_LINES))
    ids = {found[1] for _, line in first_lines if (found := _ID.match(line))}
    if len(ids) == len(first_lines) > 1:
        raise CorpusError(
            f"Each line of {path} starts with an id, such as {min(ids)[:60]}. Give the spoken "
            "words alone."
        )
    for number, line in itertools.chain(first_lines, lines):
        if _CUE_TIMES.match(line):
            raise CorpusError(
                f"{path}, line {number}: the times of a subtitle. Give the spoken words alone."
            )
        if line == "\\data\\":
            raise CorpusError(f"{path} is an ARPA language model. Give a text.")
        yield line


class TextToAlign(NamedTuple):
    """The words to align, the subtitles that they are from, if any, and their file's name."""

    text: str
    subtitles: SubtitleFile | None = None
    name: str | None = None

    @classmethod
    def parse(cls, content: str, path: Path | None = None) -> Self:
        name = str(path) if path else None
        if file := detect_subtitles(content, path.suffix if path else ""):
            return cls(spoken_text(read_cues(file, name or "The text")), file, name)
        return cls(content, None, name)


def read_text_to_align(path: Path) -> TextToAlign:
    """All of a text, or of a file of subtitles."""
    if path.is_dir() or not path.exists():
        raise CorpusError(f"{path}: no such file. Give the path of a text file.")
    lines = list(_within_limit(read_unstripped_lines(path, keep_spaces=True), path))
    if not any(line.strip() for _, line in lines):
        raise CorpusError(f"{path} is empty. Write the words that are spoken in it.")
    # Subtitles need their blank lines, and messages the lines' numbers.
    pairs = itertools.pairwise([(1, ""), *lines])
    content = "".join("\n" * (number - before) + line for (before, _), (number, line) in pairs)
    if (found := TextToAlign.parse(content, path)).subtitles:
        return found
    stripped = ((number, line.strip()) for number, line in lines if line.strip())
    return found._replace(text="\n".join(_as_prose(stripped, path)))


def read_transcript(path: Path) -> str:
    """All the lines of what is said in one recording."""
    return "\n".join(_as_prose(_within_limit(read_lines(path), path), path))


def _within_limit(lines: _Lines, path: Path) -> _Lines:
    count = 0
    for number, line in lines:
        if (count := count + len(line) + 1) > MAX_TEXT_CHARACTERS or number > MAX_TEXT_CHARACTERS:
            raise CorpusError(
                f"{path} has more than {MAX_TEXT_CHARACTERS:,} characters. Give a part at a time."
            )
        yield number, line
