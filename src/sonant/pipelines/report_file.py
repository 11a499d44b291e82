"""The file that `--report` names."""

import os
from pathlib import Path

from sonant.errors import UsageError
from sonant.files import starts_with_mark, write_atomically


def check_report(path: Path, title: str) -> None:
    """Before the work, and so that a slip cannot replace a manifest or another kind of report."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"--report takes the name of an .html file, not {path}.")
    if path.exists() and not starts_with_mark(path, f"<title>{title}<"):
        raise UsageError(f"{path} exists and is not an {title.lower()}. Give --report a new name.")
    check_writable(path.absolute().parent, f"--report {path}")


def check_writable(folder: Path, option: str) -> None:
    """Refuse a folder that can be neither made nor written to."""
    folder = next(each for each in (folder, *folder.absolute().parents) if os.path.lexists(each))
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise UsageError(f"Cannot write {option}: {folder} is not a folder open to writing.")


def write_report(path: Path, page: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, page.encode())
