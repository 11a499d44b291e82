"""Reading a corpus of any form.

A path leads to a listing, which is a file that lists utterances, or to a folder of a known form.
That form's module reads the entries. Then one split is chosen, and the ids are made unique.
"""

import itertools
import os
from array import array
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, Protocol

import msgspec
import numpy as np

from sonant.audio.folders import COMMON_SUFFIXES, search_folder
from sonant.corpus import kaldi, lhotse, librispeech, ljspeech, manifest, shards, table, text_files
from sonant.corpus.channels import Channel, ChannelChooser, as_numbers
from sonant.corpus.fields import Row
from sonant.corpus.languages import with_language
from sonant.corpus.lines import JSON_SUFFIXES, plain_suffix, read_lines
from sonant.corpus.paths import has_audio_suffix
from sonant.corpus.splits import ALL, NONE, choose_split, parse_corpus_name, split_of
from sonant.corpus.times import drop_source_times, may_have_source_times
from sonant.errors import CorpusError, UsageError, name_some, warn
from sonant.records import Utterance

_Path = str | os.PathLike[str]
_LISTING_SUFFIXES = JSON_SUFFIXES | table.SUFFIXES


class Form(Protocol):
    """What the module of a corpus form provides."""

    DESCRIPTION: str

    def matches(self, path: Path) -> bool:
        """Whether a file or folder is meant to be of this form, even if it has faults."""

    def read(self, path: Path) -> Iterator[Utterance | Row]:
        """Yield its utterances in order, as rows if they have named fields. Ids may repeat."""


# The first form that matches reads the corpus.
_FORMS: tuple[Form, ...] = (lhotse, manifest, librispeech, kaldi, ljspeech, table, text_files)
# The readers that have other rules for a run in format 1.
_FORMAT_1_READERS: dict[object, Callable[..., Iterator[Utterance | Row]]] = {
    form: form.read for form in (lhotse, manifest, kaldi, ljspeech, table)
}


def read_corpus(
    path: _Path, *, split: str | None = None, default_split: str | None = None
) -> list[Utterance]:
    """List the utterances of a corpus, without decoding its recordings.

    Audio paths are absolute. Ids are unique: a repeated one gets a suffix, with a warning.

    Args:
        path: It may end in a colon and the name of a split, as in `corpus.tsv:test`.
        split: Take the rows whose `split` field has this value, or with "all" every row.
        default_split: The split to take, with a line that says so, if there are several and
            none is named.

    Raises:
        CorpusError: The corpus is missing, empty, of no known form, or has a bad line. Or it has
            several splits and none is chosen, or lacks the one that is.
    """
    return _read(path, split=split, default_split=default_split, keep_rows=False)[0]


def read_rows(path: _Path, *, default_split: str | None = None) -> list[Row]:
    """As `read_corpus`, with all the fields of each entry, which take much more memory."""
    utterances, rows = _read(path, split=None, default_split=default_split, keep_rows=True)
    return [row._replace(utterance=each) for row, each in zip(rows, utterances, strict=True)]


def read_transcribed(corpus: _Path, split: str) -> list[Utterance]:
    """Of a corpus with several splits, this takes `split` unless the user has named another."""
    return require_texts(read_corpus(corpus, default_split=split), corpus)


def require_texts(utterances: list[Utterance], corpus: _Path) -> list[Utterance]:
    if missing := [utterance.id for utterance in utterances if utterance.text is None]:
        raise CorpusError(
            f'{len(missing)} of {len(utterances)} utterances in {corpus} have no "text": '
            f"{name_some(missing, 5)}. Add their transcripts, or remove them."
        )
    return utterances


