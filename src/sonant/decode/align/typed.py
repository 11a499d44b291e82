"""From a text as it was typed to the words that are timed, and back.

Punctuation with no space after it, as in "so—then", may hide a pause. So such a word is cut into
units, which are timed apart and then joined again.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import regex
from msgspec.structs import replace

from sonant.formats.annotations import place_annotations, rewrite_words
from sonant.records import AlignedWord, Difference, Word

# After punctuation between two letters, but not an apostrophe or the stop of an initial.
_JOINT = regex.compile(
    r"""(?<=[\p{L}\p{M}]\p{P}{0,6}[\p{Pd}…/,;:!?，、。：；！？]|[\p{L}\p{M}]{2}\p{P}{0,6}\.
        |\d\p{P}{0,3}(?:[—…]|--|\.\.\.))
    (?=[\p{Ps}\p{Pi}"¿¡]{0,3}\p{L})""",
    regex.VERBOSE,
)
_ENDING = regex.compile(r"(?r)\p{P}*$")
_PAUSE_SECONDS = 0.2


class Units(NamedTuple):
    """A text with a space at each joint, its words, and the typed word that each is from."""

    text: str
    words: list[str]
    owners: list[int]

    @classmethod
    def of(cls, text: str) -> Self:
        cut = [_JOINT.sub(" ", word) for word in text.split()]
        owners = [n for n, word in enumerate(cut) for _ in word.split()]
        spaced = rewrite_words(text, cut)
        return cls(spaced, spaced.split(), owners)

    def as_read(self, readings: Sequence[str]) -> str:
        """The text with each unit's reading in its place, as one word."""
        pairs = zip(self.words, readings, strict=True)
        return rewrite_words(self.text, [_as_one_word(*pair) for pair in pairs])

    def restore(self, readings: Sequence[str], timed: Sequence[AlignedWord]) -> list[AlignedWord]:
        """Every unit as it was typed, from the timed words of `as_read`."""
        is_read = list(map(bool, readings))
        typed = zip(itertools.compress(self.words, is_read), timed, strict=True)
        words = [replace(each, word=word) for word, each in typed]
        return place_annotations(self.text, is_read, words)

    def join(self, units: Sequence[AlignedWord]) -> Iterator[AlignedWord]:
        pairs = zip(self.owners, units, strict=True)
        for _, group in itertools.groupby(pairs, key=lambda pair: pair[0]):
            yield _joined([unit for _, unit in group])

    def in_words(self, difference: Difference, words: Sequence[AlignedWord]) -> Difference:
        """A difference whose indices are those of units, with those of the typed words."""
        first, stop = difference.first, difference.stop
        if first == stop:
            place = self.owners[first - 1] + 1 if first else 0
            return replace(difference, first=place, stop=place)
        groups = itertools.groupby(range(first, stop), self.owners.__getitem__)
        text = " ".join("".join(self.words[n] for n in group) for _, group in groups)
        first, stop = self.owners[first], self.owners[stop - 1] + 1
        moved = replace(difference, text=text, first=first, stop=stop)
        if difference.hypothesis:
            return moved
        return replace(moved, start=words[first].start, end=words[stop - 1].end)


def _as_one_word(typed: str, reading: str) -> str:
    if reading in (typed, ""):
        return reading
    return "-".join(reading.split()) + _ENDING.search(typed)[0]  # It may end a sentence.


def _joined(units: list[AlignedWord]) -> AlignedWord:
    text = "".join(unit.word for unit in units)
    found = [unit for unit in units if unit.status in ("aligned", "estimated")]
    if len(units) == 1 or not found:
        return replace(max(units, key=lambda unit: unit.status == "unspoken"), word=text)
    parts: list[Word] = []
    for unit in units:
        is_timed = unit in found
        if unit is not found[0] and is_timed and unit.start - parts[-1].end >= _PAUSE_SECONDS:
            parts.append(Word(unit.word, unit.start, unit.end, unit.confidence))
        else:
            last = parts.pop() if parts else Word("", found[0].start, found[0].end, 1.0)
            end, least = (unit.end, unit.confidence) if is_timed else (last.end, 1.0)
            parts.append(Word(last.word + unit.word, last.start, end, min(last.confidence, least)))
    confidence = round(math.prod(unit.confidence for unit in found) ** (1 / len(found)), 4)
    is_whole = all(unit.status in ("aligned", "annotation") for unit in units)
    status = "aligned" if is_whole else "estimated"
    kept = tuple(parts) if len(parts) > 1 else ()
    return AlignedWord(text, found[0].start, found[-1].end, confidence, status, kept)  # type: ignore[arg-type]
