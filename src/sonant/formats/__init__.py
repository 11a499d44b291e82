"""Transcripts and alignments as subtitles, CTM and TextGrid."""

from numbers import Real

from msgspec.structs import replace

from sonant.errors import UsageError, warn
from sonant.records import Alignment, Transcript, to_json

__all__ = ["SUFFIXES", "format_words"]

SUFFIXES = {
    "text": ".txt",
    "json": ".json",
    "srt": ".srt",
    "vtt": ".vtt",
    "ctm": ".ctm",
    "textgrid": ".TextGrid",
}
# The formats that leave out words with no time, and what a warning calls each.
_NEED_TIMES = {
    "srt": "the subtitles",
    "vtt": "the subtitles",
    "ctm": "the CTM",
    "textgrid": "the tier of words",
}


def format_words(
    result: Transcript | Alignment, format: str, *, line_width: int = 42, cue_seconds: float = 7.0
) -> str:
    """The whole content of a file, to be written as UTF-8.

    Subtitles keep a line of an alignment whole if a part of it was spoken. Each passage that a
    format leaves out is named in a `SonantWarning`.

    Args:
        result: What `transcribe` or `align` returned.
        format: "text", "json", "srt", "vtt", "ctm" or "textgrid".
        line_width: The most columns in a line of subtitles. A CJK character takes two.
        cue_seconds: The longest that a subtitle stays up.

    Raises:
        UsageError: An argument is none of these.
    """
    # Imported late, since `sonant --help` reads SUFFIXES.
    from sonant import checks
    from sonant.formats import ctm, fields, interpolation, subtitles, textgrid

    checks.instance("result", result, (Transcript, Alignment), error=UsageError)
    checks.member("format", format, SUFFIXES, error=UsageError)
    checks.count("line_width", line_width, 2, error=UsageError)
    if not (isinstance(cue_seconds, Real) and 0.001 <= cue_seconds <= 1e9):
        raise UsageError(f"cue_seconds ({cue_seconds!r}) must be a number from 0.001 to 1e9")
    if isinstance(result, Alignment) and format in _NEED_TIMES:
        if format in ("srt", "vtt"):
            result = replace(result, words=tuple(interpolation.interpolate_times(result)))
        for first, stop in fields.unspoken_runs(result.words):
            text = " ".join(word.word for word in result.words[first:stop])
            place = f"{_NEED_TIMES[format]}, at {result.words[first].start:.2f} s"
            warn(f"Not spoken, and left out of {place}: {text}")
    match format:
        case "text":
            return fields.one_line(result.text) + "\n"
        case "json":
            return to_json(result) + "\n"
        case "srt":
            return subtitles.to_srt(result, line_width=line_width, cue_seconds=cue_seconds)
        case "vtt":
            return subtitles.to_vtt(result, line_width=line_width, cue_seconds=cue_seconds)
        case "ctm":
            return ctm.to_ctm(result)
        case _:
            return textgrid.to_textgrid(result)
