"""The text of a long recording, as someone typed it."""

import re
from pathlib import Path

from sonant.corpus.lines import read_lines
from sonant.errors import CorpusError

# About 200 hours of speech.
MAX_TEXT_CHARACTERS = 10_000_000
_CUE_TIMES = re.compile(r"[\d:]+[.,]\d{3} +--> +[\d:]+[.,]\d{3}")


def read_typed_text(path: Path) -> str:
    """The lines of a UTF-8 file that are not blank."""
    if path.is_dir() or not path.exists():
        raise CorpusError(f"{path}: no such file. Give the path of a text file.")
    lines, count = [], 0
    for number, line in read_lines(path):
        if (count := count + len(line) + 1) > MAX_TEXT_CHARACTERS:
            raise CorpusError(
                f"{path} has more than {MAX_TEXT_CHARACTERS:,} characters. Align a part at a time."
            )
        if _CUE_TIMES.match(line):
            raise CorpusError(
                f"{path}, line {number}: the times of a subtitle. Give the spoken words alone."
            )
        lines.append(line)
    if not lines:
        raise CorpusError(f"{path} is empty. Write the words that are spoken in it.")
    return "\n".join(lines)
