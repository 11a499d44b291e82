"""`sonant align`."""

from itertools import groupby
from pathlib import Path
from typing import Annotated, Any

import typer

import sonant
from sonant.cli import options, process, terminal
from sonant.defaults import DEFAULT_MODEL
from sonant.errors import AlignmentError
from sonant.files import check_local

_MOST_LISTED, _MOST_CHARACTERS = 10, 60


def align(
    audio: Annotated[Path, typer.Argument(metavar="AUDIO", help="A recording.", readable=False)],
    text_file: Annotated[
        Path,
        typer.Argument(metavar="TEXT_FILE", help="Roughly what it says, in UTF-8.", readable=False),
    ],
    model: options.Model = DEFAULT_MODEL,
    format: options.Format = "json",
    output_dir: options.OutputDir = None,
    clips: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Add sentence-sized clips to a corpus for `train`."),
    ] = None,
    report: Annotated[
        Path | None,
        typer.Option(metavar="FILE.html", help="Write a page that plays the doubtful stretches."),
    ] = None,
    channels: options.Channels = "mix",
    track: options.Track = None,
    line_width: options.LineWidth = 42,
    cue_seconds: options.CueSeconds = 7.0,
    batch_seconds: options.BatchSeconds = None,
    precision: options.Precision = "float32",
) -> None:
    """Time each word of a text, and find where the text and the audio differ."""
    from sonant.audio import parse_channels, parse_track
    from sonant.cli.outputs import Output
    from sonant.cli.results import Settings
    from sonant.corpus.typed_text import read_typed_text

    process.keep_freed_memory()
    if clips is not None:
        check_local(clips, "--clips")
    selection: dict[str, Any] = {"channels": parse_channels(channels), "track": parse_track(track)}
    text = read_typed_text(text_file)
    output = Output(
        Settings("align", model=model, options=selection | {"precision": precision, "text": text}),
        format=format,
        folder=output_dir,
        line_width=line_width,
        cue_seconds=cue_seconds,
    )
    output.check([audio])
    jobs, is_refused = output.plan([(audio, Path(audio.name or "audio"))])
    if is_refused or not (jobs or clips or report):
        raise typer.Exit(int(is_refused))
    from sonant.loading import load_recognizer

    recognizer = load_recognizer(model, precision=precision, batch_seconds=batch_seconds)
    with terminal.progress_bar() as progress:
        try:
            result = recognizer.align(
                audio, text, clips=clips, report=report, progress=progress, **selection
            )
        except AlignmentError as error:
            raise AlignmentError(f"{text_file}: {error}") from None
    written = all(output.write(result, target) for _, target in jobs)
    _list_doubts(result, with_unspoken=format not in ("ctm", "textgrid"))
    raise typer.Exit(int(not written))


def _list_doubts(result: "sonant.Alignment", *, with_unspoken: bool) -> None:
    """A format that leaves out all unspoken words has named them already."""
    doubts = [(each.start, "Not in the text", each.text) for each in result.untranscribed]
    for is_unspoken, group in groupby(result.words, lambda word: word.status == "unspoken"):
        if is_unspoken and with_unspoken:
            words = list(group)
            doubts.append((words[0].start, "Not spoken", " ".join(word.word for word in words)))
    for start, kind, text in sorted(doubts)[:_MOST_LISTED]:
        short = text if len(text) <= _MOST_CHARACTERS else f"{text[:_MOST_CHARACTERS]}…"
        terminal.report("warning", f"{kind}, at {start:.2f} s: {short}")
    if len(doubts) > _MOST_LISTED:
        rest = len(doubts) - _MOST_LISTED
        terminal.report("warning", f"{rest:,} more differences. --report FILE.html shows them all.")
