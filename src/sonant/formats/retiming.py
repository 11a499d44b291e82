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

_SHORTEST_MS = 500  # For a cue with no speech, even if it then overlaps the next.

_Times = tuple[int, int]


def retime(alignment: Alignment, layout: Layout) -> tuple[str, list[Cue]]:
    """The file that was aligned with its new times, and its cues, to write in another format.

    A cue starts with its speech. One that has none, such as a sound cue, moves with its neighbours.
    """
    assert alignment.subtitles
    cues, words = read_cues(alignment.subtitles), iter(alignment.words)
    by_cue = [list(itertools.islice(words, len(cue.text.split()))) for cue in cues]
    if [x.word for x in alignment.words] != [word for cue in cues for word in cue.text.split()]:
        raise UsageError("The alignment's words are not those of its subtitles. Align them again.")
    spoken = {n: found for n, own in enumerate(by_cue) if (found := _speech_times(own))}
    lost = [n for n, own in enumerate(by_cue) if any(x.status == "unspoken" for x in own)]
    if lines := [str(cues[n].stamps[0].line + 1) for n in lost if n not in spoken]:
        warn(
            f"Not spoken, so moved with their neighbours: the cues at lines {name_some(lines, 9)}."
        )
    order = list(spoken)
    times = [spoken.get(n) or _moved(n, cues, spoken, order) for n in range(len(cues))]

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
        if cue.is_copy:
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
    return (round(timed[0].start * 1000), round(timed[-1].end * 1000)) if timed else None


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
    return max(start, 0), max(start + length, min(length, _SHORTEST_MS), 0)
