"""`sonant transcribe`."""

import os
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from sonant.catalog import choose_model
from sonant.cli import options, process, terminal
from sonant.cli.options import input_path, option
from sonant.errors import UsageError

_MAX_SUFFIXES = 3


def transcribe(
    audio: Annotated[list[Path], input_path("AUDIO...", "Recordings, or folders of them.")],
    *,
    model: options.Model = None,
    format: options.Format = "text",
    output: options.OutputOptions,
    selection: options.AudioOptions,
    recognition: options.RecognitionOptions,
    n_best: Annotated[int, option("N", "With --format json, list the N best hypotheses.")] = 1,
) -> None:
    """Turn recordings of any length into text or subtitles."""
    from sonant.cli.output import ResultWriter
    from sonant.cli.provenance import ResultSettings

    if n_best > 1 and format != "json":
        raise UsageError("--n-best needs --format json.")
    process.keep_freed_memory()
    selected = selection.parse()
    model = choose_model(model)
    settings = ResultSettings("transcribe", model, n_best=n_best, **vars(recognition), **selected)
    writer = ResultWriter(settings, format, output)
    recordings, has_empty_folder = find_recordings(audio)
    if pending := writer.plan(recordings):
        recognizer = recognition.load(model, n_best=n_best)
        with terminal.progress_bar() as progress:
            progress("Transcribing", 0, len(pending))
            paths = (path for path, _ in pending)
            show = writer.show_segment if writer.shows_segments else None
            results = recognizer.transcribe_all(
                paths, progress=progress, on_segment=show, **selected
            )
            for done, ((_, file), result) in enumerate(zip(pending, results, strict=True), 1):
                if isinstance(result, Exception):
                    writer.write_failure(result)
                else:
                    writer.write(result, file)
                progress("Transcribing", done, len(pending))
    raise typer.Exit(int(has_empty_folder or writer.has_failed))


def find_recordings(arguments: list[Path]) -> tuple[list[tuple[Path, Path]], bool]:
    """Each recording with its path relative to its argument, and whether a folder had none."""
    from sonant.audio import search_folder

    recordings, has_empty_folder = [], False
    for path in arguments:
        if not os.path.isdir(path):  # noqa: PTH112 (never raises)
            recordings.append((path, Path(path.name)))
            continue
        found = search_folder(path)
        recordings += [(each, each.relative_to(path)) for each in found.recordings]
        skipped = _describe_skipped(found.passed_over, path) if found.passed_over else ""
        if not found.recordings:
            terminal.report("error", f"{path} holds no audio files. {skipped}".strip())
            has_empty_folder = True
        elif skipped:
            terminal.report("note", skipped)
    return recordings, has_empty_folder


def _describe_skipped(files: list[Path], folder: Path) -> str:
    counts = Counter(path.suffix.lower() or "with no suffix" for path in files)
    kinds = [f"{count:,} {suffix}" for suffix, count in counts.most_common(_MAX_SUFFIXES)]
    kinds += ["and others"] * (len(counts) > _MAX_SUFFIXES)
    return (
        f"Passed over {len(files):,} {'file' if len(files) == 1 else 'files'} in {folder} with no "
        f"audio or video suffix ({', '.join(kinds)}). Name a file to have it read."
    )
