"""`sonant export`."""

from pathlib import Path
from typing import Annotated

import typer

import sonant
from sonant.cli import terminal
from sonant.cli.options import option


def export(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="A wav2vec 2.0 model, or the run that made one.")
    ],
    output: Annotated[Path, option("DIR", "A new or empty folder.")],
) -> None:
    """Write a model as a folder that Transformers loads."""
    print(f"The Transformers model is in {terminal.plain(sonant.export(model, output))}")
