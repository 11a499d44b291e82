"""What a file's bytes show and FFmpeg does not report.

That is the length that its header states, whether it is truncated, and where each part begins if it
was made by concatenating Ogg, FLAC or MP3 files.
"""

import bisect
import errno
import functools
import io
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import av
from av.container import InputContainer

from sonant.audio.shards import EmbeddedFile
from sonant.files import Stamp, stamp

RawFile = io.FileIO | EmbeddedFile

HEAD_BYTES = 1024
_MAX_OGG_PAGE_BYTES = 65_307
_MATROSKA, _MATROSKA_SEGMENT = b"\x1aE\xdf\xa3", b"\x18\x53\x80\x67"
# With its flags for the numbers of frames and of bytes set.
_XING = re.compile(rb"(?:Xing|Info)\0\0\0[\3\7\x0b\x0f].{4}(.{4})", re.DOTALL)
# Encoders differ in whether they count tags and the header's own frame.
_XING_SLACK_BYTES = 2048

_SCAN_BYTES, _LONGEST_MATCH = 1 << 18, 32
# The first page of a logical stream has the flag 2, and is number 0.
_OGG_FIRST_PAGE = re.compile(rb"OggS\0\x02.{12}\0{4}", re.DOTALL)
_ID3V2_HEADER = re.compile(rb"ID3[\2-\4]\0[\0\x10\x20\x40\x80\xc0][\0-\x7f]{4}")
_APE_HEADER = re.compile(rb"APETAGEX\xd0\x07\0\0.{11}[\xa0\xe0]", re.DOTALL)
_ID3V1_BYTES = 128
# The signature, and the header of the STREAMINFO block that has to follow it.
_FLAC_START = re.compile(rb"fLaC[\0\x80]\0\0\x22")
_FLAC_PROBES, _FLAC_SCANNED_BYTES = 16, 1 << 20


class FileView:
    """Some ranges of a file's bytes, which PyAV reads as if they were the whole file."""

    def __init__(self, file: RawFile, ranges: Sequence[range]) -> None:
        self.name, self._file, self._ranges = file.name, file, ranges
        self._starts = [0, *itertools.accumulate(map(len, ranges))]
        self.size, self._position = self._starts[-1], 0

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        """A failed seek returns a code, as FFmpeg expects. PyAV would print an exception."""
        position = offset + (0, self._position, self.size)[whence]
        if position < 0:
            return -errno.EINVAL
        self._position = position
        return position

    def read(self, size: int, /) -> bytes:
        data = self.read_at(self._position, size)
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


def format_name(container: InputContainer) -> str:
    """FFmpeg's name for the format: "mov" stands for MP4 too, and "matroska" for WebM."""
    return container.format.name.partition(",")[0]


def start_seconds(stream: av.stream.Stream) -> float:
    """The first timestamp of a track."""
    return float((stream.start_time or 0) * (stream.time_base or 0))


def header_seconds(file: FileView, container: InputContainer, stream: av.AudioStream) -> float:
    """Where the track ends on a player's clock, or 0 where FFmpeg only estimates that."""
    name, origin = format_name(container), (container.start_time or 0) / av.time_base
    seconds = float((stream.duration or 0) * (stream.time_base or 0))
    if name == "nistsphere":
        count = re.search(rb"sample_count -i (\d{1,18})", file.read_at(0, HEAD_BYTES))
        return int(count[1]) / max(stream.codec_context.sample_rate, 1) if count else 0.0
    if name == "matroska" and len(container.streams) == 1:
        return max((container.duration or 0) - (container.start_time or 0), 0) / av.time_base
    if name == "mov" and seconds:
        return seconds + round(max(start_seconds(stream) - origin, 0), 5)
    # Only the MP3 header that gives the codec delay also gives the length, and only of its part.
    if name == "mp3" and stream.start_time:
        sizes = _mp3_part_sizes(file)
        return 0.0 if sizes and sizes[0] < file.size - _XING_SLACK_BYTES else seconds
    # A part copied out of a FLAC file keeps the header of the whole, and its frames' numbers.
    if name == "flac":
        return max(seconds - origin, 0.0)
    return seconds if name in {"aiff", "au", "wv"} else 0.0


