"""Recordings that are given as bytes or as an open file, and so have no path of their own.

FFmpeg must seek, and some files are read twice. So the bytes are copied to a temporary file, which
lasts as long as anything holds its `GivenFile`. Messages call it by its `path`, such as <stdin>.
"""

import hashlib
import io
import itertools
import tempfile
import weakref
from pathlib import Path
from typing import IO, Any

from sonant.errors import UsageError
from sonant.files import writing

_BY_PATH: "weakref.WeakValueDictionary[Path, GivenFile]" = weakref.WeakValueDictionary()
_BLOCK_BYTES = 1 << 20
_NUMBERS = itertools.count(1)


class GivenFile:
    """An open file is read from where it stands to its end, and is left open.

    Attributes:
        stem: That of the open file's name, if it has one.
        digest: The SHA-256 of its bytes.
    """

    def __init__(self, source: bytes | bytearray | IO[bytes]) -> None:
        file = io.BytesIO(source) if isinstance(source, bytes | bytearray) else source
        if (
            isinstance(file, io.TextIOBase)
            or getattr(file, "closed", False)
            or _is_write_only(file)
        ):
            raise UsageError('Audio must be in a file that is open to read bytes: use mode "rb".')
        name = getattr(file, "name", None)
        label = Path(name).name.strip("<>") if isinstance(name, str) else "audio"
        self.stem = Path(name).stem if isinstance(name, str) and name != "<stdin>" else None
        self.path = Path("<stdin>")
        if label != "stdin" or self.path in _BY_PATH:
            self.path = Path(f"<{label} #{next(_NUMBERS)}>")
        # FFmpeg takes the suffix as a hint.
        self._copy = tempfile.NamedTemporaryFile(suffix=Path(label).suffix[:16])  # noqa: SIM115
        weakref.finalize(self, self._copy.close)
        digest = hashlib.sha256()
        while block := file.read(_BLOCK_BYTES):
            digest.update(block)
            with writing(self._copy.name):
                self._copy.write(block)
                self._copy.flush()
        self.digest = digest.hexdigest()
        _BY_PATH[self.path] = self


def _is_write_only(file: object) -> bool:
    return isinstance(file, io.IOBase) and file.writable() and not file.readable()


def as_given(audio: Any) -> Any:
    """A `GivenFile` for bytes or an open file, and anything else as it is."""
    is_given = isinstance(audio, bytes | bytearray) or hasattr(audio, "read")
    return GivenFile(audio) if is_given else audio


def on_disk(path: Path) -> Path:
    """The file that has a recording's bytes."""
    given = _BY_PATH.get(path)
    return Path(given._copy.name) if given else path
