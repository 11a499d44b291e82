"""Praat's TextGrid, in its long text form."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from sonant.formats.fields import (
    WORD_JOINER,
    Interval,
    disjoint_intervals,
    is_unspoken,
    one_line,
    whole_milliseconds,
)
from sonant.formats.segments import words_by_channel
from sonant.records import AlignedWord, Alignment, Transcript, Word

# praatio looks for these in the whole file, quoted or not.
_KEYWORD = re.compile(r"(?:item|intervals|points)(?= ?\[)|ooTextFile(?= short)")

_Entry = dict[str, float | str]


def to_textgrid(result: Transcript | Alignment) -> str:
    """Tiers of words and confidences and, for an alignment, of where text and speech differ.

    A tier cannot hold two words at once, so each split channel has its own.
    """
    channels = {n: list(_in_parts(words)) for n, words in words_by_channel(result).items()}
    untranscribed = result.untranscribed if isinstance(result, Alignment) else ()
    # Praat needs every interval to have a length, the only one of an empty recording too.
    duration = max(result.duration, max(*map(len, channels.values()), len(untranscribed), 1) / 1000)
    tiers: dict[str, list[_Entry]] = {}
    for channel, words in channels.items():
        intervals = disjoint_intervals([(word.start, word.end) for word in words], duration)
        labels = {
            "words": [word.word for word in words],
            "confidence": [f"{word.confidence:.4f}" for word in words],
        }
        if isinstance(result, Alignment):
            labels["status"] = [word.status for word in words if isinstance(word, AlignedWord)]
        prefix = "" if channel is None else f"channel {channel} - "
        for name, each in labels.items():
            tiers[prefix + name] = _interval_tier(intervals, each, duration)
    if isinstance(result, Alignment):
        tiers["untranscribed"] = _interval_tier(
            disjoint_intervals([(each.start, each.end) for each in untranscribed], duration),
            (each.text.strip() or "?" for each in untranscribed),
            duration,
        )
        tiers["unspoken"] = _unspoken_points(result, duration)
    return "".join(f"{line}\n" for line in _lines(tiers, duration))


def _in_parts(words: Iterable[Word]) -> Iterator[Word]:
    for word in words:
        if isinstance(word, AlignedWord) and word.parts:
            yield from (
                AlignedWord(x.word, x.start, x.end, x.confidence, word.status) for x in word.parts
            )
        else:
            yield word


def _interval_tier(
    intervals: list[Interval], labels: Iterable[str], duration: float
) -> list[_Entry]:
    """The labelled intervals, and an empty interval in each gap."""
    starts = {0: ""}
    for (start, end), label in zip(intervals, labels, strict=True):
        starts |= {start: label, end: ""}
    starts.pop(whole_milliseconds(duration), None)
    edges = [start / 1000 for start in starts] + [duration]
    return [
        {"xmin": edges[n], "xmax": edges[n + 1], "text": label}
        for n, label in enumerate(starts.values())
    ]


def _unspoken_points(alignment: Alignment, duration: float) -> list[_Entry]:
    """Words that share a time share a point, since Praat keeps only one at each."""
    passages = defaultdict(list)
    for word in filter(is_unspoken, alignment.words):
        passages[min(round(word.start * 1000), whole_milliseconds(duration))].append(word.word)
    return [{"number": at / 1000, "mark": " ".join(passages[at])} for at in sorted(passages)]


def _lines(tiers: dict[str, list[_Entry]], duration: float) -> Iterator[str]:
    extent: _Entry = {"xmin": 0, "xmax": duration}
    yield from ('File type = "ooTextFile"', 'Object class = "TextGrid"', "")
    yield from _fields(extent, depth=0)
    yield from ("tiers? <exists>", f"size = {len(tiers)}", "item []:")
    for number, (name, entries) in enumerate(tiers.items(), 1):
        kind, noun = ("TextTier", "points") if name == "unspoken" else ("IntervalTier", "intervals")
        yield f"    item [{number}]:"
        yield from _fields({"class": kind, "name": name, **extent}, depth=2)
        yield f"        {noun}: size = {len(entries)}"
        for index, entry in enumerate(entries, 1):
            yield f"        {noun} [{index}]:"
            yield from _fields(entry, depth=3)


def _fields(entry: _Entry, depth: int) -> Iterator[str]:
    for name, value in entry.items():
        if isinstance(value, str):
            text = _KEYWORD.sub(rf"\g<0>{WORD_JOINER}", one_line(value))
            value = '"' + text.replace('"', '""') + '"'
        yield f"{'    ' * depth}{name} = {value}"
