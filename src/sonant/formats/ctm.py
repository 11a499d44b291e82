"""NIST's time-marked words, as sclite and Kaldi read them."""

import re
from pathlib import PurePath

from sonant.formats.fields import disjoint_spans, one_line, spoken_words
from sonant.records import Alignment, Transcript


def to_ctm(result: Transcript | Alignment) -> str:
    """A line for each spoken word: recording, channel, start, duration, word and confidence."""
    name, words = recording_name(result.audio or ""), spoken_words(result)
    spans = disjoint_spans([(word.start, word.end) for word in words], result.duration)
    return "".join(
        f"{name} 1 {start / 1000:.3f} {(end - start) / 1000:.3f} "
        f"{_field(word.word)} {word.confidence:.4f}\n"
        for word, (start, end) in zip(words, spans, strict=True)
    )


def recording_name(path: str) -> str:
    # A line that starts with ";;" is a comment.
    return re.sub("^;", "_", _field(PurePath(path).stem)) or "audio"


def _field(text: str) -> str:
    return one_line(text).replace(" ", "_")