def is_truncated(file: FileView, name: str) -> bool | None:
    """Whether the end of a file in the format `name` is missing. None if the bytes do not tell."""
    head = file.read_at(0, HEAD_BYTES)
    if head.startswith((b"RF64", b"RIFF")):
        return _is_wav_truncated(head, file.size)
    if head.startswith(b"OggS"):
        return _is_ogg_truncated(file, is_from_ffmpeg=b"Lavf" in head)
    if head.startswith(_MATROSKA):
        return _is_matroska_truncated(head, file.size)
    if name == "mp3" and len(sizes := _mp3_part_sizes(file)) > 1:
        return sum(sizes) - file.size > max(sizes[-1] // 16, _XING_SLACK_BYTES)
    return None


def _is_wav_truncated(head: bytes, size: int) -> bool:
    """FFmpeg shortens a WAV's length to fit the file, so the header has to be read here."""
    stated = int.from_bytes(head[20:28] if head.startswith(b"RF64") else head[4:8], "little")
    # A program that writes to a pipe cannot know the size, and puts about 2**31 or 2**32.
    is_placeholder = min(abs(stated - 2**31), abs(stated - 2**32)) < 2**17
    return stated > size and not is_placeholder


def _is_ogg_truncated(file: FileView, *, is_from_ffmpeg: bool) -> bool:
    """Ogg states no length, but it ends on a whole page with the end-of-stream flag.

    The parts that FFmpeg's segment muxer writes lack the flag, and end on a whole packet.
    """
    tail = file.read_at(max(file.size - _MAX_OGG_PAGE_BYTES, 0), _MAX_OGG_PAGE_BYTES)
    page = tail.rpartition(b"OggS\0")[2]
    if len(page) < 22:
        return True
    flags, num_segments = page[0], page[21]
    sizes = page[22 : 22 + num_segments]
    missing = 22 + num_segments + sum(sizes) - len(page)
    if flags & 4:
        return missing > 0
    return not is_from_ffmpeg or missing != 0 or sizes.endswith(b"\xff")


def _is_matroska_truncated(head: bytes, size: int) -> bool | None:
    """The size of the segment is a number whose leading zeros say how many bytes it takes."""
    before, _, after = head.partition(_MATROSKA_SEGMENT)
    if len(after) < 8 or not after[0]:
        return None
    width = 9 - after[0].bit_length()
    unknown = (1 << 7 * width) - 1  # As a browser or a live recorder leaves it.
    stated = int.from_bytes(after[:width]) & unknown
    return None if stated == unknown else len(before) + 4 + width + stated > size


def _mp3_part_sizes(file: FileView) -> list[int]:
    """The size that the Xing header of each concatenated file states, up to one that has none."""
    sizes, position = [], 0
    while header := _XING.search(file.read_at(position, 192)):  # Past an ID3v1 tag, if any.
        if (size := int.from_bytes(header[1])) < 192:
            break
        sizes.append(size)
        position += size + _ID3V1_BYTES * (file.read_at(position, 3) == b"TAG")
    return sizes


def find_parts(file: RawFile, size: int) -> list[range]:
    """The byte ranges that have to be opened one by one. Most files are one part."""
    head = _read_at(file, 0, 10)
    tag_bytes = _id3v2_bytes(head) if _ID3V2_HEADER.match(head) else 0
    is_flac = _FLAC_START.match(_read_at(file, tag_bytes, 8))
    starts = [0]
    if head.startswith(b"OggS"):
        starts += _later_ogg_starts(file)
    elif is_flac and isinstance(file, EmbeddedFile):
        starts += list(_find(file, _FLAC_START))[1:]
    elif is_flac and (size <= _FLAC_SCANNED_BYTES or not _is_one_flac(file, size)):
        starts += _later_flac_starts(file.name, stamp(Path(file.name)))
    return [range(*pair) for pair in itertools.pairwise([*starts, size])]


def _later_ogg_starts(file: RawFile) -> Iterator[int]:
    """FFmpeg would stop at a file in the chain that has another rate or layout."""
    end_of_page = 0
    for position in _find(file, _OGG_FIRST_PAGE):
        # The first pages of streams that play together stand side by side.
        if position > end_of_page:
            yield position
        table = _read_at(file, position + 26, 256) or b"\0"
        end_of_page = position + 27 + table[0] + sum(table[1 : 1 + table[0]])


@functools.lru_cache(maxsize=64)  # So that each window of a long file does not read all of it.
def _later_flac_starts(name: str, _version: Stamp | None) -> tuple[int, ...]:
    """FFmpeg would time all the files in a concatenated one by the first header."""
    with io.FileIO(name) as file:
        return tuple(_find(file, _FLAC_START))[1:]


def _is_one_flac(file: RawFile, size: int) -> bool:
    """Whether the numbers of a few sampled frames rise to the last one that the header states."""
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
    # The steps are uneven, so that they cannot coincide with parts of equal length.
    starts = (int(size * (n / _FLAC_PROBES) ** 1.5) for n in range(_FLAC_PROBES))
    found = (header.findall(_read_at(file, start, reach)) for start in starts)
    numbers = [each[0] for each in found if each]
    return len(numbers) > _FLAC_PROBES // 2 and numbers == sorted(numbers)


def mp3_frames(file: RawFile, size: int) -> list[range]:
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


def _find(file: RawFile, pattern: re.Pattern[bytes]) -> Iterator[int]:
    start = 0
    while data := _read_at(file, start, _SCAN_BYTES + _LONGEST_MATCH):
        found = (match.start() for match in pattern.finditer(data))
        yield from (start + index for index in found if index < _SCAN_BYTES)
        start += _SCAN_BYTES


def _read_at(file: RawFile, position: int, size: int) -> bytes:
    file.seek(position)
    return file.read(size)
