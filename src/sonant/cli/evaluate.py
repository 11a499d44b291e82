"""`sonant evaluate`."""

from pathlib import Path
from typing import Annotated

import typer

import sonant
from sonant.cli import options, process, terminal
from sonant.cli.options import option


def evaluate(
    corpus: options.Corpus,
    *,
    model: options.Model = None,
    recognizer: Annotated[
        str | None, option("MODEL", "If --model is a voice, this transcribes its speech.")
    ] = None,
    json: options.Json = False,
    report: Annotated[
        Path | None, option("FILE.html", "Write a page of errors, speakers and intervals.")
    ] = None,
    selection: options.AudioOptions,
    recognition: options.RecognitionOptions,
    tune_lm: Annotated[
        bool, typer.Option("--tune-lm", help="Find the weights for --lm on this development set.")
    ] = False,
) -> None:
    """Score a recogniser, or a voice, on a corpus: word and character error rates."""
    from sonant.records import to_json

    process.keep_freed_memory()
    with terminal.progress_bar() as progress:
        result = sonant.evaluate(
            corpus,
            model,
            recognizer=recognizer,
            report=report,
            progress=progress,
            tune_lm=tune_lm,
            **selection.parse(),
            **recognition.given(),
        )
    print(to_json(result) if json else _summary(result))
    raise typer.Exit(int(bool(result.failed)))


def _summary(result: "sonant.Evaluation") -> str:
    from sonant.evaluation.scoring import describe_voice

    unread = f"; {len(result.failed):,} more could not be read" if result.failed else ""
    lines = [
        f"WER {result.wer:.2%}  CER {result.cer:.2%}",
        f"{result.words:,} words: {result.substitutions:,} substituted, "
        f"{result.deletions:,} deleted, {result.insertions:,} inserted",
        f"{result.utterances:,} utterances, {result.audio_seconds:,.1f} s of audio, "
        f"in {result.seconds:,.1f} s{unread}",
        *(f"{name}: {value}" for name, value in describe_voice(result).items()),
    ]
    if result.lm_weight is not None:
        lines.append(
            f"Tuned: --lm-weight {result.lm_weight} --word-bonus {result.word_bonus} "
            f"--unknown-penalty {result.unknown_penalty}"
        )
    return "\n".join(lines)
