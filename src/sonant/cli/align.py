"""`sonant align`."""

from itertools import groupby
from pathlib import Path
from typing import Annotated

import typer

import sonant
from sonant.catalog import DEFAULT_ALIGNER, choose_model, variable_hint
from sonant.cli import options, process, terminal
from sonant.cli.options import input_path, option
from sonant.errors import AlignmentError, ModelError
from sonant.files import check_local

_MAX_LISTED, _MAX_CHARACTERS = 10, 60


def align(
    audio: Annotated[Path, input_path("AUDIO", "A recording.")],
    text_file: Annotated[Path, input_path("TEXT_FILE", "Roughly what it says, in UTF-8.")],
    *,
    model: options.Model = None,
    format: options.Format = "json",
    output: options.OutputOptions,
    clips: Annotated[
        Path | None, option("DIR", "Add sentence-sized clips to a corpus for `train`.")
    ] = None,
    report: Annotated[
        Path | None, option("FILE.html", "Write a page that plays the doubtful stretches.")
    ] = None,
    selection: options.AudioOptions,
    inference: options.InferenceOptions,
) -> None:
    """Time each word of a text, and find where the text and the audio differ."""
    from sonant.cli.output import ResultWriter
    from sonant.cli.provenance import ResultSettings
    from sonant.corpus.plain_text import read_text_to_align

    process.keep_freed_memory()
    if clips is not None:
        check_local(clips, "--clips")
    selected = selection.parse()
    text = read_text_to_align(text_file)
    model = choose_model(model, DEFAULT_ALIGNER)
    settings = ResultSettings("align", model, text=text, **vars(inference), **selected)
    writer = ResultWriter(settings, format, output)
    pending = writer.plan([(audio, Path(audio.name or "audio"))])
    if writer.has_failed or not (pending or clips or report):
        raise typer.Exit(int(writer.has_failed))
    _check_can_align(model)
    recognizer = inference.load(model)
    with terminal.progress_bar() as progress:
        try:
            result = recognizer.align(
                audio, text, clips=clips, report=report, progress=progress, **selected
            )
        except AlignmentError as error:
            raise AlignmentError(f"{text_file}: {error}") from None
    for _, file in pending:
        writer.write(result, file)
    # CTM and TextGrid leave out unspoken words, and have warned of them already.
    _report_differences(result, with_unspoken=format not in ("ctm", "textgrid"))
    raise typer.Exit(int(writer.has_failed))


def _check_can_align(model: str) -> None:
    """Before gigabytes are downloaded."""
    from sonant.store.locate import model_kind

    if model_kind(model).head != "ctc":
        raise ModelError(
            f"align needs a model with a CTC head, and {model} has none. Use wav2vec2 or "
            f"parakeet-ctc.{variable_hint(model)}"
        )


def _report_differences(result: "sonant.Alignment", *, with_unspoken: bool) -> None:
    """Warn of the first few places where the text and the audio differ."""
    differences = [(each.start, "Not in the text", each.text) for each in result.untranscribed]
    for is_unspoken, group in groupby(result.words, lambda word: word.status == "unspoken"):
        if is_unspoken and with_unspoken:
            words = list(group)
            text = " ".join(word.word for word in words)
            differences.append((words[0].start, "Not spoken", text))
    for start, kind, text in sorted(differences)[:_MAX_LISTED]:
        short = text if len(text) <= _MAX_CHARACTERS else f"{text[:_MAX_CHARACTERS]}…"
        terminal.report("warning", f"{kind}, at {start:.2f} s: {short}")
    if (rest := len(differences) - _MAX_LISTED) > 0:
        terminal.report("warning", f"{rest:,} more differences. --report FILE.html shows them all.")
