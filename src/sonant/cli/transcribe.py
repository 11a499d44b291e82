"""`sonant transcribe`."""

import os
from pathlib import Path
from typing import Annotated, Literal

import typer

import sonant
from sonant.cli import options, process, terminal
from sonant.pipelines.defaults import DEFAULT_MODEL


def transcribe(
    audio: Annotated[
        list[Path],
        typer.Argument(metavar="AUDIO...", help="Recordings, or folders of them.", readable=False),
    ],
    model: options.Model = DEFAULT_MODEL,
    format: Annotated[
        Literal["text", "json"],
        typer.Option(help="One line a recording: its text, or JSON with word times."),
    ] = "text",
    batch_seconds: options.BatchSeconds = None,
    precision: options.Precision = "float32",
) -> None:
    """Turn recordings into text."""
    from sonant.audio import find_audio
    from sonant.records import to_json

    process.keep_freed_memory()
    files, failed = [], False
    for path in audio:
        found = find_audio(path) if os.path.isdir(path) else [path]  # noqa: PTH112 (never raises)
        files += found
        if not found:
            terminal.report("error", f"{path} holds no audio files.")
            failed = True
    if files:
        recognizer = sonant.load(model, precision=precision, batch_seconds=batch_seconds)
        with terminal.progress_bar(enabled=len(files) > 1) as progress:
            progress("Transcribing", 0, len(files))
            for done, result in enumerate(recognizer.transcribe_all(files), 1):
                if isinstance(result, Exception):
                    terminal.report("error", result)
                    failed = True
                elif format == "json":
                    print(to_json(result), flush=True)
                else:
                    print(terminal.plain(result.text), flush=True)
                progress("Transcribing", done, len(files))
    raise typer.Exit(int(failed))
