"""Which results in `--output-dir` are done, which are made again, and which must not be touched."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple, Self

import msgspec

from sonant.cli.ledger import Entry, Ledger, digest, file_digest, file_stamp, middle_digest
from sonant.errors import warn
from sonant.files import OutputFile, WriteError, clear_leftovers, why_not_replaceable, writing

_FIX = "Move or delete it to have a new one made, or give another --output-dir."


@dataclasses.dataclass(frozen=True)
class Settings:
    """All that decides a result, apart from its recording."""

    command: str
    model: str
    options: Mapping[str, object]
    lm: Path | None = None

    def with_options(self, more: Mapping[str, object]) -> Self:
        return dataclasses.replace(self, options={**self.options, **more})

    def made(self, entry: Entry) -> bool:
        """Whether an entry has these settings. No model is read if its files are as they were."""
        return entry.settings_stamp == self._quick_stamp or entry.settings == self.fingerprint[0]

    def renewed(self, entry: Entry) -> Entry:
        """An entry that they `made`, with the stamp that the files have today."""
        if entry.settings_stamp == self._quick_stamp:
            return entry
        return msgspec.structs.replace(entry, settings_stamp=self.fingerprint[1])

    @functools.cached_property
    def fingerprint(self) -> tuple[str, str]:
        """The digest and the stamp. A model that is not here yet is downloaded."""
        from sonant.store.locate import locate

        files = self._files(locate(self.model))
        stamp = self._stamp(files)
        return digest([self.options, [file_digest(path) for path in files]]), stamp

    @functools.cached_property
    def _quick_stamp(self) -> str | None:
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

    def _stamp(self, files: list[Path]) -> str:
        return digest([self.options, [file_stamp(path) for path in files]])


class Target(NamedTuple):
    """The file for a recording's result, as it was found before the work.

    Attributes:
        state: "stale" is Sonant's own result, of the recording while it was truncated or of
            other settings. A "refused" file has a `refusal`, which says why it stays.
    """

    file: OutputFile
    recording: Path
    recording_stamp: str
    state: Literal["new", "stale", "done", "refused"]
    refusal: str = ""


class Results:
    """The results that one command finds and writes."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._ledgers: dict[Path, Ledger] = {}

    def target(self, path: Path, recording: Path) -> Target:
        """Decide what to do with the file at `path`. Nothing of the user's is changed."""
        ledger = self._ledger(path.parent)
        target = Target(OutputFile(path), recording, file_stamp(recording), "new")
        if not os.path.lexists(path):
            return target

        def refused(reason: str, fix: str = _FIX) -> Target:
            refusal = f"{path} {reason}, so it stays, and {recording} gets no result. {fix}"
            return target._replace(state="refused", refusal=refusal)

        # In this order, since another run may be writing: its entry comes before its file.
        content, entries = file_digest(path), ledger.entries(path.name)
        if (entry := entries.get(content)) is None:
            known = "was changed after Sonant wrote it"
            return refused(known if entries else "exists, and Sonant has no record of writing it")
        if entry.command != self.settings.command:
            return refused(f"is a result of `sonant {entry.command}`")
        is_untouched = entry.recording and entry.recording_stamp == target.recording_stamp
        if not (found := entry.recording if is_untouched else file_digest(recording)):
            refusal = f"{recording} is missing or cannot be read, so {path} stays. Check the path."
            return target._replace(state="refused", refusal=refusal)
        if found != entry.recording and not _has_grown(recording, entry):
            return refused("is the result of another recording")
        if found == entry.recording and self.settings.made(entry):
            self._renew(entry, target)
            return target._replace(state="done")
        if reason := why_not_replaceable(path):
            return refused("is out of date", f"It cannot be replaced: {reason}.")
        return target._replace(state="stale")

    def write(self, target: Target, content: bytes) -> None:
        """Record a result, and then write it.

        Raises:
            WriteError: It cannot be written, or its file appeared or changed during the run.
        """
        try:
            self._write(target, content)
        except WriteError:
            # A run beside this one may have made the same result first.
            file = target.file
            if not file.has_changed() or self.target(file.path, target.recording).state != "done":
                raise

    def _write(self, target: Target, content: bytes) -> None:
        file, recording = target.file, target.recording
        if file.has_changed():
            raise file.conflict()
        found = file_digest(recording)
        size = recording.stat().st_size if found else 0
        middle = middle_digest(recording, size)
        if file_stamp(recording) != target.recording_stamp:
            warn(f"{recording} changed during the run. Run again, to be sure of {file.path}.")
            found = ""
        settings, settings_stamp = self.settings.fingerprint
        entry = Entry(
            name=digest(file.path.name),
            content=digest(content),
            command=self.settings.command,
            path=_path_digest(recording),
            recording=found,
            size=size,
            middle=middle,
            recording_stamp=target.recording_stamp,
            settings=settings,
            settings_stamp=settings_stamp,
        )
        with writing(file.path):
            file.path.parent.mkdir(parents=True, exist_ok=True)
            self._ledger(file.path.parent).append(entry, durable=True)
        file.write(content)

    def _renew(self, entry: Entry, target: Target) -> None:
        """Follow files that were moved or touched, so that the next run need not read them."""
        renewed = msgspec.structs.replace(
            self.settings.renewed(entry),
            path=_path_digest(target.recording),
            recording_stamp=target.recording_stamp,
        )
        if renewed != entry:
            with contextlib.suppress(WriteError):  # The result is done all the same.
                self._ledger(target.file.path.parent).append(renewed, durable=False)

    def _ledger(self, folder: Path) -> Ledger:
        if folder not in self._ledgers:
            clear_leftovers(folder)
            self._ledgers[folder] = Ledger(folder)
        return self._ledgers[folder]


def _has_grown(recording: Path, entry: Entry) -> bool:
    """The path alone does not show it: a recorder's memory card has the same names every day."""
    if entry.path != _path_digest(recording):
        return False
    # One that changed while it was read may have had its whole size by then.
    is_longer = not entry.recording or recording.stat().st_size > entry.size
    return is_longer and entry.middle == middle_digest(recording, entry.size)


def _path_digest(recording: Path) -> str:
    """A link that has been pointed at another file is another recording, not a replaced one."""
    return digest(os.path.realpath(recording))
