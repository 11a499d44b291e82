"""New times for the cues of a subtitle file, from the alignment of their text."""

import bisect
import itertools
from collections.abc import Sequence

from rich.cells import cell_len

from sonant.errors import UsageError, name_some, warn
from sonant.formats.cues import Cue, display_end
from sonant.formats.fields import whole_milliseconds
from sonant.formats.layout import Layout
from sonant.formats.subtitle_files import SourceCue, Stamp, read_cues, with_times
from sonant.records import AlignedWord, Alignment

_SHORTEST_MS = 500  # For a cue with no speech between two others, even if it then overlaps.

_Times = tuple[int, int]


def retime(alignment: Alignment, layout: Layout) -> tuple[str, list[Cue]]:
    """The file that was aligned with its new times, and its cues, to write in another format.

    A cue starts with its speech. One that has none, such as a sound cue, moves with its neighbours.
    """
    assert alignment.subtitles
    cues, words = read_cues(alignment.subtitles), iter(alignment.words)
    by_cue = [list(itertools.islice(words, len(cue.text.split()))) for cue in cues]
    if [x.word for x in alignment.words] != [word for cue in cues for word in cue.text.split()]:
        raise UsageError(
            'The alignment\'s words are not those of its "subtitles". Make the same change there, '
            'or delete "subtitles" to get new cues.'
        )
    spoken = {n: found for n, own in enumerate(by_cue) if (found := _speech_times(own))}
    leaders = _leaders(cues, by_cue, spoken)
    spoken = {n: found for n, found in spoken.items() if n not in leaders}
    outside = _outside(cues, spoken, alignment)
    lost = {n for n, own in enumerate(by_cue) if any(x.status == "unspoken" for x in own)}
    lost -= {*spoken, *outside}
    if lines := [str(cues[n].stamps[0].line + 1) for n in sorted(lost)]:
        warn(
            f"Not spoken, so moved with their neighbours: the cues at lines {name_some(lines, 9)}."
        )
    order = list(spoken)
    placed = spoken | outside | {n: spoken[leader] for n, leader in leaders.items()}
    times = [placed.get(n) or _moved(n, cues, spoken, order) for n in range(len(cues))]
    if order:
        first = [n for n in range(order[0]) if n not in placed]
        final = [n for n in range(order[-1], len(cues)) if n not in placed]
        room = spoken[order[-1]][1], whole_milliseconds(alignment.duration)
        # Speech that is missing at the end is more likely cut off than quick.
        final = final if lost.isdisjoint(final) else []
        _fit(times, [n for n in final if times[n][0] >= room[0]], *room)
        _fit(times, first, 0, spoken[order[0]][0])
    times = [(max(start, 0), max(end, 0)) for start, end in times]

    starts = sorted(start for (start, _), cue in zip(times, cues, strict=True) if cue.lines)
    for n, (start, end) in spoken.items():
        due = next(iter(starts[(at := bisect.bisect(starts, start)) : at + 1]), None)
        due = max(due, end) if due else None
        last = max(whole_milliseconds(alignment.duration), end)
        width = cell_len(" ".join(cues[n].text.split()))
        times[n] = start, display_end(start, end, width, due=due, last=last, layout=layout)
    shown = {(cue.start, cue.end): times[n] for n, cue in enumerate(cues) if n in spoken}
    stamps: dict[Stamp, int] = {}
    for n, (cue, own) in enumerate(zip(cues, by_cue, strict=True)):
        if n in leaders:
            times[n] = times[leaders[n]]
        elif cue.is_copy:
            times[n] = shown.get((cue.start, cue.end), times[n])
        elif not cue.lines and len(cue.stamps) == 1 and n - 1 in spoken:  # It clears LRC's line.
            times[n] = (times[n - 1][1],) * 2
        start, end = times[n]
        stamps |= dict(zip(cue.stamps, times[n], strict=False))
        for stamp, index in cue.inline:
            ms = round(own[index].start * 1000) if index < len(own) else end
            stamps[stamp] = min(max(ms, start), end)
    kept = (Cue(*times[n], cue.lines) for n, cue in enumerate(cues) if cue.text.strip())
    return with_times(alignment.subtitles, stamps), sorted(kept, key=lambda cue: cue.start)


def _speech_times(words: Sequence[AlignedWord]) -> _Times | None:
    timed = [word for word in words if word.start < word.end]
    # A symbol is timed by a wildcard, which may take the silence beside it.
    timed = [word for word in timed if any(map(str.isalnum, word.word))] or timed
    return (round(timed[0].start * 1000), round(timed[-1].end * 1000)) if timed else None


def _leaders(
    cues: list[SourceCue], by_cue: list[list[AlignedWord]], spoken: dict[int, _Times]
) -> dict[int, int]:
    """For a cue such as a translation, the one spoken cue that had the very same times."""
    found: dict[_Times, list[int]] = {}
    for n in spoken:
        if any(word.status == "aligned" for word in by_cue[n]):
            found.setdefault((cues[n].start, cues[n].end), []).append(n)
    together = ((n, found.get((cue.start, cue.end), [])) for n, cue in enumerate(cues) if cue.lines)
    return {n: own[0] for n, own in together if len(own) == 1 and own[0] != n}


def _outside(
    cues: list[SourceCue], spoken: dict[int, _Times], alignment: Alignment
) -> dict[int, _Times]:
    """The old times of the cues before and after the part of the recording that was read."""
    if alignment.offset is None:
        return {}
    first, last = min(spoken, default=len(cues)), max(spoken, default=-1)
    return {
        n: (cue.start, cue.end)
        for n, cue in enumerate(cues)
        if (n < first and cue.start < 1000 * alignment.offset)
        or (n > last and cue.end > 1000 * alignment.duration)
    }


def _fit(times: list[_Times], indices: list[int], low: int, high: int) -> None:
    """If these cues pass the start or the end of the audio, shrink them into a pause, in place."""
    first = min((times[n][0] for n in indices), default=low)
    last = max((times[n][1] for n in indices), default=high)
    if first >= 0 and (last <= high or low == 0):
        return
    first, last = min(first, low), max(last, high)
    scale = max(high - low, len(indices)) / (last - first)
    for n in indices:
        start, end = (low + round((ms - first) * scale) for ms in times[n])
        times[n] = start, max(end, start + 1)


def _moved(
    index: int, cues: list[SourceCue], spoken: dict[int, _Times], order: list[int]
) -> _Times:
    """It keeps its place in the pause between two cues, or its distance from the nearest."""
    cue, at = cues[index], bisect.bisect(order, index)
    before, after = order[at - 1] if at else None, order[at] if at < len(order) else None
    length = cue.end - cue.start
    if before is not None and cue.start < cues[before].end:  # They were shown together.
        start = cue.start + spoken[before][0] - cues[before].start
    elif before is not None and after is not None and cue.start <= cues[after].start:
        old, new = (cues[before].end, cues[after].start), (spoken[before][1], spoken[after][0])
        scale = (new[1] - new[0]) / max(old[1] - old[0], 1)
        start = new[0] + round((cue.start - old[0]) * scale)
        if cue.end <= old[1]:
            length = min(length, max(round(length * scale), _SHORTEST_MS))
    elif before is not None:
        start = cue.start + spoken[before][1] - cues[before].end
    else:
        start = cue.start + (0 if after is None else spoken[after][0] - cues[after].start)
    return start, start + length
