"""Speakers' labels and sound cues stay with their lines, and take no time of their own."""

import itertools
from collections.abc import Iterator, Sequence

from sonant.records import AlignedWord

# A sound cue on a line of its own stands this far into the pause, if that is twice as long.
_INTO_PAUSE_SECONDS = 1.0


def rewrite_words(text: str, replacements: Sequence[str]) -> str:
    """The lines of `text`, with one replacement, which may be empty, for each of its words."""
    each = iter(replacements)
    lines = (itertools.islice(each, len(line.split())) for line in text.splitlines())
    return "\n".join(" ".join(filter(None, line)) for line in lines)


def line_ranges(text: str) -> Iterator[range]:
    """The indices of the words of each line that has any."""
    counts = filter(None, (len(line.split()) for line in text.splitlines()))
    return itertools.starmap(range, itertools.pairwise(itertools.accumulate(counts, initial=0)))


def label_of(line: Sequence[AlignedWord]) -> str:
    """The annotations that a line starts with."""
    leading = itertools.takewhile(lambda word: word.status == "annotation", line)
    return " ".join(word.word for word in leading)


def place_annotations(
    text: str, is_read: Sequence[bool], timed: Sequence[AlignedWord]
) -> list[AlignedWord]:
    """All the words of `text`, given those that are read.

    An annotation is an instant at the start of the next word of its line, or else at the end of the
    last. In a line whose words are all unspoken, so is it.
    """
    typed, words, done = text.split(), [], 0
    first = max(timed[0].start - 2 * _INTO_PAUSE_SECONDS, 0.0) if timed else 0.0
    for line in line_ranges(text):
        own = timed[done : done + sum(is_read[n] for n in line)]
        is_lost = bool(own) and all(word.status == "unspoken" for word in own)
        stop = done + len(own)
        for n in line:
            if is_read[n]:
                words.append(timed[done])
                done += 1
                continue
            now = timed[done].start if done < stop else timed[done - 1].end if done else first
            if not own and 0 < done < len(timed):
                now = round(now + min(_INTO_PAUSE_SECONDS, (timed[done].start - now) / 2), 3)
            words.append(
                AlignedWord(typed[n], now, now, 0.0, "unspoken" if is_lost else "annotation")
            )
    return words
