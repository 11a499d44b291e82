"""`sonant evaluate`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

import sonant
from sonant.cli import options, process, terminal
from sonant.cli.options import option

_ROW = "{:<8} {:>8} {:>8} {:>9} {:>11}  {}"
_WIDEST_NAME = 40


def evaluate(
    corpus: options.Corpus,
    *,
    model: options.Model = None,
    hypotheses: Annotated[
        Path | None,
        option("FILE", "Score this output of any tool: JSON lines or Kaldi text.", readable=False),
    ] = None,
    normalize: Annotated[
        Literal["model", "basic", "english", "none"] | None,
        typer.Option(
            case_sensitive=False,
            help="How texts are normalised. By default model or, for punctuated text, english for "
            "English and else basic.",
        ),
    ] = None,
    recognizer: Annotated[
        str | None, option("MODEL", "If --model is a voice, this transcribes its speech.")
    ] = None,
    json: options.Json = False,
    group_by: Annotated[
        list[str] | None, option("FIELD", "Give the rates for each value of it. Repeatable.")
    ] = None,
    output: Annotated[Path | None, option("FILE.jsonl", "Write each hypothesis here.")] = None,
    report: Annotated[
        Path | None, option("FILE.html", "Write a page that shows and plays the errors.")
    ] = None,
    selection: options.AudioOptions,
    recognition: options.RecognitionOptions,
    tune_lm: Annotated[
        bool, typer.Option("--tune-lm", help="Find the weights for --lm on this development set.")
    ] = False,
) -> None:
    """Score a recogniser, a voice or a file of hypotheses: word and character error rates."""
    from sonant.records import to_json

    process.keep_freed_memory()
    with terminal.progress_bar() as progress:
        result = sonant.evaluate(
            corpus,
            model,
            hypotheses=hypotheses,
            normalize=normalize,
            recognizer=recognizer,
            group_by=group_by or (),
            output=output,
            report=report,
            progress=progress,
            tune_lm=tune_lm,
            **selection.parse(),
            **recognition.given(),
        )
    print(to_json(result) if json else _summary(result))
    raise typer.Exit(int(bool(result.failed or result.missing)))


def _summary(result: "sonant.Evaluation") -> str:
    from sonant.evaluation.scoring import describe

    unread = f"; {len(result.failed):,} more could not be read" if result.failed else ""
    audio = f"{result.audio_seconds:,.1f} s of audio, " if result.audio_seconds else ""
    lines = [
        f"WER {result.wer:.2%}  CER {result.cer:.2%}",
        f"{result.words:,} words: {result.substitutions:,} substituted, "
        f"{result.deletions:,} deleted, {result.insertions:,} inserted",
        f"{result.utterances:,} utterance{'s' * (result.utterances != 1)}, "
        f"{audio}in {result.seconds:,.1f} s{unread}",
        *(f"{name}: {value}" for name, value in describe(result).items()),
    ]
    for field, groups in ({"Language": result.languages} | result.groups).items():
        rows = [(field, "WER", "CER", "Words", "Utterances", "Normalisation")] if groups else []
        for value, each in groups.items():
            wer, cer = ("-" if rate is None else f"{rate:.2%}" for rate in (each.wer, each.cer))
            counts = f"{each.words:,}", f"{each.utterances:,}"
            rows.append((value or "-", wer, cer, *counts, each.normalize))
        width = min(max((len(row[0]) for row in rows), default=0), _WIDEST_NAME)
        lines += (_ROW.format(name.ljust(width), *rest) for name, *rest in rows)
    if result.lm_weight is not None:
        lines.append(
            f"Tuned: --lm-weight {result.lm_weight} --word-bonus {result.word_bonus} "
            f"--unknown-penalty {result.unknown_penalty}"
        )
    return "\n".join(map(terminal.plain, lines))
