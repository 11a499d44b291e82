"""The page of an alignment: the text, its audio, and the places where they disagree."""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sonant.formats.fields import one_line
from sonant.records import AlignedWord, Alignment, Difference
from sonant.reports.page import render
from sonant.text.sentences import FOR_ALIGNMENT

_LOW_CONFIDENCE = 0.5
_MAX_LISTED = 1_000
# A browser is slow to load a paragraph of hours, so a line is cut, at a sentence end if possible.
_MAX_PARAGRAPH = 1_000

_KINDS = {"untranscribed": "Not in the text", "unspoken": "Not spoken", "changed": "Said otherwise"}
_DESCRIPTIONS = _KINDS | {
    "instead": "Recognised in its place",
    "unsure": "Low confidence",
    "estimated": "Estimated",
    "annotation": "A label or a sound cue",
}


class _Mark(NamedTuple):
    """A word of the text, or what the model recognised. `kind` is in `_DESCRIPTIONS`, or empty."""

    kind: str
    start: float
    end: float
    text: str
    confidence: float | None = None
    difference: Difference | None = None

    @property
    def is_hypothesis(self) -> bool:
        return self.kind in ("untranscribed", "instead")


def alignment_page(
    alignment: Alignment, audio: str, facts: Mapping[str, str], warnings: Sequence[str]
) -> str:
    """One file that plays `audio`, as `encode_audio` gives it, and follows it in the text."""
    lines = _lines(alignment)
    marks = enumerate(itertools.chain.from_iterable(lines))
    first_marks = {mark.difference: n for n, mark in reversed(list(marks))}
    return render(
        "alignment.html",
        facts=facts,
        warnings=warnings,
        sounds={"recording": audio},
        script="alignment.js",
        duration=alignment.duration,
        offset=alignment.offset or 0,
        lines=lines,
        kinds=_KINDS,
        descriptions=_DESCRIPTIONS,
        by_kind={kind: [x for x in alignment.differences if _kind(x) == kind] for kind in _KINDS},
        differences=[(x, first_marks.get(x, 0)) for x in alignment.differences[:_MAX_LISTED]],
        num_differences=len(alignment.differences),
        low_confidence=_LOW_CONFIDENCE,
    )


def _kind(difference: Difference) -> str:
    if difference.text and difference.hypothesis:
        return "changed"
    return "unspoken" if difference.text else "untranscribed"


def _lines(alignment: Alignment) -> list[list[_Mark]]:
    """The lines of the text, with the model's words beside those that they differ from."""
    before, after = (defaultdict[int, list[_Mark]](list) for _ in range(2))
    differing: dict[int, Difference] = {}
    for each in sorted(alignment.differences, key=lambda each: each.start):
        differing |= dict.fromkeys(range(each.first, each.stop), each)
        if each.hypothesis:
            kind = "instead" if each.text else "untranscribed"
            mark = _Mark(kind, each.start, each.end, one_line(each.hypothesis), None, each)
            (after[each.stop - 1] if each.text else before[each.first]).append(mark)
    words = enumerate(alignment.words)
    lines: list[list[_Mark]] = []
    for line in alignment.text.strip().splitlines():
        lines.append([])
        for index, word in itertools.islice(words, len(line.split())):
            if _is_full(lines[-1]):
                lines.append([])
            own = _word_mark(word, differing.get(index))
            lines[-1] += [*before.pop(index, ()), own, *after[index]]
    return [*lines, *before.values()]


def _is_full(line: list[_Mark]) -> bool:
    can_end = len(line) >= _MAX_PARAGRAPH / 2 and FOR_ALIGNMENT.ends_sentence(line[-1].text)
    return can_end or len(line) >= _MAX_PARAGRAPH


def _word_mark(word: AlignedWord, difference: Difference | None) -> _Mark:
    kind: str = word.status
    if difference and kind in ("aligned", "estimated"):
        kind = _kind(difference)
    elif kind == "aligned":
        kind = "unsure" if word.confidence < _LOW_CONFIDENCE else ""
    confidence = word.confidence if word.status == "aligned" else None
    return _Mark(kind, word.start, word.end, one_line(word.word), confidence, difference)
