"""Timing a text by a recogniser's own timed words, for a model that scores no frames."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence

from rapidfuzz import fuzz
from rapidfuzz.distance import Levenshtein

from sonant.decode.align import untranscribed_passages
from sonant.decode.align.matching import Gap, Keys, Matching
from sonant.records import AlignedWord, Stretch, Word

_SIMILAR = 60  # Of 100. Two spellings this alike are of the same speech.
_FEW_KEYS, _MAX_LETTERS = 3, 2_000
_LONGEST_PAUSE_SECONDS = 0.3  # Within a word.


def transfer_times(
    matching: Matching, hypothesis: Sequence[Word], offset: float
) -> tuple[tuple[AlignedWord, ...], tuple[Stretch, ...]]:
    """As `force_align`, for each word that has a reading."""
    text, timed = matching.text, _timed_keys(matching.hypothesis, hypothesis)
    found: dict[int, list[Word]] = defaultdict(list)
    used = set()
    for key, other, part in _pairs(matching, timed):
        found[text.owners[key]].append(part)
        used.add(matching.hypothesis.owners[other])
    has_keys, words = set(text.owners), []
    now = min((parts[0].start for parts in found.values()), default=float(offset))
    for index, reading in enumerate(text.readings):
        if parts := found.get(index):
            start, now = max(now, round(parts[0].start, 3)), max(now, round(parts[-1].end, 3))
            confidence = round(sum(each.confidence for each in parts) / len(parts), 4)
            words.append(AlignedWord(reading, start, now, confidence, "aligned"))
        elif reading:
            is_dash = index not in has_keys and (index - 1 in found or index + 1 in found)
            if is_dash and index - 1 not in found:
                now = max(now, round(found[index + 1][0].start, 3))
            words.append(
                AlignedWord(reading, now, now, 0.0, "estimated" if is_dash else "unspoken")
            )
    spoken = dict.fromkeys(matching.hypothesis.owners)
    indexed = [(n if n in used else None, hypothesis[n]) for n in spoken]
    return tuple(words), tuple(untranscribed_passages(indexed))


def _timed_keys(keys: Keys, words: Sequence[Word]) -> list[Word]:
    timed: list[Word] = []
    for owner, group in itertools.groupby(zip(keys.owners, keys.keys, strict=True), lambda x: x[0]):
        timed += _divided(words[owner], [key for _, key in group])
    return timed


def _divided(word: Word, parts: Sequence[str]) -> Iterator[Word]:
    """They share its time by their letters."""
    edges = [0, *itertools.accumulate(map(len, parts))]
    times = (word.start + (word.end - word.start) * edge / edges[-1] for edge in edges)
    for part, (start, end) in zip(parts, itertools.pairwise(times), strict=True):
        yield Word(part, start, end, word.confidence)


def _pairs(matching: Matching, timed: list[Word]) -> Iterator[tuple[int, int, Word]]:
    """A key of the text, one of the hypothesis, and the part of that which it takes. In order."""
    ours, theirs = 0, 0
    last = Gap(range(len(matching.text.keys), 0), range(len(timed), 0))
    for gap in [*matching.gaps, last]:
        for key, other in zip(range(ours, gap.text.start), itertools.count(theirs)):
            yield key, other, timed[other]
        for part in _corresponding(gap, matching):
            yield from _by_letters(part, matching.text, timed)
        ours, theirs = gap.text.stop, gap.hypothesis.stop


def _corresponding(gap: Gap, matching: Matching) -> list[Gap]:
    """The parts of a gap in which both sides are the same speech, written differently."""

    def is_same(part: Gap, most_keys: int = 0) -> bool:
        sides = matching.text.letters(part.text), matching.hypothesis.letters(part.hypothesis)
        short, long = sorted(map(len, sides))
        if not short or long > min(2 * short + 6, _MAX_LETTERS):
            return False
        return min(map(len, part)) <= most_keys or fuzz.ratio(*sides) >= _SIMILAR

    if is_same(gap, _FEW_KEYS):
        return [gap]
    # A misspelled word may stand beside a whole line that only one side has.
    (ours, theirs), heads, tails = gap, list[Gap](), list[Gap]()
    while is_same(head := Gap(ours[:1], theirs[:1])):
        heads, ours, theirs = [*heads, head], ours[1:], theirs[1:]
    while is_same(tail := Gap(ours[-1:], theirs[-1:])):
        tails, ours, theirs = [tail, *tails], ours[:-1], theirs[:-1]
    rest = Gap(ours, theirs)
    return [*heads, *[rest] * is_same(rest, _FEW_KEYS), *tails]


def _by_letters(gap: Gap, text: Keys, timed: list[Word]) -> Iterator[tuple[int, int, Word]]:
    """Each letter of the hypothesis goes to the key whose letter it stands for, or follows."""
    owners = [key for key in gap.text for _ in text.keys[key]]
    letters = [(n, x) for n in gap.hypothesis for x in _divided(timed[n], timed[n].word)]
    sides = text.letters(gap.text), "".join(letter.word for _, letter in letters)
    likeness = Levenshtein.normalized_similarity(*sides)
    taken: dict[int, list[list[tuple[int, Word]]]] = defaultdict(lambda: [[]])
    for op in Levenshtein.opcodes(*sides):
        for step, (other, letter) in enumerate(letters[op.dest_start : op.dest_end]):
            runs = taken[owners[max(min(op.src_start + step, op.src_end - 1), 0)]]
            if runs[-1] and letter.start - runs[-1][-1][1].end > _LONGEST_PAUSE_SECONDS:
                runs.append([])
            runs[-1].append((other, letter))
    for key, runs in taken.items():
        for other, letter in max(runs, key=len):
            yield key, other, Word("", letter.start, letter.end, letter.confidence * likeness)
