"""`sonant transcribe`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from sonant.cli import options, process, terminal
from sonant.errors import UsageError
from sonant.pipelines.defaults import DEFAULT_MODEL


def transcribe(
    audio: Annotated[
        list[Path],
        typer.Argument(metavar="AUDIO...", help="Recordings, or folders of them.", readable=False),
    ],
    model: options.Model = DEFAULT_MODEL,
    format: options.Format = "text",
    output_dir: options.OutputDir = None,
    line_width: options.LineWidth = 42,
    cue_seconds: options.CueSeconds = 7.0,
    batch_seconds: options.BatchSeconds = None,
    precision: options.Precision = "float32",
    lm: options.Lm = None,
    beam: options.Beam = None,
    hotword: options.Hotword = None,
    lm_weight: options.LmWeight = None,
    word_bonus: options.WordBonus = None,
    unknown_penalty: options.UnknownPenalty = None,
    n_best: Annotated[
        int, typer.Option(metavar="N", help="With --format json, list the N best texts.")
    ] = 1,
) -> None:
    """Turn recordings of any length into text or subtitles."""
    from sonant.cli.outputs import Output

    if n_best > 1 and format != "json":
        raise UsageError("--n-best needs --format json.")
    process.keep_freed_memory()
    output = Output(format, output_dir, line_width, cue_seconds)
    recordings, failed = _find(audio)
    output.check([path for path, _ in recordings])
    jobs, finished = [], []
    for (path, _), target in zip(recordings, output.targets(recordings), strict=True):
        if target and os.path.isfile(target):  # noqa: PTH113 (never raises)
            finished.append(path)
        else:
            jobs.append((path, target))
    if finished:
        terminal.report(
            "note",
            f"Skipping {len(finished):,} with a result in {output_dir} already, such as "
            f"{finished[0]}.",
        )
    if jobs:
        from sonant.pipelines.recognizer import load

        recognizer = load(
            model,
            precision=precision,
            batch_seconds=batch_seconds,
            lm=lm,
            beam=beam,
            hotwords=hotword or (),
            lm_weight=lm_weight,
            word_bonus=word_bonus,
            unknown_penalty=unknown_penalty,
            n_best=n_best,
        )
        with terminal.progress_bar() as progress:
            progress("Transcribing", 0, len(jobs))
            results = recognizer.transcribe_all((path for path, _ in jobs), progress=progress)
            for done, ((_, target), result) in enumerate(zip(jobs, results, strict=True), 1):
                if isinstance(result, Exception):
                    terminal.report("error", result)
                    failed = True
                else:
                    failed |= not output.write(result, target)
                progress("Transcribing", done, len(jobs))
    raise typer.Exit(int(failed))


def _find(arguments: list[Path]) -> tuple[list[tuple[Path, Path]], bool]:
    """Each recording with its place below its argument, and whether a folder held none."""
    from sonant.audio import find_audio

    recordings, failed = [], False
    for path in arguments:
        if not os.path.isdir(path):  # noqa: PTH112 (never raises)
            recordings.append((path, Path(path.name)))
        elif found := find_audio(path):
            recordings += [(each, each.relative_to(path)) for each in found]
        else:
            terminal.report("error", f"{path} holds no audio files.")
            failed = True
    return recordings, failed
