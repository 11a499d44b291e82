"""The recordings that pretraining takes from a file, a folder or a corpus."""

import functools
import os
import re
from collections.abc import Iterable, Sequence
from itertools import compress, islice
from pathlib import Path

import msgspec
import numpy as np

from sonant.audio.folders import AUDIO_SUFFIXES, search_folder
from sonant.audio.reading import MAX_SECONDS
from sonant.audio.shards import shard_of
from sonant.corpus import ljspeech, manifest, shards, table
from sonant.corpus.fields import AUDIO_KEYS, name_as_id
from sonant.corpus.lines import plain_suffix, read_head
from sonant.corpus.reading import find_form, find_listings, is_metadata, read_corpus
from sonant.corpus.shared_audio import SharedAudio
from sonant.corpus.splits import ALL, HELD_OUT, TRAINING
from sonant.errors import CorpusError, name_some, note
from sonant.records import Utterance

_LHOTSE_KEYS = ("recording", "recording_id", "sources")
_NAMES_AUDIO = re.compile(rf'"\s*({"|".join(AUDIO_KEYS + _LHOTSE_KEYS)})\s*"', re.IGNORECASE)


def list_recordings(corpus: str | os.PathLike[str], split: str = "train") -> list[Utterance]:
    """One recording, those of a corpus, or those of a folder but for its test sets.

    Args:
        split: What the recordings are for. Only "train" avoids what is named as a test set.
    """
    folder = Path(corpus)
    if not folder.is_dir():
        return _listed_recordings(folder, split)
    folder = folder.resolve()
    listings = _nearest_listings(folder)

    def is_held_out(path: Path) -> bool:
        inside = path.relative_to(folder).as_posix() if path.is_relative_to(folder) else ""
        return split == "train" and bool(HELD_OUT.search(inside))

    held_out, is_for_training = list(filter(is_held_out, listings)), False
    if others := [each for each in listings if each not in held_out]:
        chosen = _choose_listing(folder, others, split)
        note(f"Using the audio that {chosen} lists, and no other under {folder}.")
        found = _listed_recordings(chosen, split)
        is_for_training = bool(TRAINING.search(chosen.relative_to(folder).as_posix()))
    else:
        files, passed_over = search_folder(folder)
        if shards.matches(folder) and (not files or _shards_hold_more(folder, len(files))):
            if files:
                note(f"Using the shards under {folder}, and no audio files beside them.")
            return _listed_recordings(folder, split)
        found = as_recordings(files, folder)
        if files and passed_over:
            note(f"Passing over {len(passed_over):,} files under {folder} that are not audio.")

    used = _without(found, [each for path in held_out for each in _listed_recordings(path, ALL)])
    if not is_for_training:
        real_folder = functools.cache(Path.resolve)
        used = [each for each in used if not is_held_out(real_folder(each.audio.parent))]
    if not used:
        lacking = "only the audio of test sets" if found else "no audio files"
        raise CorpusError(f"{folder} holds {lacking}. Give a folder of recordings, or a corpus.")
    if len(used) < len(found):
        note(
            f"Leaving out {len(found) - len(used):,} recordings under {folder} that are in a "
            "folder or a manifest named as a test or validation set."
        )
    return used


def _shards_hold_more(folder: Path, count: int) -> bool:
    """Shards may lie beside a few samples, and recordings beside the archive that they came in."""
    try:
        return find_form(folder) is None and any(islice(shards.read(folder), count, None))
    except CorpusError as error:
        note(f"Passing over the shards under {folder}: {error}")
        return False


def _listed_recordings(path: Path, split: str) -> list[Utterance]:
    """One recording, or those of a corpus without their transcripts."""
    if (path.suffix.lower() in AUDIO_SUFFIXES and path.is_file()) or shard_of(path):
        return as_recordings([path], path.parent)
    utterances = read_corpus(path, default_split=split)
    return [msgspec.structs.replace(each, text=None) for each in utterances]


def as_recordings(files: Iterable[Path], folder: Path) -> list[Utterance]:
    """Each is known by its path below `folder`."""
    return [
        Utterance(name_as_id(file.relative_to(folder).as_posix()), file.absolute())
        for file in files
    ]


def _without(recordings: list[Utterance], tests: list[Utterance]) -> list[Utterance]:
    """Those that have no audio of `tests`. One of no stated length reaches the end of its file."""
    if not tests:
        return recordings
    both = tests + recordings
    seconds = np.array([each.duration or MAX_SECONDS for each in both])
    partners = SharedAudio(both, seconds, fingerprints=None).partners_among_first(len(tests))
    return list(compress(recordings, partners < 0))


def _nearest_listings(folder: Path) -> list[Path]:
    """Those in a folder or, if it has none, in the folders one and two levels below it."""
    level = [folder]
    for _ in range(3):
        if found := [each for one in level for each in find_listings(one) if _lists_audio(each)]:
            return found
        children = (child for one in level for child in sorted(one.iterdir()))
        level = list(filter(_may_hold_a_corpus, children))
    return []


def _may_hold_a_corpus(path: Path) -> bool:
    """A run has manifests of its own, and may lie in the folder that it trains on."""
    return path.is_dir() and not path.name.startswith(".") and not (path / "run.json").exists()


def _lists_audio(listing: Path) -> bool:
    """Not a list of titles and dates, nor the JSON that `transcribe` wrote for a recording."""
    if manifest.is_listing(listing):
        head = read_head(listing)
        is_a_result = plain_suffix(listing) == ".json" and '"words"' in head
        return bool(_NAMES_AUDIO.search(head)) and not is_a_result
    return not is_metadata(listing) or table.is_listing(listing) or ljspeech.is_listing(listing)


def _choose_listing(folder: Path, listings: Sequence[Path], split: str) -> Path:
    names = [each.relative_to(folder).as_posix() for each in listings]
    if split == "train":
        names = list(filter(TRAINING.search, names)) or names
    if len(names) > 1:
        raise CorpusError(
            f"{folder} holds several manifests: {name_some(names, 10)}. Name the one to use, "
            f"such as {folder / names[0]}, or a folder that holds only audio."
        )
    return folder / names[0]
