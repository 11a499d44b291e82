"""What each result in `--output-dir` was made from, and so whether to skip, redo or keep it.

Each folder has a hidden log, and an entry is appended to it before each result is written. An entry
applies only to a file with the content that it states, so a kill at any moment leaves the log and
the files consistent. The log holds only hashes: no name, path or text.

A digest is a hash of content. A stamp is a hash of a file's inode, size and times: if it is
unchanged, the file need not be read.
"""

import contextlib
import copy
import functools
import hashlib
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

import msgspec

from sonant import files
from sonant.catalog import local_folder
from sonant.decode.options import language_code
from sonant.errors import ModelError, warn

LOG_NAME = ".sonant-results"
_DIGEST_DIGITS, _BLOCK_BYTES = 24, 1 << 20
# As a recording grows, its header gets a new length and its last frames are encoded differently.
_HEAD_BYTES, _TAIL_BYTES = 4_096, 32_768
_FIX = "Move or delete it to have a new one made, or give another --output-dir."


class LogEntry(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """How one result was made. The order of the fields is the log's format.

    Attributes:
        name: The digest of the result's file name.
        content: The digest of the result's bytes.
        path: The digest of the recording's absolute path.
        recording: The digest of the recording's bytes, or empty if they changed during the run.
        size: The number of those bytes.
        middle: The digest of all but their ends, which a truncated recording shares with the whole.
        settings: The digest of the model's files, the language model and the options.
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


class ResultSettings:
    """All that decides a result, apart from its recording.

    Options are hashed by name and value. Those that are unset are left out, so that a new option
    does not make earlier results stale. The digest has the family's defaults in place of an unset
    precision and `vad`. The stamp does without them, since it must not import JAX.
    """

    def __init__(self, command: str, model: str, **options: Any) -> None:
        del options["batch_seconds"]  # It changes no result.
        if options.get("language") is not None:
            options["language"] = language_code(options["language"])
        options["hotwords"] = sorted(options.get("hotwords") or ()) or None
        self.command, self._model = command, _ModelFiles(model, options.pop("lm", None))
        self.options = {name: value for name, value in options.items() if value is not None}

    def extended(self, options: Mapping[str, Any]) -> Self:
        """With those of one format, or of one part of a recording. The model is read only once."""
        other = copy.copy(self)
        other.options = self.options | {k: x for k, x in options.items() if x is not None}
        return other

    def matching_stamp(self, entry: LogEntry) -> str | None:
        """Today's stamp, if `entry` has these settings. Files that are untouched are not read."""
        stamps = self._model.local_stamps
        if stamps is not None and entry.settings_stamp == _digest([self.options, stamps]):
            return entry.settings_stamp
        digest, stamp = self.fingerprint()
        return stamp if entry.settings == digest else None

    def fingerprint(self) -> tuple[str, str]:
        """The digest and the stamp. This reads the model, and downloads it if need be."""
        stamps, digests, defaults = self._model.contents
        options = defaults | self.options
        if not options["vad"] or self.command == "align":
            del options["vad"]  # As in the logs from before it existed.
        return _digest([options, digests]), _digest([self.options, stamps])


class _ModelFiles:
    """Those of a model, and any language model."""

    def __init__(self, model: str, lm: Path | None) -> None:
        self._model, self._lm = model, lm

    @functools.cached_property
    def contents(self) -> tuple[list[str], list[str], dict[str, Any]]:
        """Their stamps and digests, and the family's default options."""
        from sonant.loading import default_options
        from sonant.store.locate import locate

        paths = self._files(folder := locate(self._model))
        stamps, defaults = list(map(_file_stamp, paths)), default_options(folder)
        return stamps, list(map(_model_file_digest, paths)), defaults

    @functools.cached_property
    def local_stamps(self) -> list[str] | None:
        """Found without `sonant.store`, which imports JAX."""
        with contextlib.suppress(ModelError):  # Loading the model says what is wrong with it.
            if folder := local_folder(self._model):
                return list(map(_file_stamp, self._files(folder)))
        return None

    def _files(self, model: Path) -> list[Path]:
        weights = [*model.glob("[!.]*.safetensors")] or [*model.glob("[!.]*.bin")]
        found = sorted([*model.glob("[!.]*.json"), *weights])
        return found + ([] if self._lm is None else [self._lm])


class ResultLog:
    """The entries of one folder. Several processes may share it."""

    def __init__(self, folder: Path) -> None:
        files.clear_leftovers(folder)
        self._path, self._read_bytes = folder / LOG_NAME, 0
        self._entries: dict[str, dict[str, LogEntry]] = {}

    def entries(self, name: str) -> dict[str, LogEntry]:
        """The latest entry for each content that a file of this name has had."""
        with contextlib.suppress(FileNotFoundError), self._path.open("rb") as file:
            file.seek(self._read_bytes)
            added = file.read()
            # Another process may be in the middle of the last line, so that is read again.
            self._read_bytes += max(added.rfind(b"\n"), 0)
            for line in added.split(b"\n"):
                with contextlib.suppress(ValueError):  # A kill or a full disk cut it short.
                    entry = msgspec.json.decode(line, type=LogEntry)
                    self._entries.setdefault(entry.name, {})[entry.content] = entry
        return self._entries.get(_digest(name), {})

    def append(self, entry: LogEntry, *, durable: bool) -> None:
        """If `durable`, the entry is on the disk when this returns."""
        with files.writing(self._path), self._path.open("ab") as file:
            files.lock(file)  # Appends to a network file system can overlap.
            # The line break comes first, to end any line that was cut short.
            file.write(b"\n" + msgspec.json.encode(entry))
            file.flush()
            if durable:
                os.fsync(file.fileno())


class Conflict(Exception):
    """A file is in the way of a result, and must not be replaced."""


class ResultFile:
    """The file for a recording's result, as it was found before the work."""

    def __init__(
        self,
        path: Path,
        *,
        recording: Path,
        settings: ResultSettings,
        log: ResultLog,
        name: Path | None = None,
    ) -> None:
        """`name` is what messages call a `recording` that is a temporary copy."""
        self.name = name or recording
        self.path, self.recording, self._settings, self._log = path, recording, settings, log
        self._output, self._recording_stamp = files.OutputFile(path), _file_stamp(recording)

    def inspect(self) -> Literal["new", "stale", "done"]:
        """Decide what to do with the file, or raise a `Conflict`. Nothing of the user's is changed.

        It is stale if Sonant made it with other settings, or while the recording was truncated.
        """
        path, recording = self.path, self.recording
        if not os.path.lexists(path):
            return "new"

        def conflict(reason: str, fix: str = _FIX) -> Conflict:
            return Conflict(f"{path} {reason}, so it stays, and {self.name} gets no result. {fix}")

        # The file is read before the log, since another run may be writing: its entry comes first.
        content, entries = _file_digest(path), self._log.entries(path.name)
        if (entry := entries.get(content)) is None:
            known = "was changed after Sonant wrote it"
            raise conflict(known if entries else "exists, and Sonant has no record of writing it")
        if entry.command != self._settings.command:
            raise conflict(f"is a result of `sonant {entry.command}`")
        is_untouched = entry.recording and entry.recording_stamp == self._recording_stamp
        if not (found := entry.recording if is_untouched else _recording_digest(recording)):
            error = f"{recording} is missing or cannot be read, so {path} stays. Check the path."
            raise Conflict(error)
        if found != entry.recording and not _has_grown(recording, entry):
            raise conflict("is the result of another recording")
        if found == entry.recording and (settings_stamp := self._settings.matching_stamp(entry)):
            self._update_stamps(entry, settings_stamp)
            return "done"
        if reason := files.why_not_replaceable(path):
            raise conflict("is out of date", f"It cannot be replaced: {reason}.")
        return "stale"

    def write(self, content: bytes) -> None:
        """Log the result, and then write it.

        Raises:
            WriteError: It cannot be written, or its file appeared or changed during the run.
        """
        try:
            if self._output.has_changed():
                raise self._output.conflict()
            entry = self._entry(content)
            with files.writing(self.path):
                self.path.parent.mkdir(parents=True, exist_ok=True)
                self._log.append(entry, durable=True)
            self._output.write(content)
        except files.WriteError:
            # It is no error if a concurrent run has written the same result first.
            self._recording_stamp = _file_stamp(self.recording)
            with contextlib.suppress(Conflict):
                if self._output.has_changed() and self.inspect() == "done":
                    return
            raise

    def _entry(self, content: bytes) -> LogEntry:
        recording = self.recording
        found = _recording_digest(recording)
        size = recording.stat().st_size if found else 0
        middle = _middle_digest(recording, size)
        if _file_stamp(recording) != self._recording_stamp:
            warn(f"{recording} changed during the run. Run again, to be sure of {self.path}.")
            found = ""
        settings, settings_stamp = self._settings.fingerprint()
        return LogEntry(
            name=_digest(self.path.name),
            content=_digest(content),
            command=self._settings.command,
            path=_path_digest(recording),
            recording=found,
            size=size,
            middle=middle,
            recording_stamp=self._recording_stamp,
            settings=settings,
            settings_stamp=settings_stamp,
        )

    def _update_stamps(self, entry: LogEntry, settings_stamp: str) -> None:
        """Log files that were moved or touched, so that the next run need not read them."""
        updated = msgspec.structs.replace(
            entry,
            path=_path_digest(self.recording),
            recording_stamp=self._recording_stamp,
            settings_stamp=settings_stamp,
        )
        if updated != entry:
            with contextlib.suppress(files.WriteError):  # The result is done all the same.
                self._log.append(updated, durable=False)


def _has_grown(recording: Path, entry: LogEntry) -> bool:
    """Whether `entry` was made from a truncated copy of this recording.

    The same path is not enough: a recorder's memory card has the same names every day.
    """
    if entry.path != _path_digest(recording):
        return False
    # One that changed while it was read may have had its whole size by then.
    is_longer = not entry.recording or recording.stat().st_size > entry.size
    return is_longer and entry.middle == _middle_digest(recording, entry.size)


def _digest(value: object) -> str:
    """The digest of bytes, or of anything that JSON can hold."""
    content = value if isinstance(value, bytes) else json.dumps(value, sort_keys=True).encode()
    return hashlib.sha256(content).hexdigest()[:_DIGEST_DIGITS]


def _file_digest(path: Path) -> str:
    """The digest of a file's bytes. It is empty for a pipe, and for what cannot be read."""
    with contextlib.suppress(OSError):  # Whatever uses the file says what is wrong with it.
        if path.is_file():
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()[:_DIGEST_DIGITS]
    return ""


def _recording_digest(path: Path) -> str:
    """A file is read once for all its formats, and all its utterances."""
    return _stamped_digest(path, files.stamp(path))


@functools.lru_cache(maxsize=1 << 10)
def _stamped_digest(path: Path, _stamp: object) -> str:
    return _file_digest(path)


def _model_file_digest(path: Path) -> str:
    """The hub's cache names a large file by its SHA-256, which saves reading gigabytes."""
    blob = path.resolve()
    if blob.parent.name == "blobs" and re.fullmatch("[0-9a-f]{64}", blob.name):
        return blob.name[:_DIGEST_DIGITS]
    return _file_digest(path)


def _middle_digest(path: Path, size: int) -> str:
    """The digest of a file's first `size` bytes, without the ends that change as it grows."""
    start, stop = min(size // 4, _HEAD_BYTES), size - min(size // 4, _TAIL_BYTES)
    found = hashlib.sha256()
    with contextlib.suppress(OSError), path.open("rb") as file:  # As in `_file_digest`.
        file.seek(start)
        for offset in range(start, stop, _BLOCK_BYTES):
            found.update(file.read(min(_BLOCK_BYTES, stop - offset)))
    return found.hexdigest()[:_DIGEST_DIGITS]


def _path_digest(recording: Path) -> str:
    """Links are resolved: one that points at another file is another recording."""
    return _digest(os.path.realpath(recording))


def _file_stamp(path: Path) -> str:
    return _digest(files.stamp(path))
