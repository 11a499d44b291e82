"""Telling the faults of a text from those of the recogniser, in the gaps between the two.

A recogniser's own mistakes sound like the text, and it is unsure of them. The thresholds were
chosen on a chapter of LibriSpeech, with words dropped, added and changed.
"""

import bisect
import functools
import math
import statistics
from collections.abc import Iterator, Sequence

import regex
from rapidfuzz.distance import Levenshtein, Prefix

from sonant.decode.align.matching import Gap, Keys, Matching, keys_of
from sonant.formats.fields import unspoken_runs
from sonant.records import AlignedWord, Difference, Stretch, Word, join_words
from sonant.text.spoken_forms import number_words

_NEGATION = regex.compile(
    "no|not|never|nor|none|cannot"
    "|(do|does|did|is|was|are|were|ai|ca|wo|sha|could|would|should|has|have|had|must|need)nt"
    "|nicht|kein(e[nmrs]?)?|nie|pas|jamais|non|nao|nunca|niet|не|нет|ни"
)
_DIGIT = regex.compile(r"\d")
_LETTERS_IN_A_NUMBER = 12  # At most, for each of its digits.
# A difference is listed from this certainty on. Each of the measures below gives 1 at its value.
_LISTED = 0.5
_TELLING_LETTERS = 2.5  # That differ.
_WORD_LETTERS = 6  # By which one side is longer.
_SURE = 0.8  # The model's confidence in its own words.
_NO_FIT = 1e-4  # Its confidence in the text's, under forced alignment.
_LEAST_MISFIT = 0.25  # On that scale. Words that fit better are only spelled otherwise.


def find_differences(
    matching: Matching,
    words: Sequence[str],
    hypothesis: Sequence[Word],
    *,
    languages: Sequence[str],
    confidences: Sequence[float] | None = None,
) -> Iterator[Difference]:
    """Those that are likely to be the text's fault, in the text's order.

    `confidences` are those of the text's words under forced alignment, if there was one.
    """
    ours, theirs, _ = matching
    for gap in matching.gaps:
        sides = ours.letters(gap.text), theirs.letters(gap.hypothesis)
        if sides[0] == sides[1]:
            continue
        own, other = _whole_words(gap, matching)
        said = hypothesis[other.start : other.stop]
        keys = ours.keys[gap.text.start : gap.text.stop]
        their_keys = theirs.keys[gap.hypothesis.start : gap.hypothesis.stop]
        has_digits = [bool(_DIGIT.search(side)) for side in sides]
        if any(has_digits) and not all(has_digits) and _could_be_read_so(*sides):
            continue  # The language has no rules to check it by.
        written = [*words[own.start : own.stop], *(word.word for word in said)]
        is_number = all(has_digits) or _are_other_numbers(keys, their_keys, languages)
        is_number |= any(map(_DIGIT.search, written)) and Levenshtein.distance(*sides) > 1
        is_negated = _count_negations(keys) != _count_negations(their_keys)
        is_grave = is_number or is_negated
        # "Can" fits the sound of "can't" well, so a good fit does not excuse a negation.
        fits = (
            [confidences[n] for n in ours.words(gap.text)] if confidences and not is_negated else []
        )
        sureness = [hypothesis[n].confidence for n in theirs.words(gap.hypothesis)]
        certainty = _certainty(*sides, fits=fits, sureness=sureness, is_grave=is_grave)
        if certainty < _LISTED:
            continue
        size = max(len(keys), len(their_keys))
        before = hypothesis[other.start - 1].end if other.start else 0.0
        yield Difference(
            start=said[0].start if said else before,
            end=said[-1].end if said else before,
            text=" ".join(words[own.start : own.stop]),
            hypothesis=join_words(said),
            severity=round(certainty, 2) if is_grave else _severity(size, certainty),
            first=own.start,
            stop=own.stop,
        )


