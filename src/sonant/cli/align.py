"""`sonant align`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

import sonant
from sonant.catalog import choose_model, default_aligner
from sonant.cli import options, process, terminal
from sonant.cli.options import input_path, option
from sonant.errors import AlignmentError
from sonant.files import check_local

_MAX_LISTED = 10


@dataclass(kw_only=True)
class ClipOptions:
    """Each field is the argument of that name of `Recognizer.align`."""

    clips: Annotated[Path | None, option("DIR", "Add a clip of each sentence to a corpus.")] = None
    speaker: Annotated[str | None, option("NAME", "Of the clips. By default, the label's.")] = None
    clip_rate: Annotated[int | None, option("HZ", "Of the clips. By default, the source's.")] = None
    min_seconds: Annotated[float | None, option("S", "The shortest clip; by default 0.5.")] = None
    max_seconds: Annotated[float | None, option("S", "The longest clip; by default 15.")] = None
    min_confidence: Annotated[float | None, option("P", "The least mean of a clip's words.")] = None


def align(
    audio: Annotated[Path, input_path("AUDIO", "A recording, or - for standard input.")],
    text_file: Annotated[
        Path, input_path("TEXT_FILE", "Roughly what it says: text, SRT, WebVTT, ASS or LRC.")
    ],
    *,
    model: options.Model = None,
    language: Annotated[str | None, option("CODE", "The language, such as de.")] = None,
    format: options.Formats = None,
    output: options.OutputOptions,
    keep_lines: Annotated[
        bool, typer.Option("--keep-lines", help="Each line of the text starts a cue.")
    ] = False,
    cutting: ClipOptions,
    report: Annotated[
        Path | None, option("FILE.html", "Write a page that plays the differences.")
    ] = None,
    selection: options.AudioOptions,
    part: options.PartOptions,
    inference: options.InferenceOptions,
) -> None:
    """Time a text or re-time subtitles, and find where they differ from the audio."""
    from sonant.cli.output import ResultWriter
    from sonant.cli.provenance import ResultSettings
    from sonant.cli.transcribe import as_source
    from sonant.corpus.plain_text import read_text_to_align
    from sonant.decode.options import language_code
    from sonant.formats import SUBTITLES, check_layout

    process.keep_freed_memory()
    if cutting.clips is not None:
        check_local(cutting.clips, "--clips")
    selected = selection.parse() | part.parse()
    formats, layout = options.parse_formats(format, "json"), output.layout(keep_lines=keep_lines)
    text = read_text_to_align(text_file)
    if {*formats} & {*SUBTITLES}:
        check_layout(layout, is_aligned=True, is_retimed=text.subtitles is not None)
    language = language and language_code(language)
    model = choose_model(model, default_aligner(language))
    content = text.subtitles.content if text.subtitles else text.text
    given = {"text": content, "language": language, **vars(inference), **selected}
    writer = ResultWriter(
        ResultSettings("align", model, **given), formats, output.output_dir, layout
    )
    source, name = as_source(audio)
    pending = writer.plan([(source, name)])
    if writer.has_failed or not (pending or cutting.clips or report):
        raise typer.Exit(int(writer.has_failed))
    recognizer = inference.load(model, language=language)
    with terminal.progress_bar() as progress:
        try:
            arguments = {"report": report, "progress": progress, **vars(cutting), **selected}
            result = recognizer.align(source, text, **arguments)
        except AlignmentError as error:
            raise AlignmentError(f"{text_file}: {error}") from None
    for _, files in pending:
        writer.write(result, files)
    _report_differences(result)
    if text.subtitles and not format:
        terminal.report(
            "note", f"For the re-timed subtitles, give --format {text.subtitles.format}"
        )
    raise typer.Exit(int(writer.has_failed))


def _report_differences(result: "sonant.Alignment") -> None:
    for each in result.differences[:_MAX_LISTED]:
        terminal.report("warning", each.describe())
    if (rest := len(result.differences) - _MAX_LISTED) > 0:
        lists = "--format json and --report FILE.html list them all"
        terminal.report("warning", f"{rest:,} more differences, which are less severe. {lists}.")
