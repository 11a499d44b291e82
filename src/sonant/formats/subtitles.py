"""Cues as SubRip and WebVTT, with no text that a player would take for markup."""

import html
import re

import msgspec

from sonant.formats.cues import Cue, make_cues
from sonant.formats.fields import WORD_JOINER, spoken_words
from sonant.records import Alignment, Transcript

_MISREAD = [
    r"\\(?=[Nnh])",  # a line break or a hard space, to players that render through ASS
    r"(?<=\d):(?=\d+[.,]\d)",  # a cue's time
    r"\n(?=\d+$)",  # the next cue's number
]
_MISREAD_IN_VTT = re.compile("|".join(_MISREAD))
# SRT has no escapes, so the arrow, tags and entities are broken up as well.
_MISREAD_IN_SRT = re.compile("|".join([*_MISREAD, "--(?=>)", "<(?=[^>]*>)", r"&(?=#?\w+;)"]))
# Those players hide whatever is between braces, even with a word joiner after the first.
_WIDE_BRACES = str.maketrans("{}", "｛｝")


def to_srt(result: Transcript | Alignment, line_width: int, cue_seconds: float) -> str:
    words = (
        msgspec.structs.replace(word, word=word.word.translate(_WIDE_BRACES))
        for word in spoken_words(result)
    )
    return "".join(
        f"{number}\n{_times(cue, ',')}\n{_as_text(cue, _MISREAD_IN_SRT)}\n\n"
        for number, cue in enumerate(make_cues(words, result.duration, line_width, cue_seconds), 1)
    )


def to_vtt(result: Transcript | Alignment, line_width: int, cue_seconds: float) -> str:
    """Without inline word times: pysubs2 takes a line with two of them for a new cue."""
    return "WEBVTT\n\n" + "".join(
        f"{_times(cue, '.')}\n{html.escape(_as_text(cue, _MISREAD_IN_VTT), quote=False)}\n\n"
        for cue in make_cues(spoken_words(result), result.duration, line_width, cue_seconds)
    )


def _as_text(cue: Cue, misread: re.Pattern[str]) -> str:
    return misread.sub(rf"\g<0>{WORD_JOINER}", "\n".join(cue.lines))


def _times(cue: Cue, point: str) -> str:
    return " --> ".join(
        f"{ms // 3_600_000:02}:{ms // 60_000 % 60:02}:{ms // 1000 % 60:02}{point}{ms % 1000:03}"
        for ms in (cue.start, cue.end)
    )
