"""NIST's time-marked words, as sclite and Kaldi read them."""

import re
from pathlib import PurePath

from sonant.formats.fields import disjoint_intervals, one_line, split_at_pauses
from sonant.formats.segments import words_by_channel
from sonant.records import Alignment, Transcript


def to_ctm(result: Transcript | Alignment) -> str:
    """A line for each spoken word: recording, channel, start, duration, word and confidence.

    Channels count from 1, and sclite wants the words of each together.
    """
    name, lines = recording_name(result.audio or ""), []
    chosen = result.channel if isinstance(result.channel, int) else 0
    for channel, whole in words_by_channel(result).items():
        words = list(split_at_pauses(whole))
        number = 1 + (chosen if channel is None else channel)
        intervals = disjoint_intervals([(word.start, word.end) for word in words], result.duration)
        lines += [
            f"{name} {number} {start / 1000:.3f} {(end - start) / 1000:.3f} "
            f"{_field(word.word)} {word.confidence:.4f}\n"
            for word, (start, end) in zip(words, intervals, strict=True)
        ]
    return "".join(lines)


def recording_name(path: str) -> str:
    # A line that starts with ";;" is a comment.
    return re.sub("^;", "_", _field(PurePath(path).stem)) or "audio"


def _field(text: str) -> str:
    return one_line(text).replace(" ", "_")
