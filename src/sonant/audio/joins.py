"""Files that were made by putting others end to end: Ogg, FLAC, and MP3 with tags inside."""

import bisect
import errno
import functools
import io
import itertools
import os
import re
from collections.abc import Iterator, Sequence

_SCAN_BYTES, _LONGEST_MATCH = 1 << 18, 32
# The first page of a logical stream has the flag 2, and is number 0.
_OGG_FIRST_PAGE = re.compile(rb"OggS\0\x02.{12}\0{4}", re.DOTALL)
_ID3V2_HEADER = re.compile(rb"ID3[\2-\4]\0[\0\x10\x20\x40\x80\xc0][\0-\x7f]{4}")
_APE_HEADER = re.compile(rb"APETAGEX\xd0\x07\0\0.{11}[\xa0\xe0]", re.DOTALL)
_ID3V1_BYTES = 128
# The signature, and the header of the STREAMINFO block that has to follow it.
_FLAC_START = re.compile(rb"fLaC[\0\x80]\0\0\x22")
_FLAC_PROBES, _FLAC_SCANNED_BYTES = 16, 1 << 20


class Excerpt(io.RawIOBase):
    """Some ranges of a file's bytes, read as if they were the whole file."""

    def __init__(self, file: io.FileIO, ranges: Sequence[range]) -> None:
        self.name, self._file, self._ranges = file.name, file, ranges
        self._starts = [0, *itertools.accumulate(map(len, ranges))]
        self.size, self._position = self._starts[-1], 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        """A failed seek returns a code, as FFmpeg expects. PyAV would print an exception."""
        position = offset + (0, self._position, self.size)[whence]
        if position < 0:
            return -errno.EINVAL
        self._position = position
        return position

    def read(self, size: int = -1, /) -> bytes:
        data = self.read_at(self._position, self.size if size < 0 else size)
        self._position += len(data)
        return data

    def read_at(self, position: int, size: int) -> bytes:
        """Read without moving the position, which is FFmpeg's."""
        data = b""
        while len(data) < size and position < self.size:
            index = bisect.bisect_right(self._starts, position) - 1
            wanted = self._ranges[index][position - self._starts[index] :][: size - len(data)]
            if not (part := _read_at(self._file, wanted.start, len(wanted))):
                break
            data, position = data + part, position + len(part)
        return data


def links(file: io.FileIO, size: int) -> Sequence[range]:
    """The parts of a file that have to be opened one by one. Most files are one part."""
    head = _read_at(file, 0, 10)
    if head.startswith(b"OggS"):
        return _ogg_links(file, size)
    start = _id3v2_bytes(head) if _ID3V2_HEADER.match(head) else 0
    return _flac_links(file, size) if _FLAC_START.match(_read_at(file, start, 8)) else [range(size)]


def _ogg_links(file: io.FileIO, size: int) -> list[range]:
    """The complete Ogg files in a chain. FFmpeg stops at one with another rate or layout."""
    starts, end_of_page = [0], 0
    for position in _find(file, _OGG_FIRST_PAGE):
        # The first pages of streams that play together stand side by side.
        if position > end_of_page:
            starts.append(position)
        table = _read_at(file, position + 26, 256) or b"\0"
        end_of_page = position + 27 + table[0] + sum(table[1 : 1 + table[0]])
    return [range(*pair) for pair in itertools.pairwise([*starts, size])]


def _flac_links(file: io.FileIO, size: int) -> Sequence[range]:
    """The complete FLAC files in a joined one. FFmpeg would time them all by the first header."""
    if size > _FLAC_SCANNED_BYTES and _is_one_flac(file, size):
        return [range(size)]
    status = os.fstat(file.fileno())
    return _scan_flac(file.name, size, (status.st_ino, status.st_mtime_ns, status.st_ctime_ns))


@functools.lru_cache(maxsize=64)
def _scan_flac(name: str, size: int, _version: tuple[int, ...]) -> Sequence[range]:
    """Remembered, so that each window of a long file does not read all of it."""
    with io.FileIO(name) as file:
        later = [*_find(file, _FLAC_START)][1:]
    return tuple(range(*pair) for pair in itertools.pairwise([0, *later, size]))


def _is_one_flac(file: io.FileIO, size: int) -> bool:
    """Whether a few frames show that their numbers rise, up to the last that the header states."""
    head = _read_at(file, 0, 26)
    block, reach = int.from_bytes(head[10:12]), int.from_bytes(head[15:18]) + 256
    count = int.from_bytes(head[21:26]) % 2**36
    if not _FLAC_START.match(head) or not 0 < count <= block * 0x110000 or reach > _SCAN_BYTES:
        return False
    # Frame numbers are written as UTF-8, which sorts as they do.
    last = chr((count - 1) // block).encode(errors="surrogatepass")
    tail = _read_at(file, max(size - 2 * reach, 0), 2 * reach)
    if not (end := re.search(rb"(?s)\xff\xf8(.)(.)" + re.escape(last), tail)):
        return False
    # The last frame alone may have another size. All have its rate and its depth.
    rates = bytes(n for n in range(256) if n & 0x0F == end[1][0] & 0x0F and n >> 4)
    depths = bytes(n for n in range(0xB0) if n & 0x0F == end[2][0] & 0x0F)
    header = re.compile(rb"(?s)\xff\xf8[%b][%b](.{4})" % (re.escape(rates), re.escape(depths)))
    # Uneven steps cannot fall in with parts of one length.
    starts = (int(size * (n / _FLAC_PROBES) ** 1.5) for n in range(_FLAC_PROBES))
    found = (header.findall(_read_at(file, start, reach)) for start in starts)
    numbers = [each[0] for each in found if each]
    return len(numbers) > _FLAC_PROBES // 2 and numbers == sorted(numbers)


def mp3_frames(file: io.FileIO, size: int) -> list[range]:
    """What is left of an MP3 file without its tags, which FFmpeg would take for damaged frames."""
    ranges, start = [], 0
    for position in sorted([*_find(file, _ID3V2_HEADER), *_find(file, _APE_HEADER)]):
        header = _read_at(file, position, 16)
        if header.startswith(b"ID3"):
            length = _id3v2_bytes(header)
        else:
            length = 32 + int.from_bytes(header[12:16], "little")
        if position >= start:
            before = position - _ID3V1_BYTES
            has_id3v1 = before >= start and _read_at(file, before, 3) == b"TAG"
            ranges.append(range(start, before if has_id3v1 else position))
            start = position + length
    return [each for each in [*ranges, range(start, size)] if each]


def _id3v2_bytes(header: bytes) -> int:
    length = sum(byte << 7 * (3 - n) for n, byte in enumerate(header[6:10]))
    return length + (20 if header[5] & 0x10 else 10)


def _find(file: io.FileIO, pattern: re.Pattern[bytes]) -> Iterator[int]:
    start = 0
    while data := _read_at(file, start, _SCAN_BYTES + _LONGEST_MATCH):
        found = (match.start() for match in pattern.finditer(data))
        yield from (start + index for index in found if index < _SCAN_BYTES)
        start += _SCAN_BYTES


def _read_at(file: io.FileIO, position: int, size: int) -> bytes:
    file.seek(position)
    return file.read(size)
