"""The hidden file that says what each result in a folder was made from.

A line is appended before each result is written. It counts only for a file with the content that it
states, so a kill at any moment leaves the two in agreement. It holds no name, path or text.
"""

import contextlib
import hashlib
import json
import os
from pathlib import Path

import msgspec

from sonant.files import lock, stamp, writing

NAME = ".sonant-results"
_DIGITS, _BLOCK_BYTES = 24, 1 << 20
# A header states the length, and an encoder ends its last frames otherwise than it goes on.
_HEAD_BYTES, _TAIL_BYTES = 4_096, 32_768


class Entry(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """How one result was made. A stamp is a quick way to see that files are as they were.

    Attributes:
        name: The digest of the result's file name.
        content: That of its bytes.
        command: The command that wrote it.
        path: That of the recording's absolute path.
        recording: That of the recording's bytes, or empty if they changed while they were read.
        size: The number of those bytes.
        middle: The digest of all but their ends, which a truncated recording shares with the whole.
        settings: That of the model's files, the language model and the options.
    """

    name: str
    content: str
    command: str
    path: str
    recording: str
    size: int
    middle: str
    recording_stamp: str
    settings: str
    settings_stamp: str


class Ledger:
    """The entries of one folder. Several processes may share it."""

    def __init__(self, folder: Path) -> None:
        self._path, self._read_bytes = folder / NAME, 0
        self._entries: dict[str, dict[str, Entry]] = {}

    def entries(self, name: str) -> dict[str, Entry]:
        """The latest entry for each content that a file of this name has been given."""
        with contextlib.suppress(FileNotFoundError), self._path.open("rb") as file:
            file.seek(self._read_bytes)
            added = file.read()
            # Another process may be in the middle of the last line, so that is read again.
            self._read_bytes += max(added.rfind(b"\n"), 0)
            for line in added.split(b"\n"):
                with contextlib.suppress(ValueError):  # A kill or a full disk cut it short.
                    entry = msgspec.json.decode(line, type=Entry)
                    self._entries.setdefault(entry.name, {})[entry.content] = entry
        return self._entries.get(digest(name), {})

    def append(self, entry: Entry, *, durable: bool) -> None:
        """If `durable`, the entry is on the disk when this returns."""
        with writing(self._path), self._path.open("ab") as file:
            lock(file)  # Appends to a network file system can overlap.
            # The line break comes first, to end any line that was cut short.
            file.write(b"\n" + msgspec.json.encode(entry))
            file.flush()
            if durable:
                os.fsync(file.fileno())


def digest(value: object) -> str:
    """The digest of bytes, or of anything that JSON can hold."""
    content = value if isinstance(value, bytes) else json.dumps(value, sort_keys=True).encode()
    return hashlib.sha256(content).hexdigest()[:_DIGITS]


def file_digest(path: Path) -> str:
    """The digest of a file's bytes. It is empty for a pipe, and for what cannot be read."""
    with contextlib.suppress(OSError):  # Whatever uses the file says what is wrong with it.
        if path.is_file():
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()[:_DIGITS]
    return ""


def middle_digest(path: Path, size: int) -> str:
    """Of a file's first `size` bytes, without the ends that change as a recording grows."""
    start, stop = min(size // 4, _HEAD_BYTES), size - min(size // 4, _TAIL_BYTES)
    found = hashlib.sha256()
    with contextlib.suppress(OSError), path.open("rb") as file:  # As in `file_digest`.
        file.seek(start)
        for place in range(start, stop, _BLOCK_BYTES):
            found.update(file.read(min(_BLOCK_BYTES, stop - place)))
    return found.hexdigest()[:_DIGITS]


def file_stamp(path: Path) -> str:
    """A digest that changes whenever the file does, and needs no reading."""
    return digest(stamp(path))
