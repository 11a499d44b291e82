"""Audio that a corpus has twice, or shares with the one that validates it."""

import bisect
import functools
import itertools
import os
from collections import defaultdict
from collections.abc import Container, Hashable, Iterator, Sequence
from pathlib import Path

from sonant.pipelines.inspection.kinds import Problem
from sonant.pipelines.inspection.scanning import Span
from sonant.pipelines.inspection.text_rules import Entry

# Neighbouring segments are often padded into each other.
_SHARED_SECONDS = 0.5
# A shorter text, such as a command or a number, is said again by chance.
_SENTENCE_CHARACTERS = 50


def duplicate_problems(entries: Sequence[Entry], faulty: Container[str]) -> Iterator[Problem]:
    """Every copy but one, which is the first that is not `faulty` already."""
    kept: dict[Hashable, Entry] = {}
    for entry in sorted(filter(_is_audible, entries), key=lambda e: e.utterance.id in faulty):
        if (first := kept.setdefault(_identity(entry), entry)) is not entry:
            texts = "the same" if first.text == entry.text else "another"
            message = f"It has the audio of {first.utterance.id}, and {texts} text."
            yield Problem(entry.utterance.id, "duplicate_audio", message)


def overlap_problems(entries: Sequence[Entry], valid: Sequence[Entry]) -> Iterator[Problem]:
    """The same audio is a fault. The same sentence, perhaps in another encoding, is a note."""
    sounds = {_identity(each): each.utterance.id for each in valid if _is_audible(each)}
    texts = {e.text: e.utterance.id for e in valid if len(e.text) >= _SENTENCE_CHARACTERS}
    stretches = _Stretches(valid)
    for entry in entries:
        id = entry.utterance.id
        if other := sounds.get(_identity(entry)):
            yield Problem(id, "valid_overlap", f"It has the audio of {other} in --valid.")
        elif other := stretches.overlapping(entry):
            yield Problem(id, "valid_overlap", f"It shares audio with {other} in --valid.")
        elif other := texts.get(entry.text):
            yield Problem(id, "valid_overlap", f"It has the text of {other} in --valid.", False)


class _Stretches:
    """The parts of each recording that some utterances take."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        files: dict[Path, list[tuple[float, float, str]]] = defaultdict(list)
        for entry in filter(_is_audible, entries):
            files[_file(entry)].append((*_stretch(entry), entry.utterance.id))
        self._starts, self._furthest = {}, {}
        for path, parts in files.items():
            parts.sort()
            self._starts[path] = [start for start, _, _ in parts]
            self._furthest[path] = list(itertools.accumulate((part[1:] for part in parts), max))

    def overlapping(self, entry: Entry) -> str | None:
        path, (start, stop) = _file(entry), _stretch(entry)
        if num_earlier := bisect.bisect_left(self._starts.get(path, ()), stop - _SHARED_SECONDS):
            end, id = self._furthest[path][num_earlier - 1]
            return id if end > start + _SHARED_SECONDS else None
        return None


def _file(entry: Entry) -> Path:
    """Splits often reach one recording by different paths, such as `train/../talk.wav`."""
    audio = entry.utterance.audio
    return _real_folder(audio.parent) / audio.name


@functools.lru_cache(maxsize=65_536)
def _real_folder(folder: Path) -> Path:
    """A million files have few folders, and asking the disk about each file would take minutes."""
    return Path(os.path.realpath(folder))


def _stretch(entry: Entry) -> tuple[float, float]:
    start = entry.utterance.offset or 0
    return start, start + (entry.seconds or 0)


def _identity(entry: Entry) -> Hashable:
    """Audio that was not decoded is known by its place."""
    return entry.sound.digest if entry.sound else (_file(entry), Span.of(entry.utterance))


def _is_audible(entry: Entry) -> bool:
    return bool(entry.seconds) and not (entry.sound and entry.sound.is_silent)
