"""`sonant transcribe`."""

import os
import sys
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer

from sonant.catalog import choose_model
from sonant.cli import options, process, terminal
from sonant.cli.options import input_path, option
from sonant.errors import CorpusError, UsageError

_MAX_SUFFIXES = 3


def transcribe(
    audio: Annotated[
        list[Path], input_path("AUDIO...", "Recordings, folders, corpora, or - for standard input.")
    ],
    *,
    model: options.Model = None,
    format: options.Formats = None,
    output: options.OutputOptions,
    selection: options.AudioOptions,
    part: options.PartOptions,
    recognition: options.RecognitionOptions,
    n_best: Annotated[int, option("N", "With --format json, list the N best hypotheses.")] = 1,
) -> None:
    """Turn recordings of any length into text or subtitles."""
    from msgspec.structs import replace

    from sonant.cli.output import ResultWriter
    from sonant.cli.provenance import ResultSettings

    formats = options.parse_formats(format, "text")
    if n_best > 1 and "json" not in formats:
        raise UsageError("--n-best needs --format json.")
    process.keep_freed_memory()
    selected = selection.parse() | part.parse()
    model = choose_model(model)
    settings = ResultSettings("transcribe", model, n_best=n_best, **vars(recognition), **selected)
    writer = ResultWriter(settings, formats, output.output_dir, output.layout())
    recordings, has_failed = _find_sources(audio)
    if pending := writer.plan(recordings):
        recognizer = recognition.load(model, n_best=n_best)
        with terminal.progress_bar() as progress:
            progress("Transcribing", 0, len(pending))
            sources = (source for source, _ in pending)
            show = writer.show_segment if writer.shows_segments else None
            results = recognizer.transcribe_all(
                sources, progress=progress, on_segment=show, **selected
            )
            for done, ((source, files), result) in enumerate(zip(pending, results, strict=True), 1):
                if isinstance(result, Exception):
                    writer.write_failure(result)
                else:
                    writer.write(replace(result, id=getattr(source, "id", None)), files)
                progress("Transcribing", done, len(pending))
    raise typer.Exit(int(has_failed or writer.has_failed))


def as_source(path: Path) -> tuple[Any, Path]:
    """A recording or, for "-", standard input; and the name of its results."""
    from sonant.audio.given import GivenFile

    if str(path) != "-":
        return path, Path(path.name or "audio")
    if sys.stdin is None or sys.stdin.isatty():
        raise UsageError("- reads a recording from standard input. Pipe one in, or name a file.")
    return GivenFile(sys.stdin.buffer), Path("stdin")


def _find_sources(arguments: list[Path]) -> tuple[list[tuple[Any, Path]], bool]:
    """As `find_recordings`, with the utterances of any corpus, and standard input."""
    from sonant.cli.output import name_for
    from sonant.corpus.reading import names_corpus, read_corpus
    from sonant.corpus.splits import ALL

    if arguments.count(Path("-")) > 1:
        raise UsageError("- is given twice, and standard input holds one recording.")
    sources, has_failed = [], False
    for path in arguments:
        if str(path) == "-":
            sources.append(as_source(path))
        elif names_corpus(path):
            try:
                sources += [(x, name_for(x.id)) for x in read_corpus(path, default_split=ALL)]
            except CorpusError as error:
                terminal.report("error", error)
                has_failed = True
        else:
            found, is_empty = find_recordings([path])
            sources += found
            has_failed |= is_empty
    return sources, has_failed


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
