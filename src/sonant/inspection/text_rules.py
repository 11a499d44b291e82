"""What can be wrong with transcripts, alone and beside the length of their audio."""

import functools
import math
import operator
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sonant.errors import name_some
from sonant.inspection.kinds import Problem
from sonant.inspection.sound import Sound
from sonant.records import Utterance
from sonant.text.normalizer import SPOKEN_MARKS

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


class Entry(NamedTuple):
    """An utterance, with its normalised text. The rest is None where it is not known."""

    utterance: Utterance
    text: str
    seconds: float | None
    sound: Sound | None


def spelling_problems(entries: Sequence[Entry]) -> Iterator[Problem]:
    """Empty text, digits and other signs that stand for words, and rare characters."""
    rare = _rare_characters(entries)
    for entry in entries:
        each, characters = entry.utterance, set(entry.text)
        if not entry.text:
            message = "It has no transcript." if each.text is None else "Its text has no words."
            yield Problem(each.id, "empty_text", message)
        if signs := set(filter(_is_sign, characters - rare)):
            words = [word[:40] for word in entry.text.split() if not signs.isdisjoint(word)]
            yield Problem(each.id, "digits", f"It has {name_some(words, 5)}.", fault=False)
        if found := sorted(rare & characters):
            names = name_some([f"{c!r} (U+{ord(c):04X})" for c in found], 5)
            yield Problem(each.id, "rare_characters", f"It has {names}.", fault=False)


def speaking_rates(entries: Sequence[Entry]) -> list[float]:
    """The characters a second of those that have both words and sound."""
    return [len(entry.text) / seconds for entry, seconds in spoken(entries)]


def rate_problems(entries: Sequence[Entry]) -> Iterator[Problem]:
    """Far more or far less text than the rest of the corpus has in that time."""
    rates = speaking_rates(entries)
    low, high = np.quantile(rates, [0.25, 0.75]) if len(rates) >= _MIN_RATES else _USUAL_QUARTILES
    fastest = min(high * _ABOVE_QUARTILE, _FASTEST)
    slowest = max(min(low, _USUAL_QUARTILES[1]) / _BELOW_QUARTILE, _SLOWEST)
    for (each, text, *_), seconds in spoken(entries):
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
    for (each, text, *_), seconds in spoken(entries):
        needed = len(text) + sum(map(operator.eq, text, text[1:]))
        for frame in (_SHORT_FRAME_SECONDS, _LONG_FRAME_SECONDS):
            if needed > (num_frames := math.ceil(round(seconds / frame, 6))):
                message = (
                    f"Its text needs {needed:,} frames, and {seconds:.2f} s give "
                    f"{num_frames:,} of {frame * 1000:g} ms."
                )
                yield Problem(each.id, "too_long_for_ctc", message, frame == _SHORT_FRAME_SECONDS)
                break


def spoken(entries: Sequence[Entry]) -> Iterator[tuple[Entry, float]]:
    """Those whose words can be set against their audio, with their seconds."""
    for entry in entries:
        is_spoilt = entry.sound is not None and (entry.sound.is_silent or entry.sound.damage)
        if entry.text and entry.seconds and not is_spoilt:
            yield entry, entry.seconds


def _rare_characters(entries: Sequence[Entry]) -> set[str]:
    """In a small corpus z is rare too, so a count alone would not do."""
    uses, families = Counter[str](), Counter[str]()
    for characters in (set(entry.text) for entry in entries):
        uses.update(characters)
        families.update(set(map(_family, characters)))
    num_texts, size = sum(bool(e.text) for e in entries), sum(len(e.text) for e in entries)
    few = max(_FOREIGN_SHARE * num_texts, num_texts >= _MIN_TRANSCRIPTS)
    return {
        character
        for character, count in uses.items()
        if character not in " '" and not _is_digit(character)
        # Most of the characters of Chinese, Japanese and Korean are rare by nature.
        if families[_family(character)] <= few
        or (count < _RARE_SHARE * size and unicodedata.east_asian_width(character) != "W")
    }


@functools.cache
def _family(character: str) -> str:
    """A letter's alphabet, with accented Latin letters apart from plain ones. A sign is its own."""
    if unicodedata.category(character)[0] not in "LM":
        return character
    return "ASCII" if character.isascii() else unicodedata.name(character, "").partition(" ")[0]


@functools.cache
def _is_digit(character: str) -> bool:
    return unicodedata.category(character)[0] == "N"


@functools.cache
def _is_sign(character: str) -> bool:
    """Whether it is a digit, or a symbol such as $ or %."""
    return character in SPOKEN_MARKS or unicodedata.category(character)[0] in "NS"
