"""`sonant lm`."""

from pathlib import Path
from typing import Annotated

import typer

import sonant
from sonant.cli import terminal
from sonant.cli.options import input_path, option

_SOURCE_HELP = "A text file with one sentence a line, or a corpus with transcripts."


def lm(
    source: Annotated[Path, input_path("TEXT_OR_CORPUS", _SOURCE_HELP)],
    output: Annotated[Path, option("FILE.arpa", "Or FILE.arpa.gz, gzipped.")],
    order: Annotated[int, option("N", "The most words in an n-gram.")] = 3,
    keep_case: Annotated[
        bool, typer.Option("--keep-case", help="For a recogniser that writes both cases.")
    ] = False,
    keep_punctuation: Annotated[
        bool, typer.Option("--keep-punctuation", help="For a recogniser that writes punctuation.")
    ] = False,
    turkish_i: Annotated[
        bool, typer.Option("--turkish-i", help="Keep dotted and dotless I apart.")
    ] = False,
) -> None:
    """Build an n-gram language model, for --lm."""
    built = sonant.build_lm(
        source,
        output,
        order=order,
        case="keep" if keep_case else "lower",
        remove_punctuation=not keep_punctuation,
        turkish_i=turkish_i,
    )
    ngrams = ", ".join(f"{count:,} {n}-grams" for n, count in enumerate(built.ngrams, start=1))
    print(f"Sentences: {built.sentences:,}. Words: {built.words:,}. {ngrams}")
    print(f"The language model is in {terminal.plain(built.path)}")
