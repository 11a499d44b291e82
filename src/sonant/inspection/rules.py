"""The rules that find problems: in an utterance's audio, in its text, and between utterances."""

import functools
import math
import operator
import os
import unicodedata
from collections import Counter
from collections.abc import Container, Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sonant.audio.shards import shard_of
from sonant.corpus.shared_audio import SharedAudio, canonical_path
from sonant.errors import name_some
from sonant.inspection.problems import Problem
from sonant.inspection.scanning import AudioStats
from sonant.records import Utterance
from sonant.text.normalizer import SPOKEN_MARKS

_CLIPPED, _BADLY_CLIPPED = 0.005, 0.05
# Stated lengths are rounded, and a codec may add a frame or two.
SLACK_SECONDS = 0.1
# A segment that runs this far past the end of its recording may have lost a word.
_LOST_SECONDS = 0.5
# `data.max_seconds` of the built-in recipes that train a recogniser.
LONG_SECONDS = 40

# A sign or an alphabet is foreign to a corpus if at most this share of its transcripts use it.
_FOREIGN_SHARE, _MIN_TRANSCRIPTS = 0.05, 5
_RARE_SHARE = 1 / 50_000

# Rates are characters a second. Scripts and styles differ, so the corpus's quartiles set the
# limits, within these bounds. A corpus that is too small to have quartiles gets the usual ones.
_SLOWEST, _FASTEST = 1, 30
_BELOW_QUARTILE, _ABOVE_QUARTILE = 2.5, 2
_USUAL_QUARTILES, _MIN_RATES = (5, 15), 10
# A clip may have quiet around its words, or be cut close to one short word.
_QUIET_SECONDS, _CUT_SECONDS = 2, 0.5
_LETTERS_IN_A_DIGIT = 5

# The frames of wav2vec 2.0, and those of the recipes that train from scratch.
_SHORT_FRAME_SECONDS, _LONG_FRAME_SECONDS = 0.02, 0.04
# A shorter text, such as a command or a number, is said again by chance.
_SENTENCE_CHARACTERS = 50


class Entry(NamedTuple):
    """An utterance, with its normalised text. `seconds` is 0 if its audio cannot be read."""

    utterance: Utterance
    text: str
    seconds: float
    stats: AudioStats | None

    @property
    def is_audible(self) -> bool:
        return bool(self.seconds) and not (self.stats and self.stats.is_silent)


def reading_problems(each: Utterance, stats: AudioStats | str) -> Iterator[Problem]:
    """Whether the audio is there, whole, and as long as the corpus says."""
    if isinstance(stats, str):
        exists = os.path.exists(shard_of(each.audio) or each.audio)  # noqa: PTH110 (never raises)
        yield Problem(each.id, "unreadable_audio" if exists else "missing_audio", stats)
        return
    lacking = 0 if each.duration is None else each.duration - stats.seconds
    if stats.damage:
        yield Problem(each.id, "truncated_audio", f"{each.audio} {stats.damage}.")
    elif each.offset is not None and lacking > _LOST_SECONDS:
        message = f"{each.audio} ends {lacking:.2f} s before this part of it does."
        yield Problem(each.id, "truncated_audio", message)
    elif abs(lacking) > SLACK_SECONDS:
        message = f"It lasts {stats.seconds:.2f} s, and the corpus states {each.duration:g} s."
        yield Problem(each.id, "wrong_duration", message, fault=False)
    if stats.seconds > LONG_SECONDS:
        message = f"It lasts {stats.seconds:,.1f} s. Training takes up to {LONG_SECONDS} s."
        yield Problem(each.id, "long_audio", message, fault=False)


def level_problems(entries: Sequence[Entry]) -> Iterator[Problem]:
    """Audio that is silent or clipped."""
    for each, _, _, stats in entries:
        if stats and stats.is_silent:
            message = f"Its {stats.seconds:.2f} s hold only silence or steady noise."
            yield Problem(each.id, "silent_audio", message)
        elif stats and stats.clipped >= _CLIPPED:
            message = f"{stats.clipped:.1%} of its samples are clipped."
            yield Problem(each.id, "clipped_audio", message, stats.clipped >= _BADLY_CLIPPED)


def spelling_problems(entries: Sequence[Entry]) -> Iterator[Problem]:
    """Empty text, digits and other signs that stand for words, and rare characters."""
    rare = _rare_characters(entries)
    for each, text, _, _ in entries:
        characters = set(text)
        if not text:
            message = "It has no transcript." if each.text is None else "Its text has no words."
            yield Problem(each.id, "empty_text", message)
        if signs := set(filter(_is_sign, characters - rare)):
            words = [word[:40] for word in text.split() if not signs.isdisjoint(word)]
            yield Problem(each.id, "digits", f"It has {name_some(words, 5)}.", fault=False)
        if found := sorted(rare & characters):
            names = name_some([f"{c!r} (U+{ord(c):04X})" for c in found], 5)
            yield Problem(each.id, "rare_characters", f"It has {names}.", fault=False)


def rate_problems(entries: Sequence[Entry]) -> Iterator[Problem]:
    """Far more or far less text than the rest of the corpus has in that time."""
    rates = speaking_rates(entries)
    low, high = np.quantile(rates, [0.25, 0.75]) if len(rates) >= _MIN_RATES else _USUAL_QUARTILES
    fastest = min(high * _ABOVE_QUARTILE, _FASTEST)
    slowest = max(min(low, _USUAL_QUARTILES[1]) / _BELOW_QUARTILE, _SLOWEST)
    for each, text, seconds, _ in with_speech(entries):
        letters = len(text) + (_LETTERS_IN_A_DIGIT - 1) * sum(map(str.isdigit, text))
        longest = _QUIET_SECONDS + letters / slowest
        is_fast = len(text) > fastest * (seconds + _CUT_SECONDS)
        if is_fast or seconds > longest:
            message = (
                f"Too {'much' if is_fast else 'little'} text: {len(text):,} characters in "
                f"{seconds:.2f} s, or {len(text) / seconds:.1f} a second."
            )
            yield Problem(each.id, "speaking_rate", message, bool(is_fast or seconds > 2 * longest))


