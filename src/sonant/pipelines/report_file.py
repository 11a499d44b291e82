"""The file that `--report` names."""

from pathlib import Path

from sonant.errors import UsageError
from sonant.files import OutputFile, starts_with_mark


def check_report(path: Path, title: str) -> OutputFile:
    """Before the work, and so that a slip cannot replace a manifest or another kind of report."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"--report takes the name of an .html file, not {path}.")
    file = OutputFile(path)
    file.check("--report")
    if path.exists() and not starts_with_mark(path, f"<title>{title}<"):
        raise UsageError(f"{path} exists and is not an {title.lower()}. Give --report a new name.")
    return file
