"""`sonant convert`."""

from pathlib import Path
from typing import Annotated

import typer

from sonant.cli import options, terminal
from sonant.cli.options import input_path
from sonant.errors import CorpusError


def convert(
    results: Annotated[list[Path], input_path("RESULT.json...", "Output of --format json.")],
    *,
    format: options.Formats = None,
    output: options.OutputOptions,
) -> None:
    """Write saved results in another format, such as subtitles, with no model."""
    from sonant.cli.output import ConversionWriter, name_for
    from sonant.corpus.results import read_results

    writer, named = ConversionWriter(options.parse_formats(format, "srt"), output), []
    for path in results:
        try:
            found = read_results(path)
        except CorpusError as error:
            terminal.report("error", error)
            writer.has_failed = True
            continue
        for number, each in enumerate(found, 1):
            own = getattr(each, "id", None) or Path(each.audio or f"{path.stem}-{number}.json").name
            named.append((each, Path(path.name) if len(found) == 1 else name_for(own)))
    writer.write_all(named)
    raise typer.Exit(int(writer.has_failed))
