"""Back-off n-gram language models, read from ARPA files."""

import functools
import gzip
import io
import os
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn, TextIO

import numpy as np

from sonant.decode.ngram_tables import (
    END,
    MARKERS,
    MAX_ORDER,
    START,
    UNKNOWN,
    Table,
    new_table,
    parse_entry,
)
from sonant.errors import LanguageModelError

MAX_EXPANSION = 100  # Real models unpack to a few times their size.

_BLOCK_CHARACTERS = 1 << 20
_TEXT = re.compile(rb"\S")
_COUNT = re.compile(rb"ngram\s+(\d{1,9})\s*=\s*(\d{1,30})")
_KENLM_BINARY = "mmap lm "
_REBUILD = "Correct the line, or build the model again."
_CUT_SHORT = "Copy or build the model again: it is cut short."


class LanguageModel:
    """An ARPA file, plain or gzipped. Its scores are KenLM's: logarithms to base 10.

    Attributes:
        counts: The number of n-grams of each order.
        words: Its vocabulary, in order of id, starting with <unk>, <s> and </s>.

    Raises:
        LanguageModelError: The file is missing or malformed.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        try:
            with _open(self.path) as file:
                reader = _Reader(self.path, file)
                self.counts = reader.read_header()
                self.table = reader.read_sections(self.counts)
        except OSError as error:
            raise LanguageModelError(
                f"{path} cannot be read ({error.strerror}). Check the path of the language model."
            ) from error
        self.words = tuple(self.table.words())

    @property
    def order(self) -> int:
        return len(self.counts)

    def score(self, words: Sequence[str]) -> np.ndarray:
        """The log-probability of each word of a sentence, as it is spelled, and then of its end."""
        return self.table.score([*(self._ids.get(word, UNKNOWN) for word in words), END])

    @functools.cached_property
    def _ids(self) -> dict[str, int]:
        return {word: id for id, word in enumerate(self.words)}


def is_arpa(path: Path) -> bool:
    """Whether `path` is a file that starts as an ARPA model does."""
    if not path.is_file():
        return False
    try:
        with _open(path) as file:
            return bool(_Reader(path, file).read_header())
    except LanguageModelError:
        return False


@contextmanager
def _open(path: Path) -> Iterator[TextIO]:
    with path.open("rb") as raw:
        source = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
        # Bytes that are not UTF-8 are let through, to be refused where their line is known.
        with io.TextIOWrapper(source, "utf-8-sig", "surrogateescape") as file:
            yield file


class _Reader:
    """Follows the structure of a file, and hands its n-grams to a table a block at a time.

    Nothing is allocated on the word of the header.
    """

    def __init__(self, path: Path, file: TextIO) -> None:
        self._path, self._file = path, file
        self._block, self._at = b"", 0
        self._lines_before = 0  # Those of earlier blocks.
        self._num_characters = 0

    def read_header(self) -> tuple[int, ...]:
        while (line := self._line()) != b"\\data\\":
            if not line or self._lines_before:
                raise LanguageModelError(
                    f"{self._path} has no \\data\\ line near its start, so it is not an ARPA "
                    "model. To build one from text: sonant lm TEXT --output FILE.arpa"
                )
            self._skip_line()
        self._skip_line()
        counts: list[int] = []
        while (match := _COUNT.fullmatch(self._line())) and int(match[1]) == len(counts) + 1:
            if len(counts) == MAX_ORDER:
                self._fail(f"orders above {MAX_ORDER} are not supported", "Use a lower order.")
            counts.append(int(match[2]))
            self._skip_line()
        if not counts:
            self._unexpected("ngram 1=COUNT")
        return tuple(counts)

    def read_sections(self, counts: Sequence[int]) -> Table:
        table = new_table(len(counts))
        for order, stated in enumerate(counts, start=1):
            self._expect(f"\\{order}-grams:")
            if (found := self._read_ngrams(table, order)) != stated:
                self._fail(
                    f"the {order}-grams end after {found:,}, and the header says {stated:,}",
                    f"If none are missing, write 'ngram {order}={found}' there.",
                )
            if order == 1:
                table.add(1, b"-100 <unk>")  # KenLM's value, for a model that gives none.
                for id in (START, END):
                    if np.isnan(table.score([id], in_context=False)):
                        self._fail(f"the 1-grams lack {MARKERS[id]}", "Build the model with it.")
        self._expect("\\end\\")
        while self._next_block():  # The checksum of a gzipped file comes last.
            pass
        return table

    def _read_ngrams(self, table: Table, order: int) -> int:
        found = 0
        while not (line := self._line()).startswith(b"\\"):
            if not line:
                self._fail(f"the file ends among the {order}-grams", _CUT_SHORT)
            count, self._at = table.add(order, self._block, self._at)
            if not count:
                self._refuse(line, order, table)
            found += count
        return found

    def _refuse(self, line: bytes, order: int, table: Table) -> NoReturn:
        if self._block.find(b"\n", self._at) < 0:
            self._fail(f"the file ends among the {order}-grams", _CUT_SHORT)
        try:
            _, words, _ = parse_entry(line, order)
        except ValueError as error:
            self._fail(str(error), _REBUILD)
        known = set(table.words())
        for word in words:
            if word not in known:
                self._fail(f"{word[:40]!r} is not among the 1-grams", _REBUILD)
        self._fail("a number has too many digits", _REBUILD)

    def _expect(self, heading: str) -> None:
        if self._line() != heading.encode():
            self._unexpected(heading)
        self._skip_line()

    def _unexpected(self, wanted: str) -> NoReturn:
        if line := self._line():
            self._fail(f"expected {wanted} and found '{line.decode()[:40]}'", _REBUILD)
        self._fail(f"the file ends before {wanted}", _CUT_SHORT)

    def _line(self) -> bytes:
        """Move to the next line that is not blank, and return it. It is empty at the end."""
        while self._at < len(self._block) or self._next_block():
            if text := _TEXT.search(self._block, self._at):
                self._at = text.start()
                return self._block[self._at : self._line_end()].strip()
            self._at = len(self._block)
        return b""

    def _line_end(self) -> int:
        return self._block.find(b"\n", self._at) + 1 or len(self._block)

    def _skip_line(self) -> None:
        self._at = self._line_end()

    def _next_block(self) -> bool:
        self._lines_before += self._block.count(b"\n")
        self._block, self._at = b"", 0
        try:
            text = self._file.read(_BLOCK_CHARACTERS)
            rest = self._file.readline(_BLOCK_CHARACTERS)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise LanguageModelError(
                f"{self._path} is a damaged gzip file ({error}). Copy or download it again."
            ) from error
        self._num_characters += len(text) + len(rest)
        self._check_expansion()
        if not self._lines_before and text.startswith(_KENLM_BINARY):
            raise LanguageModelError(
                f"{self._path} is in KenLM's binary format. Give the ARPA file behind it."
            )
        try:
            self._block = (text + rest).encode().replace(b"<UNK>", b"<unk>")  # As KenLM reads it.
        except UnicodeEncodeError as error:
            self._lines_before += error.object.count("\n", 0, error.start)
            self._fail("not UTF-8 text", "Unpack it, or convert it: iconv -f ITS_ENCODING -t UTF-8")
        if len(rest) == _BLOCK_CHARACTERS:
            self._at = len(self._block) - 1
            self._fail(f"longer than {_BLOCK_CHARACTERS:,} characters", "Give an ARPA file.")
        return bool(self._block)

    def _check_expansion(self) -> None:
        packed = getattr(self._file.buffer, "fileobj", None)
        if not (packed and packed.seekable()):
            return
        if self._num_characters > MAX_EXPANSION * packed.tell() + 4 * _BLOCK_CHARACTERS:
            raise LanguageModelError(
                f"{self._path} unpacks to over {MAX_EXPANSION} times its size. If it is a language "
                "model, unpack it first: gunzip FILE"
            )

    def _fail(self, fault: str, fix: str) -> NoReturn:
        number = self._lines_before + self._block.count(b"\n", 0, self._at) + 1
        raise LanguageModelError(f"{self._path}, line {number}: {fault}. {fix}") from None
