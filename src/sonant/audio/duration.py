"""How long a recording says that it is."""

from pathlib import Path

from sonant.audio.container import open_source


def stated_seconds(path: Path) -> float | None:
    """The length in the file's header, without decoding it. None where it states none.

    Raises:
        AudioError: The file is missing, or is not audio.
    """
    with open_source(path) as source:
        return source.stated_seconds or None
