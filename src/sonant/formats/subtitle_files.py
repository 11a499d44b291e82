"""Reading SRT, WebVTT, ASS and LRC, and changing their times and nothing else.

pysubs2 reads the styles and events of ASS. It has no LRC, takes a broken time in SRT for the text
of the cue before, and drops WebVTT's settings and notes. So the times are found here.
"""

import html
import itertools
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from sonant.errors import CorpusError
from sonant.formats.fields import STYLES, one_line, without_styles
from sonant.records import SubtitleFile

SUFFIXES = {".srt": "srt", ".vtt": "vtt", ".ass": "ass", ".ssa": "ass", ".lrc": "lrc"}

_TIME = r"-?(?:\d{1,4}:)?\d{1,2}:\d{1,2}(?:[,.]\d{1,3})?"
_TIMES = re.compile(rf"\s*({_TIME})\s*--?>\s*({_TIME})(?:\s.*)?")
_BROKEN_TIMES = re.compile(r"\d:\d.{0,40}->|->.{0,40}\d:\d|\d:\d\d[,.]\d{3}\D{1,9}\d\d?:\d\d")
_DIALOGUE = re.compile(rf"\s*Dialogue:[^,]*,\s*({_TIME})\s*,\s*({_TIME})\s*,(?:[^,]*,){{6}}.*")
_LRC_TIME = re.compile(r"\s*\[(\d{1,4}:\d{1,2}(?:[.:,]\d{1,3})?)\]")
_LRC_TAG = re.compile(r"\s*(?:\[([A-Za-z#]+):(.*)\]\s*|#.*)")
_TAG = re.compile(
    r"<(?P<time>(?:\d{1,4}:)?\d{1,4}:\d\d[.:]\d{2,3})>"
    r"|<(?P<end>/?)(?P<name>[ibus]|em|strong|font|c|v|lang|ruby|span)"
    r"(?:[ .\t][^<>\n]{0,200})?>"
    r"|(?P<loose><\ ?/?\ ?[ibus]\ ?>|\{/?[ibus]\})|(?P<break></?br\ ?/?>)"
    r"|<rt>[^<>]{0,200}(?:</rt>)?|(?P<overrides>\{\\[^{}\n]{0,200}\})",
    re.IGNORECASE,
)
_OVERRIDE = re.compile(r"\\([ibu])([01])(?!\d)")
_ENTITY = re.compile(r"&#?\w{1,30};")
_STYLE_OF = STYLES | {"em": STYLES["i"], "strong": STYLES["b"]}
_HEAD_LINES = 100
_MAX_EVENT_CHARACTERS = 10_000  # A longer event of ASS is a drawing.


class Stamp(NamedTuple):
    """Where a time is written: a line's index, and columns."""

    line: int
    start: int
    stop: int


class SourceCue(NamedTuple):
    """A cue as its file has it. Times are milliseconds.

    Attributes:
        lines: With the marks of `STYLES`, and no other markup.
        stamps: That of its start and, unless it is of LRC, that of its end.
        inline: The times within its text, each with the number of words before it.
        is_copy: It repeats another cue, as a layer of ASS does, and so has no words of its own.
        speakers: The names of WebVTT's voices or ASS's, each with the number of words before it.
    """

    start: int
    end: int
    lines: tuple[str, ...]
    stamps: tuple[Stamp, ...]
    inline: tuple[tuple[Stamp, int], ...] = ()
    is_copy: bool = False
    speakers: tuple[tuple[str, int], ...] = ()

    @property
    def text(self) -> str:
        return "" if self.is_copy else without_styles("\n".join(self.lines))


class _Fault(Exception):
    """It has the index of a line, and what is wrong there."""


def detect_subtitles(text: str, suffix: str = "") -> SubtitleFile | None:
    """By content, since files are often misnamed. With such a `suffix` it is never plain text."""
    content = re.sub(r"\r\n?", "\n", text).removeprefix("\N{BYTE ORDER MARK}")
    head = list(itertools.islice(filter(str.strip, content.split("\n")), _HEAD_LINES))
    kind = SUFFIXES.get(suffix.lower())
    if head and head[0].strip().startswith("WEBVTT"):
        kind = "vtt"
    elif any(x.strip().lower() == "[script info]" or _DIALOGUE.match(x) for x in head):
        kind = "ass"
    elif times := next(filter(None, map(_TIMES.fullmatch, head)), None):
        kind = "vtt" if kind == "vtt" and "." in times[1] else "srt"
    elif 2 * sum(bool(_LRC_TIME.match(x)) for x in head) > sum(not _LRC_TAG.match(x) for x in head):
        kind = "lrc"
    return SubtitleFile(kind, content) if kind else None


