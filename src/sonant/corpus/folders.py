"""The files in a folder that list utterances."""

from pathlib import Path

from sonant.corpus import kaldi, lhotse, ljspeech, manifest, table
from sonant.corpus.json_lines import JSON_SUFFIXES
from sonant.corpus.lines import plain_suffix

_SUFFIXES = JSON_SUFFIXES | table.SUFFIXES


def find_listings(folder: Path) -> list[Path]:
    """The manifests and tables directly in `folder`, sorted, each of which is a corpus."""
    files = sorted(
        file
        for file in folder.iterdir()
        if plain_suffix(file) in _SUFFIXES or file.name == kaldi.RECORDINGS
        if not file.name.startswith(".") and file.is_file()
    )
    of_lhotse = lhotse.listings(files)
    return [file for file in files if of_lhotse.get(file, file not in of_lhotse and _lists(file))]


def is_metadata(path: Path) -> bool:
    """Whether a listing has the name that says that it describes all of its folder."""
    return path.name.lower().partition(".")[0] == "metadata"


def _lists(file: Path) -> bool:
    if file.name == kaldi.RECORDINGS or (is_metadata(file) and plain_suffix(file) != ".json"):
        return True
    return any(form.is_listing(file) for form in (manifest, table, ljspeech))
