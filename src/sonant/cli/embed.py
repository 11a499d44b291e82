"""`sonant embed`."""

from pathlib import Path
from typing import Annotated

import typer

import sonant
from sonant.cli import options, terminal
from sonant.cli.options import input_path, option


def embed(
    audio: Annotated[list[Path], input_path("AUDIO...", "Recordings, folders of them or corpora.")],
    *,
    output: Annotated[Path, option("DIR", "A new or empty folder.")],
    model: options.Model = None,
    layer: Annotated[
        list[int] | None,
        option("N", "From 0, the encoder's input, or back from -1, the default. Repeatable."),
    ] = None,
    codes: Annotated[bool, typer.Option("--codes", help="Write the quantiser's units.")] = False,
    inference: options.InferenceOptions,
    selection: options.AudioOptions,
) -> None:
    """Write the features of each frame as NumPy files, with an index."""
    chosen = layer[0] if layer and len(layer) == 1 else layer or None
    arguments = inference.given() | selection.parse()
    with terminal.progress_bar() as progress:
        result = sonant.embed(
            audio, output, model=model, layer=chosen, codes=codes, progress=progress, **arguments
        )
    print(f"The arrays of {result.count:,} recordings are listed in {terminal.plain(result.index)}")
    raise typer.Exit(int(bool(result.failed)))
