"""Passing a warning about an upload, such as that it is truncated, on to its client."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


class WarningRelay:
    """Uploads are read by shared threads, so a warning finds its request by the path it names."""

    def __init__(self) -> None:
        self._caught: dict[str, list[str]] = {}

    def start(self) -> None:
        """Warnings are still shown as before, for the server's log."""
        self._show, warnings.showwarning = warnings.showwarning, self._relay

    def stop(self) -> None:
        if warnings.showwarning == self._relay:
            warnings.showwarning = self._show

    @contextmanager
    def about(self, path: Path) -> Iterator[list[str]]:
        """The different warnings that name `path` during the block."""
        caught = self._caught[str(path)] = []
        try:
            yield caught
        finally:
            del self._caught[str(path)]

    def _relay(self, message: Warning | str, *arguments: Any, **options: Any) -> None:
        text = str(message)
        for path, caught in self._caught.copy().items():
            if path in text and text not in caught:
                caught.append(text)
        self._show(message, *arguments, **options)