def read_cues(file: SubtitleFile, name: object = "The subtitles") -> list[SourceCue]:
    """In the order in which they are spoken: the file's or, for ASS and LRC, that of their times.

    Raises:
        CorpusError: A line is broken, or there is no cue.
    """
    lines = file.content.split("\n")
    try:
        if file.format == "ass":
            cues = _without_copies(sorted(_ass_cues(lines), key=lambda cue: cue.start))
        elif file.format == "lrc":
            cues = _lrc_cues(lines)
        else:
            cues = list(_block_cues(lines, is_vtt=file.format == "vtt"))
    except _Fault as fault:
        index, cause = fault.args
        raise CorpusError(f"{name}, line {index + 1}: {cause}: {lines[index][:80]!r}") from None
    if not cues:
        raise CorpusError(f"{name} has no cue with times. Give plain text in a .txt file.")
    return cues


def spoken_text(cues: list[SourceCue]) -> str:
    """What is aligned: the lines of each cue, with a blank line between cues."""
    return "\n\n".join(filter(str.strip, (cue.text for cue in cues)))


def speaker_changes(cues: list[SourceCue]) -> dict[int, str | None]:
    """By the index of a word of `spoken_text`, each name that starts there, or None if one ends."""
    changes: dict[int, str | None] = {}
    count, is_named = 0, False
    for cue in cues:
        if num_words := len(cue.text.split()):
            changes |= {count: None} if is_named else {}
            changes |= {count + before: name for name, before in cue.speakers}
            count, is_named = count + num_words, bool(cue.speakers)
    return changes


def with_times(file: SubtitleFile, times: Mapping[Stamp, int]) -> str:
    """The file with these milliseconds in the place of its own."""
    lines = file.content.split("\n")
    for (index, start, stop), ms in sorted(times.items(), reverse=True):
        lines[index] = lines[index][:start] + write_time(ms, file.format) + lines[index][stop:]
    if file.format == "lrc":  # A player would add it to the new times.
        lines = [line for line in lines if not line.strip().lower().startswith("[offset:")]
    if file.format == "vtt" and not file.content.lstrip().startswith("WEBVTT"):
        lines = ["WEBVTT", "", *lines]
    return "\n".join(lines).strip("\n") + ("\n\n" if file.format in ("srt", "vtt") else "\n")


