"""Cues as SubRip and WebVTT, with no text that a player would take for markup."""

import html
import itertools
import re
from collections.abc import Iterable
from operator import attrgetter

import regex
from msgspec.structs import replace

from sonant.formats.cues import Cue, make_cues
from sonant.formats.fields import WORD_JOINER, spoken_words
from sonant.formats.segments import channel_phrases
from sonant.records import Alignment, Transcript

# Text that a player would take for:
_MARKUP = [
    r"\\(?=[Nnh])",  # a line break or a hard space, to players that render through ASS
    r"(?<=\d):(?=\d+[.,]\d)",  # a cue's time
    r"\n(?=\d+$)",  # the next cue's number
]
_VTT_MARKUP = re.compile("|".join(_MARKUP))
# SRT has no escapes, so the arrow, tags and entities are broken up as well.
_SRT_MARKUP = re.compile("|".join([*_MARKUP, "--(?=>)", "<(?=[^>]*>)", r"&(?=#?\w+;)"]))
# Those players hide whatever is between braces, even with a word joiner after the first.
_WIDE_BRACES = str.maketrans("{}", "｛｝")
_RIGHT_TO_LEFT = regex.compile(r"[\p{bc=R}\p{bc=AL}]\p{M}*")
_LEFT_TO_RIGHT, _MARK = regex.compile(r"\p{bc=L}"), "\N{RIGHT-TO-LEFT MARK}"


def to_srt(result: Transcript | Alignment, *, line_width: int, cue_seconds: float) -> str:
    words = tuple(replace(word, word=word.word.translate(_WIDE_BRACES)) for word in result.words)
    cues = _cues(replace(result, words=words), line_width, cue_seconds)
    return "".join(
        f"{number}\n{_times(cue, ',')}\n{_escaped(cue, _SRT_MARKUP)}\n\n"
        for number, cue in enumerate(cues, 1)
    )


def to_vtt(result: Transcript | Alignment, *, line_width: int, cue_seconds: float) -> str:
    """Without inline word times: pysubs2 takes a line with two of them for a new cue."""
    return "WEBVTT\n\n" + "".join(
        f"{_times(cue, '.')}\n{html.escape(_escaped(cue, _VTT_MARKUP), quote=False)}\n\n"
        for cue in _cues(result, line_width, cue_seconds)
    )


def _cues(result: Transcript | Alignment, line_width: int, cue_seconds: float) -> list[Cue]:
    """Each turn has cues of its own. They overlap those of the next only where the speech does."""
    turns = [
        words
        for _, phrases in itertools.groupby(channel_phrases(result), attrgetter("channel"))
        if (words := spoken_words(word for phrase in phrases for word in phrase.words))
    ]
    cues: list[Cue] = []
    for words, following in itertools.zip_longest(turns, turns[1:]):
        end = max(words[-1].end, following[0].start) if following else result.duration
        cues += make_cues(words, duration=end, line_width=line_width, cue_seconds=cue_seconds)
    return sorted(cues, key=attrgetter("start"))


def _escaped(cue: Cue, markup: re.Pattern[str]) -> str:
    return markup.sub(rf"\g<0>{WORD_JOINER}", "\n".join(_with_direction(cue.lines)))


def _with_direction(lines: tuple[str, ...]) -> Iterable[str]:
    """Right-to-left lines, with an invisible mark at each end that is no such letter.

    Without it a player puts a final stop on the wrong side, or takes the direction of the whole
    line from a Latin word at its start.
    """
    words = " ".join(lines).split()
    counts = [sum(bool(each.search(w)) for w in words) for each in (_RIGHT_TO_LEFT, _LEFT_TO_RIGHT)]
    if not counts[0] or counts[0] < counts[1]:
        return lines
    marked = []
    for line in lines:
        letters = list(_RIGHT_TO_LEFT.finditer(line))
        is_first = letters and letters[0].start() == 0
        is_last = letters and letters[-1].end() == len(line)
        marked.append(_MARK * (not is_first) + line + _MARK * (not is_last))
    return marked


def _times(cue: Cue, point: str) -> str:
    return " --> ".join(
        f"{ms // 3_600_000:02}:{ms // 60_000 % 60:02}:{ms // 1000 % 60:02}{point}{ms % 1000:03}"
        for ms in (cue.start, cue.end)
    )