def ctc_problems(entries: Sequence[Entry]) -> Iterator[Problem]:
    """CTC needs a frame for each character, and another between two that are the same."""
    for each, text, seconds, _ in with_speech(entries):
        needed = len(text) + sum(map(operator.eq, text, text[1:]))
        for frame in (_SHORT_FRAME_SECONDS, _LONG_FRAME_SECONDS):
            if needed > (num_frames := math.ceil(round(seconds / frame, 6))):
                message = (
                    f"Its text needs {needed:,} frames, and {seconds:.2f} s give "
                    f"{num_frames:,} of {frame * 1000:g} ms."
                )
                yield Problem(each.id, "too_long_for_ctc", message, frame == _SHORT_FRAME_SECONDS)
                break


def duplicate_problems(entries: Sequence[Entry], faulty: Container[str]) -> Iterator[Problem]:
    """Every copy but one, which is the first that is not `faulty` already."""
    kept: dict[Hashable, Entry] = {}
    for entry in sorted(entries, key=lambda e: e.utterance.id in faulty):
        if entry.is_audible and (first := kept.setdefault(_audio_key(entry), entry)) is not entry:
            texts = "the same" if first.text == entry.text else "another"
            message = f"It has the audio of {first.utterance.id}, and {texts} text."
            yield Problem(entry.utterance.id, "duplicate_audio", message)


def overlap_problems(entries: Sequence[Entry], valid: Sequence[Entry]) -> Iterator[Problem]:
    """The same audio is a fault. The same sentence, perhaps in another encoding, is a note."""
    if not valid:
        return
    audio_ids = {_audio_key(each): each.utterance.id for each in valid if each.is_audible}
    texts = {e.text: e.utterance.id for e in valid if len(e.text) >= _SENTENCE_CHARACTERS}
    overlapped = _overlapping_ids(entries, valid)
    for entry in entries:
        id = entry.utterance.id
        if other := audio_ids.get(_audio_key(entry)):
            yield Problem(id, "valid_overlap", f"It has the audio of {other} in --valid.")
        elif other := overlapped.get(id):
            yield Problem(id, "valid_overlap", f"It shares audio with {other} in --valid.")
        elif other := texts.get(entry.text):
            yield Problem(id, "valid_overlap", f"It has the text of {other} in --valid.", False)


def with_speech(entries: Sequence[Entry]) -> list[Entry]:
    """The entries that have both words and undamaged sound."""
    return [e for e in entries if e.text and e.is_audible and not (e.stats and e.stats.damage)]


def speaking_rates(entries: Sequence[Entry]) -> list[float]:
    """In characters a second."""
    return [len(entry.text) / entry.seconds for entry in with_speech(entries)]


def _rare_characters(entries: Sequence[Entry]) -> set[str]:
    """In a small corpus z is rare too, so a count alone would not do."""
    uses, scripts = Counter[str](), Counter[str]()
    for characters in (set(entry.text) for entry in entries):
        uses.update(characters)
        scripts.update(set(map(_script, characters)))
    num_texts, size = sum(bool(e.text) for e in entries), sum(len(e.text) for e in entries)
    few = max(_FOREIGN_SHARE * num_texts, num_texts >= _MIN_TRANSCRIPTS)
    return {
        character
        for character, count in uses.items()
        if character not in " '" and unicodedata.category(character)[0] != "N"
        # Most of the characters of Chinese, Japanese and Korean are rare by nature.
        if scripts[_script(character)] <= few
        or (count < _RARE_SHARE * size and unicodedata.east_asian_width(character) != "W")
    }


@functools.cache
def _script(character: str) -> str:
    """A letter's script, with accented Latin letters apart from plain ones. A sign is its own."""
    if unicodedata.category(character)[0] not in "LM":
        return character
    return "ASCII" if character.isascii() else unicodedata.name(character, "").partition(" ")[0]


@functools.cache
def _is_sign(character: str) -> bool:
    """Whether it is a digit, or a symbol such as $ or %."""
    return character in SPOKEN_MARKS or unicodedata.category(character)[0] in "NS"


def _overlapping_ids(entries: Sequence[Entry], valid: Sequence[Entry]) -> dict[str, str]:
    """For each id of `entries` that shares a span of a recording with `valid`, the other's id."""
    if not (others := [each for each in valid if each.is_audible]):
        return {}
    both = others + [each for each in entries if each.is_audible]
    utterances, seconds = [each.utterance for each in both], [each.seconds for each in both]
    shared = SharedAudio(utterances, np.array(seconds), fingerprints=None)
    pairs = zip(utterances[len(others) :], shared.partners_among_first(len(others)), strict=True)
    return {each.id: utterances[partner].id for each, partner in pairs if partner >= 0}


def _audio_key(entry: Entry) -> Hashable:
    """Audio that was not decoded is known by its path. A million hashes take little memory."""
    if entry.stats:
        return entry.stats.digest
    each = entry.utterance
    seconds = None if each.offset is None else each.duration
    return hash(
        (canonical_path(each.audio), each.track or 0, each.channel, each.offset or 0, seconds)
    )
