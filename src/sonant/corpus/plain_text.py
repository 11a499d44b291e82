"""Plain text files: a transcript, a text to align, or the text of a language model."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from sonant.corpus.lines import read_lines
from sonant.errors import CorpusError

# About 200 hours of speech.
MAX_TEXT_CHARACTERS = 10_000_000
_CUE_TIMES = re.compile(r"[\d:]+[.,]\d{3} +--> +[\d:]+[.,]\d{3}")
# A first field such as Kaldi's or LJSpeech's: lbi-1272-0000, spk_3, utt01. Not 1984, or B52.
_ID = re.compile(r"(?=\S{0,99}?(?:\w[-_]\d|\d[-_]\w|[a-z]{2}0\d))([\w-]{5,100})[ \t|]")
_FIRST_LINES = 20


def read_prose(path: Path) -> Iterator[str]:
    """The lines of a UTF-8 file that are not blank, unless its format would be taken for words."""
    lines = read_lines(path)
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


def read_text_to_align(path: Path) -> str:
    """All of a text to align."""
    if path.is_dir() or not path.exists():
        raise CorpusError(f"{path}: no such file. Give the path of a text file.")
    if not (text := read_transcript(path)):
        raise CorpusError(f"{path} is empty. Write the words that are spoken in it.")
    return text


def read_transcript(path: Path) -> str:
    """All the lines of what is said in one recording."""
    lines, count = [], 0
    for line in read_prose(path):
        if (count := count + len(line) + 1) > MAX_TEXT_CHARACTERS:
            raise CorpusError(
                f"{path} has more than {MAX_TEXT_CHARACTERS:,} characters. Give a part at a time."
            )
        lines.append(line)
    return "\n".join(lines)
