"""The manifest that `--write-clean` names."""

import os
from collections.abc import Iterable
from pathlib import Path

from sonant.errors import UsageError
from sonant.files import write_atomically
from sonant.pipelines.inspection.text_rules import Entry
from sonant.pipelines.report_file import check_writable
from sonant.records import to_json


def check_clean_path(path: Path) -> None:
    """Before the work, which may take hours."""
    if os.path.lexists(path):
        raise _taken(path)
    check_writable(path.absolute().parent, f"--write-clean {path}")


def write_clean_manifest(path: Path, entries: Iterable[Entry]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    folder = path.parent.resolve()
    content = b"".join(f"{to_json(_row(entry, folder))}\n".encode() for entry in entries)
    try:
        path.touch(exist_ok=False)  # The name may have been taken since it was checked.
    except FileExistsError:
        raise _taken(path) from None
    try:
        write_atomically(path, content)
    except BaseException:
        path.unlink()
        raise


def _row(entry: Entry, folder: Path) -> dict[str, object]:
    each, seconds = entry.utterance, round(entry.seconds or 0, 4)
    audio = each.audio.parent.resolve() / each.audio.name
    # A path within the manifest's folder stays right when both move. One that starts with a tilde
    # or a space would be read as another.
    if audio.is_relative_to(folder) and (inside := audio.relative_to(folder)).parts[0][0].isalnum():
        audio = inside
    row = {
        "id": each.id,
        "audio": audio.as_posix(),
        "text": each.text,
        "speaker": each.speaker,
        "offset": each.offset,
        # With an offset it chooses the samples, so rounding it would change them.
        "duration": each.duration if _is_whole_part(entry) else seconds,
    }
    return {name: value for name, value in row.items() if value is not None}


def _is_whole_part(entry: Entry) -> bool:
    each = entry.utterance
    return each.offset is not None and (each.duration or 0) - (entry.seconds or 0) < 0.001


def _taken(path: Path) -> UsageError:
    return UsageError(f"{path} exists, and is never replaced. Give --write-clean a new name.")
