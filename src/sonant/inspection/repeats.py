"""Audio that a corpus has twice, or shares with the one that validates it."""

from collections.abc import Container, Hashable, Iterator, Sequence

import numpy as np

from sonant.corpus.copies import SharedAudio, real_place
from sonant.inspection.kinds import Problem
from sonant.inspection.text_rules import Entry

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
    if not valid:
        return
    sounds = {_identity(each): each.utterance.id for each in valid if _is_audible(each)}
    texts = {e.text: e.utterance.id for e in valid if len(e.text) >= _SENTENCE_CHARACTERS}
    overlapped = _overlapped(entries, valid)
    for entry in entries:
        id = entry.utterance.id
        if other := sounds.get(_identity(entry)):
            yield Problem(id, "valid_overlap", f"It has the audio of {other} in --valid.")
        elif other := overlapped.get(id):
            yield Problem(id, "valid_overlap", f"It shares audio with {other} in --valid.")
        elif other := texts.get(entry.text):
            yield Problem(id, "valid_overlap", f"It has the text of {other} in --valid.", False)


def _overlapped(entries: Sequence[Entry], valid: Sequence[Entry]) -> dict[str, str]:
    """For each id of `entries` that has a stretch of a recording of `valid`, the other's id."""
    if not (others := list(filter(_is_audible, valid))):
        return {}
    both = others + list(filter(_is_audible, entries))
    utterances, seconds = [each.utterance for each in both], [each.seconds for each in both]
    shared = SharedAudio(utterances, np.array(seconds), fingerprints=None)
    partners = shared.partners(np.arange(len(both)) < len(others))
    return {utterances[n].id: utterances[partners[n]].id for n in np.flatnonzero(partners >= 0)}


def _identity(entry: Entry) -> Hashable:
    """Audio that was not decoded is known by its place. A million hashes take little memory."""
    if entry.sound:
        return entry.sound.digest
    each = entry.utterance
    seconds = None if each.offset is None else each.duration
    return hash((real_place(each.audio), each.track or 0, each.channel, each.offset or 0, seconds))


def _is_audible(entry: Entry) -> bool:
    return bool(entry.seconds) and not (entry.sound and entry.sound.is_silent)
