"""Reading a corpus's files line by line, as text or as JSON, plain or gzipped."""

import gzip
import io
import itertools
import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, cast

from sonant.errors import CorpusError

EXAMPLE = '{"audio": "clips/a.wav", "text": "hello"}'
JSON_SUFFIXES = frozenset({".json", ".jsonl", ".ndjson"})
# The transcript of ten hours of speech, with a time for every word, is about half of this.
MAX_LINE_CHARACTERS = 16_000_000
# How many times its packed size a gzipped file may unpack to, once it is past the allowance.
MAX_GZIP_RATIO = 200
_GZIP_ALLOWANCE_BYTES = 1 << 20
_GZIP_FAULTS = (gzip.BadGzipFile, EOFError, zlib.error)
_HEAD_BYTES = 1 << 16


class Number(str):
    """A number with its original spelling, which is written again without quotes."""

    __slots__ = ()


# Numbers stay as they were written, so that the id 1.10 is not 1.1 and quotes around a duration
# make no difference. NaN is how a table's empty cell gets written.
PLAIN_JSON = json.JSONDecoder(
    parse_int=Number,
    parse_float=Number,
    parse_constant=lambda name: None if name == "NaN" else name,
)
# The same with nothing lost: a number is bytes, and an object a tuple of pairs, which may repeat.
LOSSLESS_JSON = json.JSONDecoder(
    object_pairs_hook=tuple, parse_int=str.encode, parse_float=str.encode, parse_constant=str.encode
)


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield the number and the stripped text of each line of a UTF-8 file that is not blank."""
    return ((number, line.strip()) for number, line in read_unstripped_lines(path))


def read_unstripped_lines(path: Path, *, keep_spaces: bool = False) -> Iterator[tuple[int, str]]:
    """As `read_lines`, with only the line's end removed: a tab may mark an empty cell.

    With `keep_spaces`, a line of whitespace is not blank, as in WebVTT.
    """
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
                line = line.lstrip("\N{BYTE ORDER MARK}").removesuffix("\n")
                if line and (keep_spaces or not line.isspace()):
                    yield number, line
    except UnicodeDecodeError as error:
        raise CorpusError(
            f"{path} is not UTF-8 text. Unpack it, save it as UTF-8, or convert it: "
            "iconv -f ITS_ENCODING -t UTF-8 IN > OUT"
        ) from error
    except _GZIP_FAULTS as error:
        raise CorpusError(
            f"{path} is a damaged gzip file ({error}). Copy or download it again."
        ) from error


def read_entries(path: Path, decoder: json.JSONDecoder) -> Iterator[tuple[str, object]]:
    """Yield each entry of JSON Lines or of one array, after its place: "line 3" or "entry 2"."""
    lines = read_lines(path)
    for index, (number, line) in enumerate(lines):
        if index == 0 and line.startswith("["):
            array = _parse_array(path, itertools.chain([(number, line)], lines), decoder)
            yield from ((f"entry {place}", entry) for place, entry in enumerate(array, start=1))
        else:
            yield f"line {number}", _parse(path, line, [number], decoder)


def read_head(path: Path) -> str:
    """The start of a file, to detect its form. Any fault is left for the form's reader to name."""
    with suppress(*_GZIP_FAULTS), _open(path) as content:
        return content.read(_HEAD_BYTES).decode("utf-8-sig", errors="replace")
    return ""


def plain_suffix(path: Path) -> str:
    """The suffix in lower case, before any .gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


@contextmanager
def _open(path: Path) -> Iterator[BinaryIO]:
    with path.open("rb") as file:
        is_packed = file.seekable() and file.peek(2).startswith(b"\x1f\x8b")
        yield cast(BinaryIO, _BoundedGzip(path, file)) if is_packed else file


class _BoundedGzip(gzip.GzipFile):
    """Text is read through `read1`, so that is where a decompression bomb is stopped."""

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


def _parse_array(
    path: Path, lines: Iterator[tuple[int, str]], decoder: json.JSONDecoder
) -> list[object]:
    numbers, texts, num_characters = [], [], 0
    for number, text in lines:
        numbers.append(number)
        texts.append(text)
        num_characters += len(text)
        if num_characters > MAX_LINE_CHARACTERS:
            raise CorpusError(
                f"{path} is one JSON array of more than {MAX_LINE_CHARACTERS:,} characters. "
                "Turn it into JSON Lines: jq -c '.[]' IN > OUT.jsonl"
            )
    return cast(list[object], _parse(path, "\n".join(texts), numbers, decoder))


def _parse(path: Path, text: str, line_numbers: list[int], decoder: json.JSONDecoder) -> object:
    try:
        return decoder.decode(text)
    except RecursionError:
        raise CorpusError(
            f"{path}, line {line_numbers[0]}: nested too deeply. Write flat objects: {EXAMPLE}"
        ) from None
    except json.JSONDecodeError as error:
        if "escape" in error.msg:
            fix = "Write paths with forward slashes, or double each backslash."
        else:
            fix = f"Write one whole object on each line, with double quotes: {EXAMPLE}"
        raise CorpusError(
            f"{path}, line {line_numbers[error.lineno - 1]}: not valid JSON "
            f"({error.msg.removesuffix(' at')} at column {error.colno}). {fix}"
        ) from None
