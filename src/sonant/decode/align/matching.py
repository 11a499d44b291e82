"""Matching a text with a recogniser's words for its audio, whatever the model.

Both become keys: words without case, accents or punctuation, and single characters in scripts that
have no spaces. A first match shows how numbers were read, and a second which labels and sound cues
were read at all. What the last leaves over are the gaps.
"""

import functools
import itertools
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
import regex
from rapidfuzz import fuzz
from rapidfuzz.distance import Indel, Postfix

from sonant.decode.align.anchors import match_ngrams
from sonant.text.annotations import without_signs
from sonant.text.spoken_forms import UNITS, spoken_forms, with_units_after_scales

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_KEYS = regex.compile(
    rf"[{_UNSPACED}]\p{{M}}*|(?:[[\p{{L}}\p{{M}}\p{{N}}\p{{Sc}}%&]--[{_UNSPACED}]]"
    r"|(?<=\d)\.(?=\d)|^-(?=\p{Sc}?\d))+",
    regex.V1,
)
_IGNORED = regex.compile(r"[\u0300-\u036f'’ʼ`\p{Cf}]|(?<=\d)[,.](?=\d{3}(?!\d))")
_DECIMAL_COMMA = regex.compile(r"(?<=\d),(?=\d)")
_SIGN, _ONLY_SIGNS = regex.compile(r"[\p{Sc}%°&]"), regex.compile(r"[\p{Sc}%&]*")
_IN_ENGLISH = regex.compile(
    r"percent|dollar|pound|euro|^ ?and"
)  # `spoken_forms` has spelled these.
# Any two passages share a few short words. A match is kept if it has this many letters, or else if
# the gap on either side of it is not several times as long.
_SURE_LETTERS, _GAP_RATIO = 12, 4
# Past this many pairs of keys between two anchors, the passages are unrelated.
_MAX_PAIRS = 4_000_000
_MAX_SEARCHED_KEYS = 400


class Gap(NamedTuple):
    """The keys of both sides between two matches. One side may have none."""

    text: range
    hypothesis: range


class Keys(NamedTuple):
    """The keys of some words as they were read, and the word that each key is from."""

    readings: list[str]
    keys: list[str]
    owners: list[int]

    @classmethod
    def of(cls, readings: Sequence[str]) -> Self:
        pairs = [(key, n) for n, reading in enumerate(readings) for key in keys_of(reading)]
        return cls(list(readings), [key for key, _ in pairs], [n for _, n in pairs])

    def letters(self, part: range) -> str:
        return "".join(self.keys[part.start : part.stop])

    def words(self, part: range) -> range:
        return range(self.owners[part.start], self.owners[part.stop - 1] + 1) if part else range(0)


class Matching(NamedTuple):
    """A word of the text that is an annotation has an empty reading."""

    text: Keys
    hypothesis: Keys
    gaps: list[Gap]


@functools.lru_cache(maxsize=1 << 16)
def keys_of(word: str) -> tuple[str, ...]:
    folded = unicodedata.normalize("NFKD", word.casefold().replace("\N{MINUS SIGN}", "-"))
    plain = _DECIMAL_COMMA.sub(".", _IGNORED.sub("", folded))
    return tuple(_KEYS.findall(unicodedata.normalize("NFC", plain)))


def match_words(
    words: Sequence[str],
    hypothesis: Sequence[str],
    *,
    languages: Sequence[str],
    annotations: Sequence[range] = (),
) -> Matching:
    """`languages` are those that numbers may be read in, and `annotations` may not be read."""
    is_english = tuple(languages) == ("en",)
    sides = [list(map(without_signs, words)), list(hypothesis)]
    matching = _matched(*(map(with_units_after_scales, sides) if is_english else sides))
    ours, theirs, gaps = matching
    read, written = list(ours.readings), list(theirs.readings)
    for gap in gaps:
        own, other = ours.words(gap.text), theirs.words(gap.hypothesis)
        usual = [_reading(read[n], [], languages) for n in own]
        for n in other:
            written[n] = _reading(written[n], usual, languages)
        for n in own:
            read[n] = _reading(read[n], written[other.start : other.stop], languages)
    if (read, written) != (ours.readings, theirs.readings):
        matching = _matched(read, written)
    for gap in matching.gaps:
        pairs = (matching.text, gap.text), (matching.hypothesis, gap.hypothesis)
        _spell_unit(words, read, *pairs, is_english=is_english)
        _spell_unit(hypothesis, written, *pairs[::-1], is_english=is_english)
    for run in _unread(annotations, *matching):
        read[run.start : run.stop] = [""] * len(run)
    # If nothing else is left, they are the text, and were not found.
    is_changed = (read, written) != (matching.text.readings, matching.hypothesis.readings)
    return _matched(read, written) if is_changed and any(read) else matching


def _matched(text: Sequence[str], hypothesis: Sequence[str]) -> Matching:
    ours, theirs = Keys.of(text), Keys.of(hypothesis)
    return Matching(ours, theirs, _find_gaps(ours.keys, theirs.keys))