def read_as_in_format_1(path: _Path) -> list[Utterance]:
    """The utterances that a training run in format 1 has fingerprinted, and needs to resume.

    Every row is taken, with no channel or track. Only `offset` and `duration` select a part in a
    manifest, and only `text` is its transcript. Paths start at the list's folder alone, and
    neither shifted cells nor a spreadsheet's padding are looked for.
    """
    path = Path(path)
    with _naming_the_unreadable(path):
        source = _find_source(path)
        form = _require_form(source)
        read = _FORMAT_1_READERS.get(form)
        entries = read(source, format_1=True) if read else form.read(source)
        found = (entry.utterance if isinstance(entry, Row) else entry for entry in entries)
        utterances = [
            msgspec.structs.replace(each, channel=None)
            for each in found
            if form is not text_files or each.audio.suffix.lower() in COMMON_SUFFIXES
        ]
    _make_ids_unique(utterances)
    return utterances


def find_form(path: Path) -> Form | None:
    """The form that a file or folder is meant to be of, if any."""
    return next((form for form in _FORMS if form.matches(path)), None)


def names_corpus(name: _Path) -> bool:
    """Whether an argument that could be audio is a corpus. A folder with recordings is not."""
    with suppress(OSError, ValueError):  # Reading it as audio names the fault.
        path = parse_corpus_name(name)[0]
        if path.is_dir():
            is_known = find_listings(path) or shards.matches(path) or find_form(path)
            return bool(is_known) and not search_folder(path).recordings
        is_listing = plain_suffix(path) in _LISTING_SUFFIXES and _is_listing(path)
        return path.is_file() and (is_listing or shards.matches(path) or librispeech.matches(path))
    return False


def find_listings(folder: Path) -> list[Path]:
    """The manifests and tables directly in `folder`, sorted, each of which is a corpus."""
    files = sorted(
        file
        for file in folder.iterdir()
        if plain_suffix(file) in _LISTING_SUFFIXES or file.name == kaldi.RECORDINGS
        if not file.name.startswith(".") and file.is_file()
    )
    known = lhotse.listings(files)
    return [file for file in files if (known[file] if file in known else _is_listing(file))]


def is_metadata(path: Path) -> bool:
    """Whether a listing has the name that says that it describes all of its folder."""
    return path.name.lower().partition(".")[0] == "metadata"


class _Entries(NamedTuple):
    """All the entries of a corpus. `untranscribed` has the indices of those that await a text."""

    utterances: list[Utterance]
    splits: list[str]
    rows: list[Row]
    untranscribed: list[int]


def _read(
    name: _Path, *, split: str | None, default_split: str | None, keep_rows: bool
) -> tuple[list[Utterance], list[Row]]:
    path, named = parse_corpus_name(name)
    if named and split and named != split:
        raise UsageError(f"{name} names a split, and so does split={split!r}. Give one of them.")
    with _naming_the_unreadable(path):
        source = _find_source(path)
        entries = _read_entries(source, keep_rows=keep_rows)
    if not entries.utterances:
        raise CorpusError(f"{path} lists no utterances. Check that it was written in full.")
    kept = _select(path, entries, split=named or split or None, default_split=default_split)
    utterances = list(itertools.compress(entries.utterances, kept))
    rows = list(itertools.compress(entries.rows, kept))
    del entries  # Making the ids unique needs the memory.
    if source != path and not any(each.text for each in utterances) and text_files.matches(path):
        warn(
            f"{source} gives no text, and the .txt or .lab files in its folder are not read. "
            'Add a "text" column, or move it out of the folder to use those files.'
        )
    if repeated := _make_ids_unique(utterances):
        warn(
            f"{path} repeats these ids: {name_some(repeated, 10)}. Each repeat is kept, with #2, "
            "#3 and so on after its id. Remove the lines that are duplicates, or give each its own "
            "id."
        )
    return utterances, rows


@contextmanager
def _naming_the_unreadable(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CorpusError(
            f"{error.filename or path} cannot be read ({error.strerror}). "
            "Check the path and its permissions."
        ) from error


def _find_source(folder: Path) -> Path:
    """The one listing that stands for a folder, or else the path itself."""
    if not folder.is_dir():
        return folder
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
            f"{folder} is a folder that holds manifests: {name_some(names, 10)}. "
            f"Name the one to use, such as {listings[0]}{other_way}"
        )
    return folder


