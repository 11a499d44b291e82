"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

import typer

Corpus = Annotated[
    Path,
    typer.Argument(
        metavar="CORPUS",
        help="A JSON Lines, NeMo or Lhotse manifest; a CSV or TSV with a header; an LJSpeech, "
        "LibriSpeech or Kaldi folder; or a folder of audio with .txt or .lab files.",
        readable=False,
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
Format = Annotated[
    Literal["text", "json", "srt", "vtt", "ctm", "textgrid"],
    typer.Option(
        case_sensitive=False, help="Text, JSON with word times, subtitles, CTM or Praat's."
    ),
]
OutputDir = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR", help="Write a file for each recording here. Finished ones are skipped."
    ),
]
LineWidth = Annotated[int, typer.Option(metavar="N", help="The columns in a line of subtitles.")]
CueSeconds = Annotated[float, typer.Option(metavar="S", help="The longest that a subtitle lasts.")]
Lm = Annotated[
    Path | None,
    typer.Option(metavar="FILE.arpa", help="An n-gram language model.", readable=False),
]
Beam = Annotated[int | None, typer.Option(metavar="N", help="Search with a beam of N texts.")]
Hotword = Annotated[
    list[str] | None, typer.Option(metavar="WORD", help="A word or phrase to favour. Repeatable.")
]
LmWeight = Annotated[float | None, typer.Option(metavar="W", help="The language model's weight.")]
WordBonus = Annotated[
    float | None, typer.Option(metavar="B", help="Added for each word, with --lm.")
]
UnknownPenalty = Annotated[
    float | None, typer.Option(metavar="P", help="Charged for each word that --lm lacks.")
]
PauseSeconds = Annotated[float, typer.Option(metavar="S", help="The pause that ends a phrase.")]
Channels = Annotated[
    str,
    typer.Option(metavar="mix|split|N", help="Mix them, keep them apart, or take one, from 0."),
]
Track = Annotated[
    str | None,
    typer.Option(metavar="N|LANGUAGE", help="The audio track, from 0. By default, a player's."),
]