def _reading(word: str, opposite: Sequence[str], languages: Sequence[str]) -> str:
    """The longest spoken form that the other side has, or else the one that is most like it."""
    forms = [form for language in languages for form in spoken_forms(word, language)]
    if not forms:
        return word
    keys = [key for each in opposite[:_MAX_SEARCHED_KEYS] for key in keys_of(each)]
    letters, edges = "".join(keys), {0, *itertools.accumulate(map(len, keys))}

    def fit(form: str) -> float:
        own = "".join(keys_of(form))
        if any(letters.startswith(own, edge) and edge + len(own) in edges for edge in edges):
            return 100 + len(own)
        return (fuzz.ratio if len(letters) < 2 * len(own) else fuzz.partial_ratio)(own, letters)

    best = max(forms, key=fit)
    return best if fit(best) >= 60 else forms[0] if len(languages) == 1 else word


def _spell_unit(
    written: Sequence[str],
    readings: list[str],
    side: tuple[Keys, range],
    opposite: tuple[Keys, range],
    *,
    is_english: bool,
) -> None:
    """A word or two that the other side has just after a sign, such as %, are its reading.

    In English the names of the signs are known, and no other word will do.
    """
    (keys, own), (others, other) = side, opposite
    if not 0 < len(other) <= 2 or not own.stop or not _ONLY_SIGNS.fullmatch(keys.letters(own)):
        return
    near = keys.words(range(max(own.start - 2, 0), own.stop))
    unread = [written[n] for n in near if not _IN_ENGLISH.search(readings[n])]
    signs = _SIGN.findall("".join(unread))
    names = tuple(UNITS.get(sign, "").removesuffix("s") for sign in signs)
    if signs and (not is_english or others.letters(other).startswith(names)):
        said = others.keys[other.start : other.stop]
        readings[near[-1]] = " ".join([_SIGN.sub("", readings[near[-1]]), *said])


def _unread(runs: Sequence[range], ours: Keys, theirs: Keys, gaps: list[Gap]) -> Iterator[range]:
    """The runs that are mostly unmatched, with no speech in their place that could be them."""
    gap_of = {key: gap for gap in gaps for key in gap.text}
    owners = np.array(ours.owners)
    for run in runs:
        own = range(*owners.searchsorted([run.start, run.stop]).tolist())
        unmatched = [key for key in own if key in gap_of]
        if 2 * len(unmatched) < len(own):
            continue
        if unmatched:
            gap, letters = gap_of[unmatched[0]], ours.letters(own)
            said = theirs.letters(gap.hypothesis[:_MAX_SEARCHED_KEYS])
            if 2 * len(said) >= len(letters) and fuzz.partial_ratio(letters, said) >= 70:
                continue
        yield run


def _find_gaps(text: list[str], hypothesis: list[str]) -> list[Gap]:
    ends = (
        [0, *itertools.accumulate(map(len, text))],
        [0, *itertools.accumulate(map(len, hypothesis))],
    )

    def size(first: tuple[int, int], last: tuple[int, int]) -> int:
        return max(ends[side][last[side]] - ends[side][first[side]] for side in (0, 1))

    # Each gap as its two corners.
    corners = [[(0, 0), (0, 0)]]
    for ours, theirs, count in [*_blocks(text, hypothesis), (len(text), len(hypothesis), 0)]:
        corners[-1][1] = ours, theirs
        if corners[-1][0] == corners[-1][1]:
            corners.pop()
        while (
            len(corners) > 1 and (between := size(corners[-2][1], corners[-1][0])) < _SURE_LETTERS
        ):
            if min(size(*corners[-2]), size(*corners[-1])) <= _GAP_RATIO * between:
                break
            corners[-2:] = [[corners[-2][0], corners[-1][1]]]
        corners.append([(ours + count, theirs + count)] * 2)
    return [Gap(range(a[0], b[0]), range(a[1], b[1])) for a, b in corners[:-1]]


def _blocks(text: list[str], hypothesis: list[str]) -> Iterator[tuple[int, int, int]]:
    """Where each run of equal keys starts on both sides, and its length."""
    ours, theirs = 0, 0
    for stop, their_stop in [*_anchors(text, hypothesis), (len(text), len(hypothesis))]:
        sides = text[ours:stop], hypothesis[theirs:their_stop]
        # A word that could go with either side goes with the anchor that it touches.
        tail = Postfix.similarity(*sides) if stop < len(text) else 0
        left, right = (side[: len(side) - tail] for side in sides)
        if 0 < len(left) * len(right) <= _MAX_PAIRS:
            found = Indel.opcodes(left, right).as_matching_blocks()
            yield from ((ours + x.a, theirs + x.b, x.size) for x in found if x.size)
        if stop < len(text):
            yield stop - tail, their_stop - tail, tail + 1
        ours, theirs = stop + 1, their_stop + 1


def _anchors(text: list[str], hypothesis: list[str]) -> list[tuple[int, int]]:
    """Keys that lie well inside a passage whose letters agree. They keep the search linear."""
    if not (text and hypothesis):
        return []
    sides = hypothesis, text
    pairs = match_ngrams(*(np.frombuffer("".join(x).encode("utf-32-le"), "<u4") for x in sides))
    starts = [
        dict(zip(itertools.accumulate(map(len, x), initial=0), itertools.count())) for x in sides
    ]
    found = {(starts[1].get(ours), starts[0].get(theirs)) for theirs, ours in pairs.tolist()}
    equal = {
        (a, b) for a, b in found if a is not None and b is not None and text[a] == hypothesis[b]
    }
    return sorted((a, b) for a, b in equal if (a - 1, b - 1) in equal and (a + 1, b + 1) in equal)
