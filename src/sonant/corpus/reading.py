"""Finding out which form a corpus has, and what holds for every form."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

import msgspec
import numpy as np

from sonant.corpus import kaldi, lhotse, librispeech, ljspeech, manifest, table, text_files
from sonant.corpus.clips import has_audio_suffix
from sonant.corpus.folders import find_listings, is_metadata
from sonant.corpus.lines import read_lines
from sonant.errors import CorpusError, warn
from sonant.records import Utterance

_MAX_LISTED = 10


class Form(Protocol):
    """What the module of a corpus form provides."""

    DESCRIPTION: str

    def matches(self, path: Path) -> bool:
        """Whether a file or folder is meant to be of this form, even if it has faults."""

    def read(self, path: Path) -> Iterator[Utterance]:
        """Yield its utterances in order. Ids may repeat."""


# The first form that matches reads the corpus.
_FORMS: tuple[Form, ...] = (
    lhotse,
    manifest,
    librispeech,
    kaldi,
    ljspeech,
    table,
    text_files,
)


def read_corpus(path: str | os.PathLike[str]) -> list[Utterance]:
    """List the utterances of a corpus, without opening its recordings.

    Audio paths are absolute. Ids are unique: a repeated one gets a suffix, with a warning.

    Raises:
        CorpusError: The corpus is missing, empty, of no known form, or has a bad line.
    """
    path = Path(path)
    try:
        source = _find_listing(path) if path.is_dir() else path
        utterances = list(_require_form(source).read(source))
    except OSError as error:
        raise CorpusError(
            f"{error.filename or path} cannot be read ({error.strerror}). "
            "Check the path and its permissions."
        ) from error
    if not utterances:
        raise CorpusError(f"{path} lists no utterances. Check that it was written in full.")
    if source != path and not any(each.text for each in utterances) and text_files.matches(path):
        warn(
            f"{source} gives no text, and the .txt or .lab files in its folder are not read. "
            'Add a "text" column, or move it out of the folder to use those files.'
        )
    if repeated := _rename_repeats(utterances):
        warn(
            f"{path} repeats these ids: {_listed(repeated)}. Each repeat is kept, with #2, #3 and "
            "so on after its id. Remove the lines that are duplicates, or give each its own id."
        )
    return utterances


def find_form(path: Path) -> Form | None:
    """The form that a file or folder is meant to be of, if any."""
    return next((form for form in _FORMS if form.matches(path)), None)


def _find_listing(folder: Path) -> Path:
    """The one file that stands for a folder, or else the folder."""
    listings = find_listings(folder)
    is_tree = librispeech.matches(folder)
    if kaldi.matches(folder) or (is_tree and not any(map(manifest.matches, listings))):
        return folder
    if len(listings) == 1 and (is_metadata(listings[0]) or find_form(folder) is None):
        return listings[0]
    if not listings and find_form(folder) is None:
        children = (child for child in sorted(folder.iterdir()) if not child.name.startswith("."))
        listings = [each for child in children if child.is_dir() for each in find_listings(child)]
    if listings:
        # They are usually splits, and reading all that lies beside them would mix those.
        names = [listing.relative_to(folder).as_posix() for listing in listings]
        other_way = ", or move them out to read the folder itself" if find_form(folder) else ""
        raise CorpusError(
            f"{folder} is a folder that holds manifests: {_listed(names)}. "
            f"Name the one to use, such as {listings[0]}{other_way}"
        )
    return folder


def _require_form(path: Path) -> Form:
    if not path.exists():
        raise CorpusError(f"{path}: no such file or folder. Check the path of the corpus.")
    if not (path.is_dir() or path.is_file()):
        raise CorpusError(f"{path} is a pipe or a device. Save the corpus to a file first.")
    if form := find_form(path):
        return form
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise CorpusError(f"{path} is a workbook. Save its sheet as CSV in UTF-8, and give that.")
    if path.is_file() and not has_audio_suffix(path.name):
        next(read_lines(path), None)  # Another encoding hides the form, and is the fault to name.
    known = "; ".join(form.DESCRIPTION for form in _FORMS)
    raise CorpusError(f"{path} is not a corpus of a known form. Give one of these: {known}.")


def _rename_repeats(utterances: list[Utterance]) -> list[str]:
    """Make ids unique in place, and return those that were repeated."""
    # A million hashes take a fraction of the memory of a set, and usually settle the question.
    hashes = np.sort(np.fromiter((hash(utterance.id) for utterance in utterances), np.int64))
    if (hashes[1:] != hashes[:-1]).all():
        return []
    # How often each id has been met. It starts with them all, so that no new name takes one.
    counts = dict.fromkeys((utterance.id for utterance in utterances), 0)
    for index, utterance in enumerate(utterances):
        id = utterance.id
        counts[id] += 1
        if counts[id] > 1:
            while f"{id}#{counts[id]}" in counts:
                counts[id] += 1
            utterances[index] = msgspec.structs.replace(utterance, id=f"{id}#{counts[id]}")
    return [id for id, count in counts.items() if count > 1]


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MAX_LISTED} more" if len(names) > _MAX_LISTED else ""
    return ", ".join(names[:_MAX_LISTED]) + more
