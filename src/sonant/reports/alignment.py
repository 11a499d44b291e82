"""The page of an alignment: the text, its audio, and the places where they disagree."""

import base64
import bisect
import hashlib
import heapq
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from importlib import resources
from typing import NamedTuple

from sonant.formats.fields import one_line
from sonant.records import AlignedWord, Alignment
from sonant.reports.page import render
from sonant.text.sentences import FOR_ALIGNMENT

_LOW_CONFIDENCE = 0.5
# Every year and price is estimated, so only a longer run of estimates is listed.
_LONG_ESTIMATE_SECONDS = 2.0
_MAX_LISTED = 1_000
# A browser is slow to load a paragraph of hours, so a line is cut, at a sentence end if possible.
_MAX_PARAGRAPH = 1_000

_KINDS = {
    "untranscribed": "Not in the text",
    "unspoken": "Not spoken",
    "unsure": "Low confidence",
    "estimated": "Estimated",
}


class _Mark(NamedTuple):
    """A word, a run of words or untranscribed speech. `kind` is in `_KINDS`, or empty if fine."""

    kind: str
    start: float
    end: float
    text: str
    confidence: float | None = None


def alignment_page(alignment: Alignment, audio: bytes, facts: Mapping[str, str]) -> str:
    """One file that plays `audio`, as `to_opus` encodes it, and follows it in the text."""
    lines = _lines(alignment)
    marks = list(itertools.chain.from_iterable(lines))
    runs = list(_runs(marks))
    doubts = [
        (index, run)
        for index, run in runs
        if run.kind != "estimated" or run.end - run.start >= _LONG_ESTIMATE_SECONDS
    ]
    script = resources.files("sonant.reports").joinpath("pages/alignment.js").read_text("utf-8")
    return render(
        "alignment.html",
        facts=facts,
        duration=alignment.duration,
        lines=lines,
        kinds=_KINDS,
        counts=Counter(mark.kind for mark in marks),
        runs=[run for _, run in runs],
        doubts=sorted(heapq.nlargest(_MAX_LISTED, doubts, key=lambda each: len(each[1].text))),
        num_doubts=len(doubts),
        low_confidence=_LOW_CONFIDENCE,
        audio=base64.b64encode(audio).decode(),
        script=script,
        # The page's security policy allows this script, and no other.
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _lines(alignment: Alignment) -> list[list[_Mark]]:
    """The lines of the text, with untranscribed speech before the word that follows it."""
    starts = [word.start for word in alignment.words]
    before = defaultdict(list)
    for each in alignment.untranscribed:
        mark = _Mark("untranscribed", each.start, each.end, one_line(each.text))
        before[bisect.bisect(starts, (each.start + each.end) / 2)].append(mark)
    words = enumerate(alignment.words)
    lines: list[list[_Mark]] = []
    for line in alignment.text.strip().splitlines():
        lines.append([])
        for index, word in itertools.islice(words, len(line.split())):
            if _is_full(lines[-1]):
                lines.append([])
            lines[-1] += [*before.pop(index, ()), _word_mark(word)]
    return [*lines, *before.values()]


def _is_full(line: list[_Mark]) -> bool:
    can_end = len(line) >= _MAX_PARAGRAPH / 2 and FOR_ALIGNMENT.ends_sentence(line[-1].text)
    return can_end or len(line) >= _MAX_PARAGRAPH


def _word_mark(word: AlignedWord) -> _Mark:
    if word.status != "aligned":
        return _Mark(word.status, word.start, word.end, one_line(word.word))
    kind = "unsure" if word.confidence < _LOW_CONFIDENCE else ""
    return _Mark(kind, word.start, word.end, one_line(word.word), word.confidence)


def _runs(marks: list[_Mark]) -> Iterator[tuple[int, _Mark]]:
    """Each run of doubtful marks of one kind as a single mark, with the index of its first."""
    for kind, group in itertools.groupby(enumerate(marks), key=lambda each: each[1].kind):
        if kind:
            indices, run = zip(*group, strict=True)
            text = " ".join(mark.text for mark in run)
            yield indices[0], _Mark(kind, run[0].start, run[-1].end, text)
