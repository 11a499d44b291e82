"""Cues as SubRip, WebVTT, ASS and LRC, with no text that a player would take for markup."""

import html
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter

from msgspec.structs import replace

from sonant.formats.annotations import label_of, line_ranges
from sonant.formats.cues import LONG_PAUSE_MS, Cue, make_cues
from sonant.formats.fields import (
    RIGHT_TO_LEFT,
    STYLES,
    WORD_JOINER,
    is_annotation,
    is_right_to_left,
    shown_words,
    split_at_pauses,
    without_styles,
)
from sonant.formats.layout import Layout
from sonant.formats.retiming import retime
from sonant.formats.segments import channel_phrases
from sonant.formats.subtitle_files import write_time
from sonant.records import Alignment, Transcript, Word
from sonant.text.annotations import speaker_of

_ROOM_SECONDS = 0.4

# Text that a player would take for:
_MARKUP = [
    r"\\(?=[Nnh])",  # a line break or a hard space, to players that render through ASS
    r"(?<=\d):(?=\d+[.,]\d)",  # a cue's time
    r"\n(?=\d+$)",  # the next cue's number
]
_VTT_MARKUP = re.compile("|".join(_MARKUP))
# SRT has no escapes, so the arrow, tags and entities are broken up as well.
_SRT_MARKUP = re.compile(
    "|".join([*_MARKUP, "--(?=>)", "<(?=.*[>\x01-\x06])", r"&(?=#?\w+;)"]), re.DOTALL
)
_ASS_MARKUP = re.compile(r"\\(?=[Nnh\n\x01-\x06])")
_LRC_MARKUP = re.compile(r"[\[<](?=\w+:)")
_HTML_STYLES = str.maketrans(
    {mark: f"<{'/' * n}{name}>" for name, marks in STYLES.items() for n, mark in enumerate(marks)}
)
_ASS_STYLES = str.maketrans(
    {mark: f"{{\\{name}{1 - n}}}" for name, marks in STYLES.items() for n, mark in enumerate(marks)}
)
# Those players hide whatever is between braces, even with a word joiner after the first.
_WIDE_BRACES = str.maketrans("{}", "｛｝")
_MARK = "\N{RIGHT-TO-LEFT MARK}"


def to_subtitles(result: Transcript | Alignment, format: str, layout: Layout) -> str:
    if isinstance(result, Alignment) and result.subtitles:
        content, cues = retime(result, layout)
        if result.subtitles.format == format:
            return content
    else:
        cues = _cues(result, layout, widens_braces=format in ("srt", "ass"))
    return {"srt": _to_srt, "vtt": _to_vtt, "ass": _to_ass, "lrc": _to_lrc}[format](cues)


def _to_srt(cues: list[Cue]) -> str:
    texts = (_escaped(cue, _SRT_MARKUP).translate(_WIDE_BRACES | _HTML_STYLES) for cue in cues)
    return "".join(
        f"{number}\n{_times(cue, 'srt')}\n{text}\n\n"
        for number, (cue, text) in enumerate(zip(cues, texts, strict=True), 1)
    )


def _to_vtt(cues: list[Cue]) -> str:
    """Without inline word times: pysubs2 takes a line with two of them for a new cue."""
    texts = (html.escape(_escaped(cue, _VTT_MARKUP), quote=False) for cue in cues)
    return "WEBVTT\n\n" + "".join(
        f"{_times(cue, 'vtt')}\n{text.translate(_HTML_STYLES)}\n\n"
        for cue, text in zip(cues, texts, strict=True)
    )


def _to_ass(cues: list[Cue]) -> str:
    import pysubs2  # It is slow to import.

    file = pysubs2.SSAFile()
    for cue in cues:
        text = _escaped(cue, _ASS_MARKUP).translate(_WIDE_BRACES | _ASS_STYLES)
        file.append(pysubs2.SSAEvent(start=cue.start, end=cue.end, text=text.replace("\n", r"\N")))
    return file.to_string("ass", header_notice="")


def _to_lrc(cues: list[Cue]) -> str:
    """A line stays up until the next, so an empty one clears it before a pause."""
    lines = []
    for cue, following in itertools.zip_longest(cues, cues[1:]):
        text = without_styles(_escaped(cue._replace(lines=(" ".join(cue.lines),)), _LRC_MARKUP))
        lines.append(f"[{write_time(cue.start, 'lrc')}]{text}\n")
        if following is None or following.start - cue.end >= LONG_PAUSE_MS:
            lines.append(f"[{write_time(cue.end, 'lrc')}]\n")
    return "".join(lines)


def _cues(result: Transcript | Alignment, layout: Layout, widens_braces: bool) -> list[Cue]:
    """Each turn has cues of its own. They overlap those of the next only where the speech does."""
    shown = (list(split_at_pauses(shown_words(turn))) for turn in _turns(result, layout))
    turns = list(filter(None, shown))
    cues: list[Cue] = []
    for words, following in itertools.zip_longest(turns, turns[1:]):
        end = max(words[-1].end, following[0].start) if following else result.duration
        if widens_braces:  # Before the lines are measured.
            words = [replace(word, word=word.word.translate(_WIDE_BRACES)) for word in words]
        cues += make_cues(words, duration=end, is_last=not following, layout=layout)
    return sorted(cues, key=attrgetter("start"))


def _turns(result: Transcript | Alignment, layout: Layout) -> Iterator[Sequence[Word]]:
    """What one channel says in a row, or the lines of a text up to the next speaker's label."""
    if isinstance(result, Transcript):
        for _, phrases in itertools.groupby(channel_phrases(result), attrgetter("channel")):
            yield [word for phrase in phrases for word in phrase.words]
        return
    starts, is_timed = [0], False
    for line in line_ranges(result.text):
        own = result.words[line.start : line.stop]
        # A sound cue with no pause to be shown in goes with the line after it.
        if is_timed and own and (layout.keep_lines or speaker_of(label_of(own))):
            starts.append(line.start)
            is_timed = False
        following = result.words[line.stop : line.stop + 1]
        has_room = bool(own and following) and following[0].start - own[0].start >= _ROOM_SECONDS
        is_timed |= has_room or not all(map(is_annotation, own))
    yield from (result.words[a:b] for a, b in itertools.pairwise([*starts, len(result.words)]))


def _escaped(cue: Cue, markup: re.Pattern[str]) -> str:
    return markup.sub(rf"\g<0>{WORD_JOINER}", "\n".join(_with_direction(cue.lines)))


def _with_direction(lines: tuple[str, ...]) -> Iterable[str]:
    """Right-to-left lines, with an invisible mark at each end that is no such letter.

    Without it a player puts a final stop on the wrong side, or takes the direction of the whole
    line from a Latin word at its start.
    """
    if not is_right_to_left(" ".join(lines)):
        return lines
    marked = []
    for line in lines:
        letters = list(RIGHT_TO_LEFT.finditer(line))
        is_first = letters and letters[0].start() == 0
        is_last = letters and letters[-1].end() == len(line)
        marked.append(_MARK * (not is_first) + line + _MARK * (not is_last))
    return marked


def _times(cue: Cue, format: str) -> str:
    return " --> ".join(write_time(ms, format) for ms in (cue.start, cue.end))