def write_time(ms: int, format: str) -> str:
    if format in ("srt", "vtt"):
        point = "," if format == "srt" else "."
        return (
            f"{ms // 3_600_000:02}:{ms // 60_000 % 60:02}:{ms // 1000 % 60:02}{point}{ms % 1000:03}"
        )
    minutes, hundredths = divmod((ms + 5) // 10, 6_000)
    start = f"{minutes:02}" if format == "lrc" else f"{minutes // 60}:{minutes % 60:02}"
    return f"{start}:{hundredths // 100:02}.{hundredths % 100:02}"


def _read_times(found: re.Match[str], index: int) -> tuple[int, int, tuple[Stamp, ...]]:
    times = []
    for written in found.groups():
        clock, _, fraction = written.lstrip("-").replace(",", ".").partition(".")
        hours, minutes, seconds = map(int, ["0", *clock.split(":")][-3:])
        if seconds > 59 or (minutes > 59 and clock.count(":") > 1):
            raise _Fault(index, f"{written} is not a time")
        ms = ((hours * 60 + minutes) * 60 + seconds) * 1000 + int(fraction.ljust(3, "0"))
        times.append(-ms if written.startswith("-") else ms)
    if times[1] < times[0]:
        raise _Fault(index, "the cue ends before it starts")
    return times[0], times[1], (Stamp(index, *found.span(1)), Stamp(index, *found.span(2)))


def _block_cues(lines: list[str], is_vtt: bool) -> Iterator[SourceCue]:
    """SRT and WebVTT: a line of times, perhaps after a number or a name, and then the text."""
    example = f"00:01:02{'.' if is_vtt else ','}500 --> 00:01:04{'.' if is_vtt else ','}000"
    no_times = f"a cue must have a line of times, such as {example}"
    cues: list[tuple[re.Match[str], int, list[int]]] = []
    is_skipped, next_number = False, ""
    kept = _single_spaced(lines)
    padded = [(0, ""), *((n, lines[n].rstrip("\x1a")) for n in kept), (0, "")]
    for (_, before), (index, line), (next_index, after) in zip(
        padded, padded[1:], padded[2:], strict=False
    ):
        # In WebVTT only an empty line ends a cue, and YouTube starts one with a line of one space.
        is_after_blank = not before.strip()
        is_first_text = bool(cues) and not cues[-1][2]
        starts_block = is_after_blank and not (is_vtt and before and is_first_text)
        is_number = line.strip().isdecimal()
        is_name = _TIMES.fullmatch(after) and (is_number or (is_vtt and starts_block))
        if starts_block:
            is_skipped = is_vtt and line.lstrip().startswith(("WEBVTT", "NOTE", "STYLE", "REGION"))
        if found := _TIMES.fullmatch(line):
            cues.append((found, index, []))
            is_numbered = before.strip().isdecimal() and len(before) < 10
            is_skipped, next_number = False, str(int(before) + 1) if is_numbered else ""
        elif is_skipped or is_name or not line.strip():
            continue
        elif _BROKEN_TIMES.search(line):
            raise _Fault(index, f"a cue's times must be written as {example}")
        elif starts_block and is_number:
            raise _Fault(next_index if after.strip() else index, no_times)
        elif not cues or (not before if is_vtt else starts_block and not is_first_text):
            raise _Fault(index, f"this text is in no cue, since {no_times}")
        elif line.strip() == next_number and not is_first_text and re.search(r"[^\d\s]", after):
            raise _Fault(next_index, no_times)
        else:
            cues[-1][2].append(index)
    for found, index, own in cues:
        start, end, stamps = _read_times(found, index)
        text = _read_markup([(n, lines[n], 0) for n in own], is_vtt=is_vtt)
        yield SourceCue(start, end, text.lines, stamps, text.inline, speakers=text.speakers)


def _single_spaced(lines: list[str]) -> list[int]:
    """The indices of the lines, less the blank ones that a doubled line end has added."""
    is_doubled = not any(a.strip() and b.strip() for a, b in itertools.pairwise(lines))
    is_added = [False, *(is_doubled and bool(line.strip()) for line in lines)]
    return [n for n in range(len(lines)) if not is_added[n]]


class _Text(NamedTuple):
    """These are as in a `SourceCue`."""

    lines: tuple[str, ...]
    inline: tuple[tuple[Stamp, int], ...]
    speakers: tuple[tuple[str, int], ...]


def _read_markup(lines: list[tuple[int, str, int]], is_vtt: bool) -> _Text:
    """The text of some lines, each from a column on."""
    found, inline, speakers, num_words = [], [], [], 0
    for index, line, position in lines:
        text = ""
        for tag in [*_TAG.finditer(line, position), None]:
            text += _plain_text(line[position : tag and tag.start()], is_vtt=is_vtt)
            if tag is None:
                break
            position = tag.end()
            if tag["time"] or tag["name"] == "v":
                before = num_words + len(without_styles(text).split())
                if tag["time"]:
                    inline.append((Stamp(index, *tag.span("time")), before))
                elif name := "".join(tag[0][:-1].split(maxsplit=1)[1:]):  # After any classes.
                    speakers.append((one_line(html.unescape(name)), before))
            text += _marks(tag)
        found += [" ".join(part.split()) for part in text.split("\n")]
        num_words += len(without_styles(text).split())
    return _Text(tuple(filter(None, found)), tuple(inline), tuple(speakers))


def _plain_text(part: str, *, is_vtt: bool) -> str:
    """Players of SRT know entities if they are whole, and ASS's line break."""
    if is_vtt:
        return _keeping_spaces(html.unescape(part))
    lines = _ENTITY.sub(lambda found: html.unescape(found[0]), part).split(r"\N")
    return "\n".join(map(_keeping_spaces, lines))


def _marks(tag: re.Match[str]) -> str:
    """What stands for a tag in a cue's text."""
    if tag["break"]:
        return "\n"
    if tag["overrides"]:
        return "".join(STYLES[name][state == "0"] for name, state in _OVERRIDE.findall(tag[0]))
    name = tag["name"] or (tag["loose"] or "").strip("<>{}/ ")
    marks = _STYLE_OF.get(name.lower())
    return marks[bool(tag["end"]) or "/" in (tag["loose"] or "")] if marks else ""


def _keeping_spaces(text: str) -> str:
    return one_line(f"|{text}|")[1:-1]


def _lrc_cues(lines: list[str]) -> list[SourceCue]:
    """A line may have several times, as a chorus does. A cue lasts until the next."""
    cues: list[SourceCue] = []
    for index, line in enumerate(lines):
        times: list[tuple[int, Stamp]] = []
        position = 0
        while found := _LRC_TIME.match(line, position):
            minutes, seconds, fraction = [*re.split("[.:,]", found[1]), ""][:3]
            if int(seconds) > 59:
                raise _Fault(index, f"{found[1]} is not a time")
            ms = (int(minutes) * 60 + int(seconds)) * 1000 + int(fraction.ljust(3, "0"))
            times, position = [*times, (ms, Stamp(index, *found.span(1)))], found.end()
        is_title = not cues and not re.match(r"\s*\[?\d+:", line)
        if not (times or is_title or _LRC_TAG.fullmatch(line) or not line.strip()):
            raise _Fault(index, "a line must start with its time, such as [01:02.50]")
        text, inline, _ = _read_markup([(index, line, position)], is_vtt=False)
        cues += [SourceCue(ms, ms, text, (stamp,), inline) for ms, stamp in times]
    cues.sort(key=lambda cue: cue.start)
    end_of = dict(itertools.pairwise(dict.fromkeys(cue.start for cue in cues)))
    return [cue._replace(end=end_of.get(cue.start, cue.start)) for cue in cues]


def _ass_cues(lines: list[str]) -> Iterator[SourceCue]:
    import pysubs2  # It is slow to import.
    from pysubs2.formats.substation import parse_tags

    version = "ssa" if any(line.strip().lower() == "[v4 styles]" for line in lines) else "ass"
    styles: dict[str, Any] = {}
    for index, line in enumerate(lines):
        kind, _, rest = line.strip().partition(":")
        fields = [each.strip().lower() for each in rest.split(",", 10)]
        if kind == "Format" and "start" in fields and (fields[1], len(fields)) != ("start", 10):
            raise _Fault(index, "events must have the ten usual fields, in their order")
        if kind.lower() not in ("style", "dialogue"):
            continue
        if kind != "Style" and not (found := _DIALOGUE.fullmatch(line)):
            raise _Fault(index, "an event must have ten fields, with times such as 0:01:02.50")
        try:
            parsed = pysubs2.SSAFile.from_string(line, format_=version)
        except (ValueError, TypeError, IndexError) as error:
            raise _Fault(index, f"this {kind.lower()} cannot be read ({error})") from None
        styles |= parsed.styles
        for event in parsed.events:
            assert found
            style, text = styles.get(event.style, pysubs2.SSAStyle()), ""
            written = event.text if len(event.text) <= _MAX_EVENT_CHARACTERS else ""
            for part, own in parse_tags(written, style, styles, skip_empty_fragments=True):
                split = re.split(r"\\[Nn]", "" if own.drawing else part.replace(r"\h", " "))
                part = "\n".join(map(_keeping_spaces, split))
                for name, is_on in {"i": own.italic, "b": own.bold, "u": own.underline}.items():
                    part = part.join(STYLES[name]) if is_on and part.strip() else part
                text += part
            start, end, stamps = _read_times(found, index)
            shown = tuple(filter(str.strip, text.split("\n")))
            speakers = ((one_line(event.name), 0),) if event.name.strip() else ()
            yield SourceCue(start, end, shown, stamps, speakers=speakers)


def _without_copies(cues: list[SourceCue]) -> list[SourceCue]:
    first = {(cue.start, cue.end, cue.text): cue for cue in reversed(cues)}
    return [cue._replace(is_copy=first[cue.start, cue.end, cue.text] is not cue) for cue in cues]
