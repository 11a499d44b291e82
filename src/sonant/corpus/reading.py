"""Finding out which form a corpus has, and what holds for every form."""

import itertools
import os
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

import msgspec
import numpy as np

from sonant.audio.folders import COMMON_SUFFIXES
from sonant.corpus import kaldi, lhotse, librispeech, ljspeech, manifest, table, text_files
from sonant.corpus.channels import Channel, Channels
from sonant.corpus.clips import has_audio_suffix
from sonant.corpus.cut_clips import may_have_source_times, read_cut_clips_whole
from sonant.corpus.folders import find_listings, is_metadata
from sonant.corpus.lines import read_lines
from sonant.corpus.rows import Row
from sonant.corpus.splits import ALL, NONE, choose_split, parse_corpus_name, split_of
from sonant.corpus.tracks import Tracks
from sonant.errors import CorpusError, UsageError, name_some, warn
from sonant.records import Utterance

_MAX_LISTED = 10


class Form(Protocol):
    """What the module of a corpus form provides."""

    DESCRIPTION: str

    def matches(self, path: Path) -> bool:
        """Whether a file or folder is meant to be of this form, even if it has faults."""

    def read(self, path: Path) -> Iterator[Utterance] | Iterator[Row]:
        """Yield its utterances in order, as rows if they have named fields. Ids may repeat."""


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
# The readers that have other rules for a run in format 1.
_FORMAT_1_READERS: dict[Form, Callable[..., Iterator[Utterance] | Iterator[Row]]] = {
    lhotse: lhotse.read,
    manifest: manifest.read,
    kaldi: kaldi.read,
    ljspeech: ljspeech.read,
    table: table.read,
}


def read_corpus(
    path: str | os.PathLike[str], *, split: str | None = None, default_split: str | None = None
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
    return _read(path, split=split, default_split=default_split, rows=None)


def read_rows(path: str | os.PathLike[str], *, default_split: str | None = None) -> list[Row]:
    """As `read_corpus`, with all the fields of each entry, which take much more memory."""
    rows: list[Row] = []
    utterances = _read(path, split=None, default_split=default_split, rows=rows)
    return [row._replace(utterance=each) for row, each in zip(rows, utterances, strict=True)]


def read_as_in_format_1(path: str | os.PathLike[str]) -> list[Utterance]:
    """The utterances that a training run in format 1 has fingerprinted, and needs to resume.

    Every row is taken, with no channel or track. Only `offset` and `duration` select a part in a
    manifest, and only `text` is its transcript. Paths start at the list's folder alone, and
    neither slipped cells nor a spreadsheet's padding are looked for.
    """
    path = Path(path)
    with _naming_the_unreadable(path):
        source = _find_listing(path) if path.is_dir() else path
        form = _require_form(source)
        read = _FORMAT_1_READERS.get(form)
        entries = read(source, format_1=True) if read else form.read(source)
        found = (entry.utterance if isinstance(entry, Row) else entry for entry in entries)
        utterances = [
            msgspec.structs.replace(each, channel=None)
            for each in found
            if form is not text_files or each.audio.suffix.lower() in COMMON_SUFFIXES
        ]
    _rename_repeats(utterances)
    return utterances


@contextmanager
def _naming_the_unreadable(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CorpusError(
            f"{error.filename or path} cannot be read ({error.strerror}). "
            "Check the path and its permissions."
        ) from error


def _read(
    name: str | os.PathLike[str],
    *,
    split: str | None,
    default_split: str | None,
    rows: list[Row] | None,
) -> list[Utterance]:
    """The chosen utterances. If `rows` is a list, it gets the row of each."""
    path, named = parse_corpus_name(name)
    if named and split and named != split:
        raise UsageError(f"{name} names a split, and so does split={split!r}. Give one of them.")
    split = named or split or None
    with _naming_the_unreadable(path):
        source = _find_listing(path) if path.is_dir() else path
        utterances, splits, awaits_text = _read_all(source, rows)
    if not utterances:
        raise CorpusError(f"{path} lists no utterances. Check that it was written in full.")
    chosen = choose_split(path, splits, split=split, default_split=default_split)
    kept = bytearray(chosen in (ALL, each) for each in splits)
    pending = [index for index in awaits_text if kept[index]]
    if pending and (split or default_split or "").lower() != ALL:
        if len(pending) == sum(kept):
            raise CorpusError(
                f"No row taken from {path} is transcribed yet. For their audio, give {path}:{ALL}"
            )
        warn(f"Leaving out {len(pending):,} rows of {path} that are not transcribed yet.")
        for index in pending:
            kept[index] = False
    if not all(kept):
        utterances = list(itertools.compress(utterances, kept))
        if rows is not None:
            rows[:] = itertools.compress(rows, kept)
    del splits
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


def _read_all(source: Path, rows: list[Row] | None) -> tuple[list[Utterance], list[str], list[int]]:
    """Every utterance, the split of each, and the places of those that await a transcript."""
    utterances: list[Utterance] = []
    splits, awaits_text, channels, tracks = [], [], Channels(source), Tracks(source)
    timed = array("q")
    for entry in _require_form(source).read(source):
        if isinstance(entry, Row):
            entry = tracks.apply(entry)
            # Common Voice Spontaneous Speech lists an answer before anyone has transcribed it.
            if not entry.utterance.text and entry.has_keys("audiofile", "prompt", "transcription"):
                awaits_text.append(len(utterances))
            if entry.utterance.offset and may_have_source_times(entry):
                timed.append(len(utterances))
            utterances.append(channels.add(entry))
            splits.append(split_of(entry))
        else:
            utterances.append(entry)
            splits.append(NONE)
        if rows is not None:
            rows.append(entry if isinstance(entry, Row) else Row(entry, "", (), ()))
    channels.apply(utterances)
    read_cut_clips_whole(utterances, timed)
    return utterances, splits, awaits_text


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
    _name_channels(utterances)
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


def _name_channels(utterances: list[Utterance]) -> None:
    """Where one id stands for several channels, add the channel to it, in place."""
    channels: dict[str, set[Channel]] = defaultdict(set)
    for each in utterances:
        if each.channel is not None:
            channels[each.id].add(each.channel)
    for each in utterances:
        if each.channel is None and each.id in channels:
            channels[each.id].add(None)
    for index, each in enumerate(utterances):
        if each.channel is not None and len(channels[each.id]) > 1:
            numbers = each.channel if isinstance(each.channel, tuple) else (each.channel,)
            id = f"{each.id}:ch{'+'.join(map(str, numbers))}"
            utterances[index] = msgspec.structs.replace(each, id=id)


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MAX_LISTED} more" if len(names) > _MAX_LISTED else ""
    return ", ".join(names[:_MAX_LISTED]) + more


def read_transcribed(corpus: str | os.PathLike[str], split: str) -> list[Utterance]:
    """Of a corpus with several splits, this takes `split` unless the user has named another."""
    return require_texts(read_corpus(corpus, default_split=split), corpus)


def require_texts(utterances: list[Utterance], corpus: str | os.PathLike[str]) -> list[Utterance]:
    if missing := [utterance.id for utterance in utterances if utterance.text is None]:
        raise CorpusError(
            f'{len(missing)} of {len(utterances)} utterances in {corpus} have no "text": '
            f"{name_some(missing, 5)}. Add their transcripts, or remove them."
        )
    return utterances
