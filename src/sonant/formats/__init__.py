"""Transcripts and alignments as subtitles, CTM and TextGrid."""

from collections.abc import Sequence

from msgspec.structs import replace

from sonant.errors import UsageError, warn
from sonant.formats.layout import Layout
from sonant.records import Alignment, Transcript, to_json

__all__ = ["SUBTITLES", "SUFFIXES", "format_words"]

SUBTITLES = ("srt", "vtt", "ass", "lrc")
SUFFIXES = {
    "text": ".txt",
    "json": ".json",
    **{name: f".{name}" for name in SUBTITLES},
    "ctm": ".ctm",
    "textgrid": ".TextGrid",
}


def format_words(
    result: Transcript | Alignment,
    format: str,
    *,
    line_width: int = Layout.line_width,
    cue_seconds: float = Layout.cue_seconds,
    max_lines: int = Layout.max_lines,
    reading_speed: float = Layout.reading_speed,
    cue_gap: float = Layout.cue_gap,
    keep_lines: bool = Layout.keep_lines,
) -> str:
    """The whole content of a file, to be written as UTF-8.

    Subtitles keep a line of an alignment whole if a part of it was spoken. Each passage that a
    format leaves out is named in a `SonantWarning`. Subtitles that were aligned keep their cues.

    Args:
        result: What `transcribe`, `align` or `read_results` returned.
        format: "text", "json", "srt", "vtt", "ass", "lrc", "ctm" or "textgrid".
        line_width: The most columns in a line of subtitles. A CJK character takes two.
        cue_seconds: The longest that a subtitle stays up.
        max_lines: The most lines in a cue.
        reading_speed: A cue stays up for this many columns a second, unless the next is due.
        cue_gap: The least seconds between two cues.
        keep_lines: Each line of an aligned text starts a cue.

    Raises:
        UsageError: An argument is none of these, or cannot be honoured for this result.
    """
    # Imported late, since `sonant --help` reads SUFFIXES.
    from sonant import checks
    from sonant.formats import ctm, fields, interpolation, subtitles, textgrid

    checks.instance("result", result, (Transcript, Alignment), error=UsageError)
    checks.member("format", format, SUFFIXES, error=UsageError)
    layout = Layout(line_width, cue_seconds, max_lines, reading_speed, cue_gap, keep_lines)
    check_formats([format], layout)
    if format == "json":
        return to_json(result) + "\n"
    if format == "text":
        return fields.one_line(result.text) + "\n"
    # Times count from the start of the file, and from here on so does the duration.
    result = replace(result, duration=result.duration + (result.offset or 0))
    if format in SUBTITLES:
        is_retimed = isinstance(result, Alignment) and result.subtitles is not None
        check_layout(layout, is_aligned=isinstance(result, Alignment), is_retimed=is_retimed)
        if isinstance(result, Alignment):
            result = replace(result, words=tuple(interpolation.interpolate_times(result)))
        if not is_retimed:
            _warn_of_unspoken(result, "the subtitles")
        return subtitles.to_subtitles(result, format, layout)
    _warn_of_unspoken(result, "the CTM" if format == "ctm" else "the tier of words")
    return ctm.to_ctm(result) if format == "ctm" else textgrid.to_textgrid(result)


def check_formats(formats: Sequence[str], layout: Layout) -> None:
    """Refuse the limits of subtitles if none are written."""
    if (name := next(iter(layout.changed()), None)) and not {*formats} & {*SUBTITLES}:
        raise UsageError(
            f"--{name.replace('_', '-')} cannot be honoured: it is for subtitles, and the format "
            f"is {', '.join(formats)}. Leave it out, or give --format srt."
        )


def check_layout(layout: Layout, *, is_aligned: bool, is_retimed: bool) -> None:
    """Refuse the limits that such a result cannot honour."""
    if layout.keep_lines and not is_aligned:
        raise UsageError("--keep-lines cannot be honoured: only a text that is aligned has lines.")
    fixed = [name for name in layout.changed() if name not in ("reading_speed", "cue_gap")]
    if is_retimed and fixed:
        raise UsageError(
            f"--{fixed[0].replace('_', '-')} cannot be honoured: subtitles that are re-timed keep "
            "their cues. For new cues, align their text: --format text writes it."
        )


def _warn_of_unspoken(result: Transcript | Alignment, place: str) -> None:
    from sonant.formats.fields import unspoken_runs

    for first, stop in unspoken_runs(result.words):
        text = " ".join(word.word for word in result.words[first:stop])
        warn(f"Not spoken, and left out of {place}, at {result.words[first].start:.2f} s: {text}")
