"""Reading a corpus's text files line by line, plain or gzipped."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, cast

from sonant.errors import CorpusError

# The transcript of ten hours of speech, with a time for every word, is about half of this.
MAX_LINE_CHARACTERS = 16_000_000
# How many times its packed size a gzipped file may unpack to, once it is past the allowance.
MAX_GZIP_RATIO = 200
_GZIP_ALLOWANCE_BYTES = 1 << 20
_GZIP_FAULTS = (gzip.BadGzipFile, EOFError, zlib.error)
_HEAD_BYTES = 1 << 16


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield the number and the stripped text of each line of a UTF-8 file that is not blank."""
    return ((number, line.strip()) for number, line in read_unstripped_lines(path))


def read_unstripped_lines(path: Path) -> Iterator[tuple[int, str]]:
    """As `read_lines`, with only the line's end removed: a tab may mark an empty cell."""
    try:
        with _open(path) as content, io.TextIOWrapper(content, encoding="utf-8-sig") as file:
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
                if (line := line.lstrip("\N{BYTE ORDER MARK}")) and not line.isspace():
                    yield number, line.removesuffix("\n")
    except UnicodeDecodeError as error:
        raise CorpusError(
            f"{path} is not UTF-8 text. Unpack it, save it as UTF-8, or convert it: "
            "iconv -f ITS_ENCODING -t UTF-8 IN > OUT"
        ) from error
    except _GZIP_FAULTS as error:
        raise CorpusError(
            f"{path} is a damaged gzip file ({error}). Copy or download it again."
        ) from error


def read_head(path: Path) -> str:
    """The start of a file, to tell its form by. Its faults are left for its reader to name."""
    with suppress(*_GZIP_FAULTS), _open(path) as content:
        return content.read(_HEAD_BYTES).decode("utf-8-sig", errors="replace")
    return ""


def plain_suffix(path: Path) -> str:
    """The suffix in lower case, before any .gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


@contextmanager
def _open(path: Path) -> Iterator[BinaryIO]:
    with path.open("rb") as file:
        if file.seekable() and file.peek(2).startswith(b"\x1f\x8b"):
            with _BoundedGzip(path, file) as unpacked:
                yield cast(BinaryIO, unpacked)
        else:
            yield file


class _BoundedGzip(gzip.GzipFile):
    """Text is read through `read1`, so that is where a file that swells is stopped."""

    def __init__(self, path: Path, packed: BinaryIO) -> None:
        super().__init__(fileobj=packed, mode="rb")
        self._path, self._packed, self._num_bytes = path, packed, 0

    def read1(self, size: int = -1) -> bytes:
        block = super().read1(size)
        self._num_bytes += len(block)
        if self._num_bytes > _GZIP_ALLOWANCE_BYTES + MAX_GZIP_RATIO * self._packed.tell():
            raise CorpusError(
                f"{self._path} unpacks to more than {MAX_GZIP_RATIO} times its size. "
                "If you trust it, unpack it with gunzip and give the result."
            )
        return block