def with_unmatched(
    differences: list[Difference], words: Sequence[AlignedWord], untranscribed: Sequence[Stretch]
) -> list[Difference]:
    """Adds any run of unspoken words, or of untranscribed speech, that none of them has."""
    listed = {n for each in differences for n in range(each.first, each.stop)}
    spans = sorted((each.start, each.end) for each in differences if each.hypothesis)
    added, starts = [], [word.start for word in words]
    for first, stop in unspoken_runs(words):
        if listed.isdisjoint(range(first, stop)):
            text, now = " ".join(word.word for word in words[first:stop]), words[first].start
            added.append(Difference(now, now, text, "", _severity(stop - first), first, stop))
    for each in untranscribed:
        before = bisect.bisect_left(spans, (each.end,))
        if not before or spans[before - 1][1] <= each.start:
            place = bisect.bisect(starts, (each.start + each.end) / 2)
            severity = _severity(len(each.text.split()))
            added.append(Difference(each.start, each.end, "", each.text, severity, place, place))
    return sorted(differences + added, key=lambda each: (each.first, each.start))


def _count_negations(keys: list[str]) -> int:
    return sum(bool(_NEGATION.fullmatch(key)) for key in keys)


def _severity(num_words: int, certainty: float = 1.0) -> float:
    return round(certainty * (1 - 0.6 / max(num_words, 1) ** 0.5), 2)


def _certainty(
    text: str, hypothesis: str, *, fits: list[float], sureness: list[float], is_grave: bool
) -> float:
    """From 0 to 1, that the text is at fault."""
    distance, longest = Levenshtein.distance(text, hypothesis), max(len(text), len(hypothesis))
    unlike = distance / longest * min(distance / _TELLING_LETTERS, 1)
    if is_grave or not (text and hypothesis):
        unlike = 1
    if fits:
        misfit = math.log(max(min(fits), _NO_FIT)) / math.log(_NO_FIT)
        unlike = max(misfit, unlike * min(misfit / _LEAST_MISFIT, 1))
    uneven = min(abs(len(text) - len(hypothesis)) / _WORD_LETTERS, 1)
    return max(unlike, uneven) * min(statistics.fmean(sureness or [1]) / _SURE, 1)


def _whole_words(gap: Gap, matching: Matching) -> tuple[range, range]:
    """The words of both sides that a gap has a part of. An empty range is in the gap's place."""
    ours, theirs, _ = matching
    (first, stop), (start, end) = ((part.start, part.stop) for part in gap)
    while first and start and (_is_inside(ours, first) or _is_inside(theirs, start)):
        first, start = first - 1, start - 1
    while stop < len(ours.keys) and end < len(theirs.keys):
        if not (_is_inside(ours, stop) or _is_inside(theirs, end)):
            break
        stop, end = stop + 1, end + 1

    def words(keys: Keys, first: int, stop: int) -> range:
        place = keys.owners[first - 1] + 1 if first else 0
        return keys.words(range(first, stop)) or range(place, place)

    return words(ours, first, stop), words(theirs, start, end)


def _is_inside(keys: Keys, place: int) -> bool:
    return 0 < place < len(keys.keys) and keys.owners[place - 1] == keys.owners[place]


def _could_be_read_so(first: str, second: str) -> bool:
    digits, letters = (first, second) if _DIGIT.search(first) else (second, first)
    return 0 < len(letters) <= _LETTERS_IN_A_NUMBER * len(digits)


def _are_other_numbers(text: list[str], hypothesis: list[str], languages: Sequence[str]) -> bool:
    """In a text of unknown language, a short word may be a number in another."""
    if len(languages) > 1 or not {*text, *hypothesis} <= _number_keys(languages[0]):
        return False
    # Outside English, another ending is mostly another case or gender.
    return (
        languages[0] == "en"
        or Prefix.normalized_similarity(*map("".join, (text, hypothesis))) < 0.5
    )


@functools.cache
def _number_keys(language: str) -> set[str]:
    return {key for word in number_words(language) for key in keys_of(word)}
