"""What each result in `--output-dir` was made from, and so whether to skip, redo or keep it.

Each folder has a hidden log, and an entry is appended to it before each result is written. An entry
applies only to a file with the content that it states, so a kill at any moment leaves the log and
the files consistent. The log holds only hashes: no name, path or text.

A digest is a hash of content. A stamp is a hash of a file's inode, size and times: if it is
unchanged, the file need not be read.
"""

import contextlib
import dataclasses
import functools
import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import msgspec

from sonant import files
from sonant.cli.options import InferenceOptions
from sonant.errors import warn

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
        command: The command that wrote it.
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


class Fingerprint(NamedTuple):
    digest: str
    stamp: str


@dataclasses.dataclass(frozen=True)
class ResultSettings:
    """All that decides a result, apart from its recording."""

    command: str
    model: str
    lm: Path | None
    options: Mapping[str, object]

    @classmethod
    def of(cls, command: str, model: str, options: InferenceOptions, **more: Any) -> Self:
        """The options are hashed by name and value, so a change here makes every result stale."""
        values = vars(options) | more
        del values["batch_seconds"]  # It changes no result.
        values["precision"] = values["precision"] or "float32"  # Every model's default.
        if "hotwords" in values:
            values["hotwords"] = sorted(values["hotwords"] or ())
        return cls(command, model, lm=values.pop("lm", None), options=values)

    def with_options(self, more: Mapping[str, object]) -> Self:
        return dataclasses.replace(self, options={**self.options, **more})

    def matching_stamp(self, entry: LogEntry) -> str | None:
        """Today's stamp, if `entry` has these settings. Files that are untouched are not read."""
        if entry.settings_stamp == self._local_stamp:
            return entry.settings_stamp
        return self.fingerprint.stamp if entry.settings == self.fingerprint.digest else None

    @functools.cached_property
    def fingerprint(self) -> Fingerprint:
        """This reads the whole model, and downloads it if need be."""
        from sonant.store.locate import locate

        paths = self._files(locate(self.model))
        stamp = self._stamp(paths)
        return Fingerprint(_digest([self.options, [_file_digest(path) for path in paths]]), stamp)

    @functools.cached_property
    def _local_stamp(self) -> str | None:
        """Found without `sonant.store`, which imports JAX. A wrong guess matches no entry."""
        path = Path(os.path.expanduser(self.model))  # noqa: PTH111 (as `locate` does)
        if path.is_dir():
            has_config = (path / "config.json").is_file()
            return self._stamp(self._files(path if has_config else path / "model"))
        from huggingface_hub import errors, try_to_load_from_cache

        with contextlib.suppress(errors.HFValidationError):
            if isinstance(config := try_to_load_from_cache(self.model, "config.json"), str):
                return self._stamp(self._files(Path(config).parent))
        return None

    def _files(self, model: Path) -> list[Path]:
        found = [*model.glob("[!.]*.json"), *model.glob("[!.]*.safetensors")]
        return sorted(found) + ([] if self.lm is None else [self.lm])

    def _stamp(self, paths: list[Path]) -> str:
        return _digest([self.options, [_file_stamp(path) for path in paths]])


class ResultFile(NamedTuple):
    """The file for a recording's result, as it was found before the work.

    Attributes:
        state: "stale" is Sonant's own result, made with other settings or while the recording was
            truncated. A "conflict" must not be replaced, and its `error` says why.
    """

    output: files.OutputFile
    recording: Path
    recording_stamp: str
    state: Literal["new", "stale", "done", "conflict"]
    error: str = ""


class ResultStore:
    """Inspects and writes the result files of one command."""

    def __init__(self, settings: ResultSettings) -> None:
        self.settings = settings
        self._log_of = functools.cache(_Log)  # One for each folder.

    def inspect(self, path: Path, recording: Path) -> ResultFile:
        """Decide what to do with the file at `path`. Nothing of the user's is changed."""
        log = self._log_of(path.parent)
        file = ResultFile(files.OutputFile(path), recording, _file_stamp(recording), "new")
        if not os.path.lexists(path):
            return file

        def conflict(reason: str, fix: str = _FIX) -> ResultFile:
            error = f"{path} {reason}, so it stays, and {recording} gets no result. {fix}"
            return file._replace(state="conflict", error=error)

        # The file is read before the log, since another run may be writing: its entry comes first.
        content, entries = _file_digest(path), log.entries(path.name)
        if (entry := entries.get(content)) is None:
            known = "was changed after Sonant wrote it"
            return conflict(known if entries else "exists, and Sonant has no record of writing it")
        if entry.command != self.settings.command:
            return conflict(f"is a result of `sonant {entry.command}`")
        is_untouched = entry.recording and entry.recording_stamp == file.recording_stamp
        if not (found := entry.recording if is_untouched else _file_digest(recording)):
            error = f"{recording} is missing or cannot be read, so {path} stays. Check the path."
            return file._replace(state="conflict", error=error)
        if found != entry.recording and not _has_grown(recording, entry):
            return conflict("is the result of another recording")
        if found == entry.recording and (settings_stamp := self.settings.matching_stamp(entry)):
            self._update_stamps(entry, file, settings_stamp)
            return file._replace(state="done")
        if reason := files.why_not_replaceable(path):
            return conflict("is out of date", f"It cannot be replaced: {reason}.")
        return file._replace(state="stale")

    def write(self, file: ResultFile, content: bytes) -> None:
        """Log a result, and then write it.

        Raises:
            WriteError: It cannot be written, or its file appeared or changed during the run.
        """
        output = file.output
        try:
            if output.has_changed():
                raise output.conflict()
            entry = self._entry(file, content)
            with files.writing(output.path):
                output.path.parent.mkdir(parents=True, exist_ok=True)
                self._log_of(output.path.parent).append(entry, durable=True)
            output.write(content)
        except files.WriteError:
            # It is no error if a concurrent run has written the same result first.
            if (
                not output.has_changed()
                or self.inspect(output.path, file.recording).state != "done"
            ):
                raise

    def _entry(self, file: ResultFile, content: bytes) -> LogEntry:
        path, recording = file.output.path, file.recording
        found = _file_digest(recording)
        size = recording.stat().st_size if found else 0
        middle = _middle_digest(recording, size)
        if _file_stamp(recording) != file.recording_stamp:
            warn(f"{recording} changed during the run. Run again, to be sure of {path}.")
            found = ""
        return LogEntry(
            name=_digest(path.name),
            content=_digest(content),
            command=self.settings.command,
            path=_path_digest(recording),
            recording=found,
            size=size,
            middle=middle,
            recording_stamp=file.recording_stamp,
            settings=self.settings.fingerprint.digest,
            settings_stamp=self.settings.fingerprint.stamp,
        )

    def _update_stamps(self, entry: LogEntry, file: ResultFile, settings_stamp: str) -> None:
        """Log files that were moved or touched, so that the next run need not read them."""
        updated = msgspec.structs.replace(
            entry,
            path=_path_digest(file.recording),
            recording_stamp=file.recording_stamp,
            settings_stamp=settings_stamp,
        )
        if updated != entry:
            with contextlib.suppress(files.WriteError):  # The result is done all the same.
                self._log_of(file.output.path.parent).append(updated, durable=False)


class _Log:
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
