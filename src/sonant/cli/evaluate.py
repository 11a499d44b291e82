"""`sonant evaluate`."""

from pathlib import Path
from typing import Annotated

import typer

import sonant
from sonant.cli import options, process, terminal
from sonant.defaults import DEFAULT_MODEL


def evaluate(
    corpus: options.Corpus,
    model: options.Model = DEFAULT_MODEL,
    recognizer: Annotated[
        str | None,
        typer.Option(metavar="MODEL", help="If --model is a voice, what listens to it."),
    ] = None,
    json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    report: Annotated[
        Path | None,
        typer.Option(metavar="FILE.html", help="Write a page of errors, speakers and intervals."),
    ] = None,
    channels: options.Channels = "mix",
    track: options.Track = None,
    batch_seconds: options.BatchSeconds = None,
    precision: options.Precision = "float32",
    lm: options.Lm = None,
    beam: options.Beam = None,
    hotword: options.Hotword = None,
    lm_weight: options.LmWeight = None,
    word_bonus: options.WordBonus = None,
    unknown_penalty: options.UnknownPenalty = None,
    tune_lm: Annotated[
        bool,
        typer.Option("--tune-lm", help="Find the weights for --lm on this development set."),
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
            precision=precision,
            batch_seconds=batch_seconds,
            channels=channels,
            track=track,
            report=report,
            progress=progress,
            tune_lm=tune_lm,
            lm=lm,
            beam=beam,
            hotwords=hotword or (),
            lm_weight=lm_weight,
            word_bonus=word_bonus,
            unknown_penalty=unknown_penalty,
        )
    print(to_json(result) if json else _summary(result))
    raise typer.Exit(int(bool(result.failed)))


def _summary(result: "sonant.Evaluation") -> str:
    from sonant.evaluation.scoring import describe_voice

    voice = "".join(f"\n{name}: {value}" for name, value in describe_voice(result).items())
    unread = f"; {len(result.failed):,} more could not be read" if result.failed else ""
    tuned = (
        f"\nTuned: --lm-weight {result.lm_weight} --word-bonus {result.word_bonus} "
        f"--unknown-penalty {result.unknown_penalty}"
    )
    return (
        f"WER {result.wer:.2%}  CER {result.cer:.2%}\n"
        f"{result.words:,} words: {result.substitutions:,} substituted, "
        f"{result.deletions:,} deleted, {result.insertions:,} inserted\n"
        f"{result.utterances:,} utterances, {result.audio_seconds:,.1f} s of audio, "
        f"in {result.seconds:,.1f} s{unread}{voice}"
    ) + ("" if result.lm_weight is None else tuned)
