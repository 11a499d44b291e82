"""The page of an alignment: the text, its audio, and the places where they disagree."""

import base64
import bisect
import heapq
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from sonant.formats.fields import one_line
from sonant.records import AlignedWord, Alignment
from sonant.reports.page import read_script, render

_LOW_CONFIDENCE = 0.5
# A year or a price is estimated as a matter of course. A longer stretch is worth a listen.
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
    """A word, a run of words or untranscribed speech. `kind` is in `_KINDS`, or empty if sound."""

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
        (place, run)
        for place, run in runs
        if run.kind != "estimated" or run.end - run.start >= _LONG_ESTIMATE_SECONDS
    ]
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
        script=read_script("alignment.js"),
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
    at_a_stop = len(line) >= _MAX_PARAGRAPH / 2 and line[-1].text.endswith((".", "?", "!", "。"))
    return at_a_stop or len(line) >= _MAX_PARAGRAPH


def _word_mark(word: AlignedWord) -> _Mark:
    if word.status != "aligned":
        return _Mark(word.status, word.start, word.end, one_line(word.word))
    kind = "unsure" if word.confidence < _LOW_CONFIDENCE else ""
    return _Mark(kind, word.start, word.end, one_line(word.word), word.confidence)


def _runs(marks: list[_Mark]) -> Iterator[tuple[int, _Mark]]:
    """Neighbours of one doubtful kind as one mark, with the place of the first."""
    for kind, group in itertools.groupby(enumerate(marks), key=lambda each: each[1].kind):
        if kind:
            places, run = zip(*group, strict=True)
            text = " ".join(mark.text for mark in run)
            yield places[0], _Mark(kind, run[0].start, run[-1].end, text)
