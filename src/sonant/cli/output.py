"""Writing results to standard output, or to an `--output-dir` that mirrors the input folders."""

import errno
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sonant.cli import terminal
from sonant.cli.options import OutputOptions
from sonant.cli.provenance import ResultFile, ResultSettings, ResultStore
from sonant.errors import UsageError
from sonant.files import WriteError, check_local, check_writable
from sonant.formats import SUFFIXES, format_words
from sonant.formats.ctm import recording_name
from sonant.records import Alignment, Transcript


class ResultWriter:
    """Decides which recordings need a result, and writes those results.

    Attributes:
        has_failed: Whether it has reported an error, so that some recording has no result.
    """

    def __init__(self, settings: ResultSettings, format: str, options: OutputOptions) -> None:
        self._format, self._folder = format, options.output_dir
        self._layout: dict[str, Any] = {
            "line_width": options.line_width,
            "cue_seconds": options.cue_seconds,
        }
        if format in ("srt", "vtt"):
            settings = settings.with_options(self._layout)
        self._store = ResultStore(settings)
        self.has_failed = False

    def plan(self, recordings: Sequence[tuple[Path, Path]]) -> list[tuple[Path, ResultFile | None]]:
        """Check the options, and give the recordings that need work. Report the others.

        Args:
            recordings: Each with its path relative to the folder that it was found in.

        Returns:
            Each recording with the file for its result, or with None for standard output.
        """
        format_words(
            Transcript(None, 0, "", ()), self._format, **self._layout
        )  # Checks the layout.
        if self._folder is None:
            _check_printable([path for path, _ in recordings], self._format)
            return [(path, None) for path, _ in recordings]
        check_local(self._folder, "--output-dir")
        check_writable(self._folder, f"--output-dir {self._folder}")
        files = self._inspect(_name_results(recordings, self._folder, SUFFIXES[self._format]))
        if pending := [file for file in files if file.state in ("new", "stale")]:
            # Hash the model before it is loaded, so that the next run notices any later change.
            _ = self._store.settings.fingerprint
        return [(file.recording, file) for file in pending]

    def write(self, result: Transcript | Alignment, file: ResultFile | None) -> None:
        """A file that cannot be written is reported, and only a full disk stops the run."""
        text = format_words(result, self._format, **self._layout)
        if file is not None:
            try:
                self._store.write(file, text.encode())
            except WriteError as error:
                if error.errno in (errno.ENOSPC, errno.EDQUOT):
                    raise
                self.write_failure(error)
        elif text:
            # With PYTHONUNBUFFERED, a partial write shows only when the next write fails.
            body = text.removesuffix("\n")
            print(terminal.plain(body) if self._format == "text" else body, flush=True)

    def write_failure(self, error: object) -> None:
        """Report a recording that gets no result. In printed text it keeps its line, left empty."""
        terminal.report("error", error)
        self.has_failed = True
        if self._folder is None and self._format == "text":
            print(flush=True)

    def _inspect(self, recording_of: dict[Path, Path]) -> list[ResultFile]:
        """Find the state of each result's file, and report all that are not new."""
        files = []
        with terminal.progress_bar() as progress:
            for path, recording in recording_of.items():
                files.append(file := self._store.inspect(path, recording))
                if file.state == "conflict":
                    self.write_failure(file.error)
                progress("Looking for results", len(files), len(recording_of))
        if done := [file for file in files if file.state == "done"]:
            terminal.report(
                "note",
                f"Skipping {len(done):,} with a result in {self._folder} already, such as "
                f"{done[0].recording}.",
            )
        if stale := [file for file in files if file.state == "stale"]:
            terminal.report(
                "note",
                f"Redoing {len(stale):,} whose recording, model or options have changed, such as "
                f"{stale[0].output.path}.",
            )
        return files


def _check_printable(recordings: Sequence[Path], format: str) -> None:
    """Refuse to print results that could not be told apart in one stream."""
    if len(recordings) > 1 and format in ("srt", "vtt", "textgrid"):
        raise UsageError(
            f"A {format} file holds one recording, and there are {len(recordings):,}. "
            "Give --output-dir."
        )
    if format == "ctm":
        by_name: dict[str, Path] = {}
        for path in recordings:
            if (first := by_name.setdefault(recording_name(str(path)), path)) != path:
                raise UsageError(
                    f"{first} and {path} would have the same name in one CTM. Give --output-dir."
                )


def _name_results(
    recordings: Sequence[tuple[Path, Path]], folder: Path, suffix: str
) -> dict[Path, Path]:
    """Map each result to its recording. `a.wav` gives `a.srt` or, beside `a.mp3`, `a.wav.srt`."""
    # Some file systems do not tell letter cases apart.
    stems = Counter(str(relative.with_suffix("")).casefold() for _, relative in set(recordings))
    recording_of: dict[Path, Path] = {}
    for path, relative in recordings:
        stem = relative.with_suffix("")
        result = folder / f"{stem if stems[str(stem).casefold()] == 1 else relative}{suffix}"
        first = recording_of.setdefault(result, path)
        if first != path and first.resolve() != path.resolve():
            raise UsageError(
                f"{first} and {path} would both be written to {result}. Give the "
                "folder that holds both, or run them with different --output-dir."
            )
    return recording_of
