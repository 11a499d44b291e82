"""Reading a corpus's text files line by line."""

from collections.abc import Iterator
from pathlib import Path

from sonant.errors import CorpusError

# The transcript of ten hours of speech, with a time for every word, is about half of this.
MAX_LINE_CHARACTERS = 16_000_000


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield the number and the stripped text of each line of a UTF-8 file that is not blank."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            lines = iter(lambda: file.readline(MAX_LINE_CHARACTERS + 1), "")
            for number, line in enumerate(lines, start=1):
                if len(line) > MAX_LINE_CHARACTERS:
                    raise CorpusError(
                        f"{path}, line {number}: longer than {MAX_LINE_CHARACTERS:,} characters. "
                        "Put each utterance on a line of its own."
                    )
                if "\0" in line:
                    raise CorpusError(
                        f"{path}, line {number}: holds NUL characters, so it is not plain text. "
                        "Save the file as UTF-8."
                    )
                # Joining files leaves their byte-order marks at the starts of lines.
                if line := line.lstrip("\N{BYTE ORDER MARK}").strip():
                    yield number, line
    except UnicodeDecodeError as error:
        raise CorpusError(
            f"{path} is not UTF-8 text. Unpack it, save it as UTF-8, or convert it: "
            "iconv -f ITS_ENCODING -t UTF-8 IN > OUT"
        ) from error
