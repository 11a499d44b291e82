"""What a file says of its own length, and whether its bytes show that it was cut short."""

import re

import av
from av.container import InputContainer

from sonant.audio.joins import Excerpt

HEAD_BYTES = 1024
_MAX_OGG_PAGE_BYTES = 65_307
_MATROSKA, _MATROSKA_SEGMENT = b"\x1aE\xdf\xa3", b"\x18\x53\x80\x67"
# With its flags for the numbers of frames and of bytes set.
_XING = re.compile(rb"(?:Xing|Info)\0\0\0[\3\7\x0b\x0f].{4}(.{4})", re.DOTALL)
# Encoders differ in whether they count tags and the header's own frame.
_XING_SLACK_BYTES = 2048


def format_name(container: InputContainer) -> str:
    """FFmpeg's name for the format: "mov" stands for MP4 too, and "matroska" for WebM."""
    return container.format.name.partition(",")[0]


def header_seconds(file: Excerpt, container: InputContainer, stream: av.AudioStream) -> float:
    """Where the track ends on a player's clock, or 0 where FFmpeg only estimates that."""
    name, origin = format_name(container), (container.start_time or 0) / av.time_base
    seconds = float((stream.duration or 0) * (stream.time_base or 0))
    if name == "nistsphere":
        count = re.search(rb"sample_count -i (\d{1,18})", file.read_at(0, HEAD_BYTES))
        return int(count[1]) / max(stream.codec_context.sample_rate, 1) if count else 0.0
    if name == "matroska" and len(container.streams) == 1:
        return max((container.duration or 0) - (container.start_time or 0), 0) / av.time_base
    if name == "mov" and seconds:
        lead = float((stream.start_time or 0) * (stream.time_base or 0)) - origin
        return seconds + round(max(lead, 0), 5)
    # Only the MP3 header that gives the codec delay also gives the length, and only of its part.
    if name == "mp3" and stream.start_time:
        sizes = _mp3_part_sizes(file)
        return 0.0 if sizes and sizes[0] < file.size - _XING_SLACK_BYTES else seconds
    # A part copied out of a FLAC file keeps the header of the whole, and its frames' numbers.
    if name == "flac":
        return max(seconds - origin, 0.0)
    return seconds if name in {"aiff", "au", "wv"} else 0.0


def is_cut(file: Excerpt, name: str) -> bool | None:
    """Whether the end of a file in the format `name` is missing. None if the bytes do not tell."""
    head = file.read_at(0, HEAD_BYTES)
    if head.startswith((b"RF64", b"RIFF")):
        return _is_wav_cut(head, file.size)
    if head.startswith(b"OggS"):
        return _is_ogg_cut(file, is_from_ffmpeg=b"Lavf" in head)
    if head.startswith(_MATROSKA):
        return _is_matroska_cut(head, file.size)
    if name == "mp3" and len(sizes := _mp3_part_sizes(file)) > 1:
        return sum(sizes) - file.size > max(sizes[-1] // 16, _XING_SLACK_BYTES)
    return None


def _is_wav_cut(head: bytes, size: int) -> bool:
    """FFmpeg shortens a WAV's length to fit the file, so the header has to be read here."""
    stated = int.from_bytes(head[20:28] if head.startswith(b"RF64") else head[4:8], "little")
    # A program that writes to a pipe cannot know the size, and puts about 2**31 or 2**32.
    is_placeholder = min(abs(stated - 2**31), abs(stated - 2**32)) < 2**17
    return stated > size and not is_placeholder


def _is_ogg_cut(file: Excerpt, *, is_from_ffmpeg: bool) -> bool:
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


def _is_matroska_cut(head: bytes, size: int) -> bool | None:
    """The size of the segment is a number whose leading zeros say how many bytes it takes."""
    before, _, after = head.partition(_MATROSKA_SEGMENT)
    if len(after) < 8 or not after[0]:
        return None
    width = 9 - after[0].bit_length()
    unknown = (1 << 7 * width) - 1  # As a browser or a live recorder leaves it.
    stated = int.from_bytes(after[:width]) & unknown
    return None if stated == unknown else len(before) + 4 + width + stated > size


def _mp3_part_sizes(file: Excerpt) -> list[int]:
    """The bytes that the Xing header of each joined file states, for as long as they have one."""
    sizes, position = [], 0
    while header := _XING.search(file.read_at(position, 192)):  # Past an ID3v1 tag, if any.
        if (size := int.from_bytes(header[1])) < 192:
            break
        sizes.append(size)
        position += size + 128 * (file.read_at(position, 3) == b"TAG")
    return sizes
