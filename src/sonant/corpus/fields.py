"""From the named fields of one entry, as people type them, to an utterance."""

import functools
import math
import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path

from sonant.errors import CorpusError
from sonant.records import Utterance

_CONTROL = re.compile(r"[\x00-\x1f]")
_SURROGATE = re.compile(r"[\ud800-\udfff]")
# Python keeps the bytes of a file's name that are not UTF-8 as U+DC80 to U+DCFF.
_SURROGATE_IN_A_NAME = re.compile(r"[\ud800-\udc7f\udd00-\udfff]")
_TIME_WORD = re.compile(r"(?<![a-z])(start|begin|onset|end|stop)(time|sample|frame|ms)?s?(?![a-z])")
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")
_WINDOWS_ROOT = re.compile(r"[A-Za-z]:[\\/]|\\\\")


class EntryError(ValueError):
    """What is wrong with one entry. The reader of a form adds the file and the line."""

    def at(self, path: Path, place: str) -> CorpusError:
        return CorpusError(f"{path}, {place}: {self}")


def make_utterance(fields: Mapping[str, str], folder: Path) -> Utterance:
    """Build an utterance from fields named as its attributes are.

    Args:
        fields: `audio` is required. A blank value counts as absent, except for `text`.
        folder: The absolute folder at which a relative `audio` starts.
    """
    for name, value in fields.items():
        halves = _SURROGATE_IN_A_NAME if name in ("audio", "id") else _SURROGATE
        if not value.isascii() and halves.search(value):
            raise EntryError(f'"{name}" holds half of a \\u surrogate pair. Retype that character.')
    audio = _audio_path(fields.get("audio", ""), folder)
    offset = parse_seconds("offset", fields.get("offset", ""))
    speaker = fields.get("speaker", "").strip()
    id = fields.get("id", "").strip() or (audio if offset is None else f"{audio}@{offset}")
    return Utterance(
        id=id if id.isascii() else name_as_id(id),
        audio=_home(audio) if audio.startswith("~/") else _joined(folder, audio),
        text=fields.get("text"),
        speaker=sys.intern(speaker) if speaker else None,
        duration=parse_seconds("duration", fields.get("duration", "")),
        offset=offset,
    )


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


@functools.lru_cache(maxsize=1 << 8)
def suggests_a_time(name: str) -> bool:
    """Whether a key or column that is not known may say where an utterance starts or ends."""
    # `align --clips` notes where each clip was cut from, as "source_start".
    return not name.startswith("source_") and bool(_TIME_WORD.search(name.lower()))


def _audio_path(typed: str, folder: Path) -> str:
    if not (audio := typed.strip()):
        raise EntryError('"audio" is missing or empty. Give the path of the recording.')
    if audio == typed and audio.isprintable() and ":" not in audio and "\\" not in audio:
        return audio
    # What looks like a slip may be the file's real name.
    if os.name != "nt" and os.path.lexists(folder / typed):
        return typed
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