def _is_listing(file: Path) -> bool:
    if file.name == kaldi.RECORDINGS or (is_metadata(file) and plain_suffix(file) != ".json"):
        return True
    return any(form.is_listing(file) for form in (manifest, table, ljspeech))


def _require_form(path: Path) -> Form:
    if not path.exists():
        raise CorpusError(f"{path}: no such file or folder. Check the path of the corpus.")
    if not (path.is_dir() or path.is_file()):
        raise CorpusError(f"{path} is a pipe or a device. Save the corpus to a file first.")
    # Other corpora often lie beside the archive that they came in, so in a folder shards come last.
    if path.is_file() and shards.matches(path):
        return shards
    if form := find_form(path) or (shards.matches(path) and shards):
        return form
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise CorpusError(f"{path} is a workbook. Save its sheet as CSV in UTF-8, and give that.")
    if path.is_file() and not has_audio_suffix(path.name):
        next(read_lines(path), None)  # Another encoding hides the form, and is the fault to name.
    known = "; ".join(form.DESCRIPTION for form in (*_FORMS, shards))
    raise CorpusError(f"{path} is not a corpus of a known form. Give one of these: {known}.")


def _read_entries(source: Path, *, keep_rows: bool) -> _Entries:
    utterances, splits, rows, untranscribed = entries = _Entries([], [], [], [])
    channels, with_starts = ChannelChooser(source), array("q")
    for index, entry in enumerate(_require_form(source).read(source)):
        if isinstance(entry, Row):
            # Common Voice Spontaneous Speech lists an answer before anyone has transcribed it.
            if not entry.utterance.text and entry.has_keys("audiofile", "prompt", "transcription"):
                untranscribed.append(index)
            if entry.utterance.offset and may_have_source_times(entry):
                with_starts.append(index)
            utterances.append(with_language(channels.add(entry), entry))
            splits.append(split_of(entry))
        else:
            utterances.append(entry)
            splits.append(NONE)
        if keep_rows:
            rows.append(entry if isinstance(entry, Row) else Row(entry, "", (), ()))
    channels.apply(utterances)
    drop_source_times(utterances, with_starts)
    return entries


def _select(
    path: Path, entries: _Entries, *, split: str | None, default_split: str | None
) -> bytearray:
    """Whether each entry is taken: it is of the chosen split, and does not await its text."""
    chosen = choose_split(path, entries.splits, split=split, default_split=default_split)
    kept = bytearray(chosen in (ALL, each) for each in entries.splits)
    pending = [index for index in entries.untranscribed if kept[index]]
    if pending and (split or default_split or "").lower() != ALL:
        if len(pending) == sum(kept):
            raise CorpusError(
                f"No row taken from {path} is transcribed yet. For their audio, give {path}:{ALL}"
            )
        warn(f"Leaving out {len(pending):,} rows of {path} that are not transcribed yet.")
        for index in pending:
            kept[index] = False
    return kept


def _make_ids_unique(utterances: list[Utterance]) -> list[str]:
    """Make ids unique in place, and return those that were repeated."""
    # A million hashes take a fraction of the memory of a set, and usually settle the question.
    hashes = np.sort(np.fromiter((hash(utterance.id) for utterance in utterances), np.int64))
    if (hashes[1:] != hashes[:-1]).all():
        return []
    _add_channels_to_ids(utterances)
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


def _add_channels_to_ids(utterances: list[Utterance]) -> None:
    """Where one id stands for several channels, add the channel to it, in place."""
    channels = {each.id: set[Channel]() for each in utterances if each.channel is not None}
    for each in utterances:
        if each.id in channels:
            channels[each.id].add(each.channel)
    for index, each in enumerate(utterances):
        if each.channel is not None and len(channels[each.id]) > 1:
            id = f"{each.id}:ch{'+'.join(map(str, as_numbers(each.channel)))}"
            utterances[index] = msgspec.structs.replace(each, id=id)
