"""`sonant transcribe`."""

import os
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer

from sonant.cli import options, process, terminal
from sonant.defaults import DEFAULT_MODEL
from sonant.errors import UsageError

_MOST_SUFFIXES = 3


def transcribe(
    audio: Annotated[
        list[Path],
        typer.Argument(metavar="AUDIO...", help="Recordings, or folders of them.", readable=False),
    ],
    model: options.Model = DEFAULT_MODEL,
    format: options.Format = "text",
    output_dir: options.OutputDir = None,
    channels: options.Channels = "mix",
    track: options.Track = None,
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
    from sonant.audio import parse_channels, parse_track
    from sonant.cli.outputs import Output
    from sonant.cli.results import Settings

    if n_best > 1 and format != "json":
        raise UsageError("--n-best needs --format json.")
    process.keep_freed_memory()
    selection: dict[str, Any] = {"channels": parse_channels(channels), "track": parse_track(track)}
    decoding: dict[str, Any] = {
        "precision": precision,
        "beam": beam,
        "hotwords": sorted(hotword or ()),
        "lm_weight": lm_weight,
        "word_bonus": word_bonus,
        "unknown_penalty": unknown_penalty,
        "n_best": n_best,
    }
    output = Output(
        Settings("transcribe", model=model, options=selection | decoding, lm=lm),
        format=format,
        folder=output_dir,
        line_width=line_width,
        cue_seconds=cue_seconds,
    )
    recordings, failed = _find(audio)
    output.check([path for path, _ in recordings])
    jobs, has_refusals = output.plan(recordings)
    if jobs:
        from sonant.loading import load_recognizer

        recognizer = load_recognizer(model, batch_seconds=batch_seconds, lm=lm, **decoding)
        with terminal.progress_bar() as progress:
            progress("Transcribing", 0, len(jobs))
            paths = (path for path, _ in jobs)
            results = recognizer.transcribe_all(paths, progress=progress, **selection)
            for done, ((_, target), result) in enumerate(zip(jobs, results, strict=True), 1):
                if isinstance(result, Exception):
                    output.write_failure(result)
                    failed = True
                else:
                    failed |= not output.write(result, target)
                progress("Transcribing", done, len(jobs))
    raise typer.Exit(int(failed or has_refusals))


def _find(arguments: list[Path]) -> tuple[list[tuple[Path, Path]], bool]:
    """Each recording with its place below its argument, and whether a folder held none."""
    from sonant.audio import search_folder

    recordings, failed = [], False
    for path in arguments:
        if not os.path.isdir(path):  # noqa: PTH112 (never raises)
            recordings.append((path, Path(path.name)))
            continue
        found = search_folder(path)
        recordings += [(each, each.relative_to(path)) for each in found.recordings]
        passed_over = _passed_over(found.passed_over, path) if found.passed_over else ""
        if not found.recordings:
            terminal.report("error", f"{path} holds no audio files. {passed_over}".strip())
            failed = True
        elif passed_over:
            terminal.report("note", passed_over)
    return recordings, failed


def _passed_over(files: list[Path], folder: Path) -> str:
    counts = Counter(path.suffix.lower() or "with no suffix" for path in files)
    kinds = [f"{count:,} {suffix}" for suffix, count in counts.most_common(_MOST_SUFFIXES)]
    kinds += ["and others"] * (len(counts) > _MOST_SUFFIXES)
    return (
        f"Passed over {len(files):,} {'file' if len(files) == 1 else 'files'} in {folder} with no "
        f"audio or video suffix ({', '.join(kinds)}). Name a file to have it read."
    )
