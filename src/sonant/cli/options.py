"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

import typer

Corpus = Annotated[
    Path,
    typer.Argument(
        metavar="CORPUS", help="A JSON Lines manifest or a LibriSpeech folder.", readable=False
    ),
]
Model = Annotated[
    str,
    typer.Option(
        "--model",
        metavar="MODEL",
        help="A hub id, a Transformers folder, a Sonant model folder or a run folder.",
    ),
]
BatchSeconds = Annotated[
    float | None,
    typer.Option(metavar="S", help="The audio in a batch, padding included."),
]
Precision = Annotated[
    Literal["float32", "bfloat16", "int8"],
    typer.Option(help="The arithmetic of the model. On x86-64, int8 is the fastest."),
]
