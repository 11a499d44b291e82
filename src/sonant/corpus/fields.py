"""One entry of a corpus: its fields as they are written, and the utterance that they give."""

import functools
import math
import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from sonant.errors import CorpusError
from sonant.records import Utterance

# The JSON keys for the path of a recording: Sonant's, NeMo's three, and Hugging Face's.
AUDIO_KEYS = ("audio", "audio_filepath", "audio_filename", "audio_file", "file_name")
# NaN is how a table's empty cell gets written to JSON.
BLANKS = (None, "", b"NaN")

_CONTROL = re.compile(r"[\x00-\x1f]")
_SURROGATE = re.compile(r"[\ud800-\udfff]")
# Python keeps the bytes of a file's name that are not UTF-8 as U+DC80 to U+DCFF.
_SURROGATE_IN_A_NAME = re.compile(r"[\ud800-\udc7f\udd00-\udfff]")
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")
_WINDOWS_ROOT = re.compile(r"[A-Za-z]:[\\/]|\\\\")


class EntryError(ValueError):
    """What is wrong with one entry. The reader of a form adds the file and the line."""

    def at(self, path: Path, place: str) -> CorpusError:
        return CorpusError(f"{path}, {place}: {self}")


class Row(NamedTuple):
    """An utterance with all the fields of its entry, from which its split and channel are read.

    Attributes:
        place: Such as "line 3".
        values: One for each of the first `keys`. A number is the bytes that spell it, so that it
            can be written again unchanged. A JSON object is a tuple of pairs.
        paths: The index of each value that was read as a path, with the file that it names.
    """

    utterance: Utterance
    place: str
    keys: tuple[str, ...]
    values: Sequence[object]
    paths: tuple[tuple[int, Path], ...] = ()

    def get(self, *names: str) -> object:
        """The value under the first of these plain names that has one, or None."""
        for index in _key_indices(self.keys, names):
            if index < len(self.values) and self.values[index] not in BLANKS:
                return self.values[index]
        return None

    def has_keys(self, *names: str) -> bool:
        return len(_key_indices(self.keys, names)) >= len(names)


def make_utterance(
    fields: Mapping[str, str], folder: Path, *, locate: Callable[[Path, str], Path] | None = None
) -> Utterance:
    """Build an utterance from fields named as its attributes are.

    Args:
        fields: `audio` is required. A blank value counts as absent, except for `text`.
        folder: The absolute folder at which a relative `audio` starts.
        locate: May find the recording elsewhere, given that path and the field as it is written.
    """
    for name, value in fields.items():
        halves = _SURROGATE_IN_A_NAME if name in ("audio", "id") else _SURROGATE
        if not value.isascii() and halves.search(value):
            raise EntryError(f'"{name}" holds half of a \\u surrogate pair. Retype that character.')
    audio = _audio_path(fields.get("audio", ""), folder)
    offset = parse_seconds("offset", fields.get("offset", ""))
    path = _home(audio) if audio.startswith("~/") else _joined(folder, audio)
    speaker = fields.get("speaker", "").strip()
    id = fields.get("id", "").strip() or (audio if offset is None else f"{audio}@{offset}")
    return Utterance(
        id=id if id.isascii() else name_as_id(id),
        audio=locate(path, fields["audio"]) if locate else path,
        text=fields.get("text"),
        speaker=sys.intern(speaker) if speaker else None,
        duration=parse_seconds("duration", fields.get("duration", "")),
        offset=offset,
    )


# Times repeat, and sharing the floats saves tens of megabytes on a large corpus.
@functools.lru_cache(maxsize=1 << 14)
def parse_seconds(name: str, value: str) -> float | None:
    """The time in the field `name`, or None if it is blank."""
    if not value.strip():
        return None
    try:
        seconds = float(value)
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < math.inf:
        raise EntryError(
            f'"{name}" is {value[:40]!r}. Give seconds from 0 up, with a decimal point, as in 1.5'
        )
    return seconds


def seconds_between(start: str, end: str) -> str:
    """The `duration` field of a part that is given by its two ends."""
    first, last = parse_seconds("start", start) or 0, parse_seconds("end", end) or 0
    if last <= first:
        raise EntryError(f"it ends at {last:g} s and starts at {first:g} s. Give a later end.")
    return str(round(last - first, 9))


def refuse_command(recording: str, command: str) -> EntryError:
    """The error for a recording that only a shell command would give."""
    return EntryError(
        f"the recording {recording[:100]!r} is a command, {command[:80]!r}, and commands are never "
        "run. Save its output as an audio file, and give that file's path in its place."
    )


def name_as_id(name: str) -> str:
    """A file's name as an id, with the bytes that are not UTF-8 escaped."""
    return name.encode(errors="backslashreplace").decode()


def as_text(value: object) -> str | None:
    """A string or a number as it was written. None for NaN, and for any other type."""
    if isinstance(value, bytes):
        return None if value == b"NaN" else value.decode()
    return value if isinstance(value, str) else None


def plain_name(title: str) -> str:
    """A key or a column's title without its case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", title[:100].lower())


@functools.lru_cache(maxsize=1 << 8)
def _key_indices(keys: tuple[str, ...], names: tuple[str, ...]) -> list[int]:
    plain = list(map(plain_name, keys))
    return [index for name in names for index, key in enumerate(plain) if key == name]


def _audio_path(written: str, folder: Path) -> str:
    if not (audio := written.strip()):
        raise EntryError('"audio" is missing or empty. Give the path of the recording.')
    if audio == written and audio.isprintable() and ":" not in audio and "\\" not in audio:
        return audio
    # What looks like a mistake may be the file's real name.
    if os.name != "nt" and os.path.lexists(folder / written):
        return written
    if _CONTROL.search(audio):
        raise EntryError(
            f"the path {audio!r} holds a control character, as when a backslash makes \\t or \\n. "
            "Write it with forward slashes."
        )
    if _URL.match(audio):
        raise EntryError(f"{audio} is a URL. Download the recording and give its path.")
    if os.name != "nt" and _WINDOWS_ROOT.match(audio):
        raise EntryError(
            f"{audio} is a place on a Windows machine. Give the path from this file's folder."
        )
    return audio.replace("\\", "/")


# The parts of a long recording share one path, which is the costliest thing in an utterance.
@functools.lru_cache(maxsize=1 << 12)
def _joined(folder: Path, audio: str) -> Path:
    return folder / audio


def _home(audio: str) -> Path:
    try:
        return Path(audio).expanduser()
    except RuntimeError as error:
        raise EntryError(f"there is no home folder for {audio}. Give the full path.") from error
