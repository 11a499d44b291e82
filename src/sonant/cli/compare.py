"""`sonant compare`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

import sonant
from sonant.cli import options, process, terminal
from sonant.cli.options import option


def compare(
    corpus: options.Corpus,
    systems: Annotated[
        list[str], typer.Argument(metavar="A B...", help="Models, or files of hypotheses.")
    ],
    *,
    normalize: Annotated[
        Literal["basic", "english", "none"] | None,
        typer.Option(case_sensitive=False, help="By default english for English, and else basic."),
    ] = None,
    language: Annotated[str | None, option("CODE", "That of the rows that name none.")] = None,
    json: options.Json = False,
    report: Annotated[
        Path | None, option("FILE.html", "Write a page that plays where they differ.")
    ] = None,
    inference: options.InferenceOptions,
) -> None:
    """Tell whether one system makes fewer errors than another, by a paired bootstrap."""
    from sonant.records import to_json

    process.keep_freed_memory()
    with terminal.progress_bar() as progress:
        arguments = {"normalize": normalize, "language": language, **inference.given()}
        result = sonant.compare(corpus, systems, report=report, progress=progress, **arguments)
    print(to_json(result) if json else _summary(result))
    raise typer.Exit(int(bool(result.failed) or any(each.missing for each in result.systems)))


def _summary(result: "sonant.Comparison") -> str:
    lines = [
        f"WER {x.wer:7.2%}  ({x.interval[0]:.2%} to {x.interval[1]:.2%})  {x.name}"
        for x in result.systems
    ]
    lines += (each.describe() for each in result.differences)
    lines.append(
        f"{result.words:,} words in {result.utterances:,} utterances, normalised as "
        f"{result.normalize}. The bootstrap is over {result.samples:,} {result.resampled}."
    )
    return "\n".join(map(terminal.plain, lines))
