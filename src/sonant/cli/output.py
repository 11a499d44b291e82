"""Writing results to standard output, or to an `--output-dir` that mirrors the input folders."""

import errno
import functools
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sonant.cli import terminal
from sonant.cli.options import OutputOptions
from sonant.cli.provenance import Conflict, ResultFile, ResultLog, ResultSettings
from sonant.errors import UsageError
from sonant.files import WriteError, check_local, check_writable
from sonant.formats import SUFFIXES, format_words
from sonant.formats.ctm import recording_name
from sonant.formats.fields import one_line
from sonant.records import Alignment, Segment, Transcript


class ResultWriter:
    """Decides which recordings need a result, and writes those results.

    Attributes:
        has_failed: It has reported an error, so some recording has no result.
        shows_segments: Text goes to a terminal, where `show_segment` can print it as it comes.
    """

    def __init__(self, settings: ResultSettings, format: str, options: OutputOptions) -> None:
        self._settings, self._format, self._folder = settings, format, options.output_dir
        layout: dict[str, Any] = {
            "line_width": options.line_width,
            "cue_seconds": options.cue_seconds,
        }
        self._to_text = lambda result: format_words(result, format, **layout)
        if format in ("srt", "vtt"):
            settings.options |= layout
        self.has_failed = self._has_shown = False
        self.shows_segments = format == "text" and self._folder is None and sys.stdout.isatty()

    def plan(self, recordings: Sequence[tuple[Path, Path]]) -> list[tuple[Path, ResultFile | None]]:
        """Check the options, and give the recordings that need work. Report the others.

        Args:
            recordings: Each with its path relative to the folder that it was found in.

        Returns:
            Each recording with the file for its result, or with None for standard output.
        """
        self._to_text(Transcript(None, 0, "", ()))  # It checks the layout.
        if self._folder is None:
            _check_printable([path for path, _ in recordings], self._format)
            return [(path, None) for path, _ in recordings]
        check_local(self._folder, "--output-dir")
        check_writable(self._folder, f"--output-dir {self._folder}")
        recording_of = _name_results(recordings, self._folder, SUFFIXES[self._format])
        if pending := self._find_pending(recording_of):
            # Hash the model before it is loaded, so that the next run notices any later change.
            _ = self._settings.fingerprint
        return [(file.recording, file) for file in pending]

    def show_segment(self, segment: Segment) -> None:
        """Print the next part of the coming result's line. `write` then only ends the line."""
        terminal.print_part(" " * self._has_shown + terminal.plain(one_line(segment.text)))
        self._has_shown = True

    def write(self, result: Transcript | Alignment, file: ResultFile | None) -> None:
        """A file that cannot be written is reported, and only a full disk stops the run."""
        text = self._to_text(result)
        if file is not None:
            try:
                file.write(text.encode())
            except WriteError as error:
                if error.errno in (errno.ENOSPC, errno.EDQUOT):
                    raise
                self.write_failure(error)
        elif self._has_shown:
            self._end_line()
        elif text:
            # With PYTHONUNBUFFERED, a partial write shows only when the next write fails.
            body = text.removesuffix("\n")
            print(terminal.plain(body) if self._format == "text" else body, flush=True)

    def write_failure(self, error: Exception) -> None:
        """Report a recording that gets no result. In printed text it keeps its line, left empty."""
        if was_shown := self._has_shown:
            self._end_line()
        terminal.report("error", error)
        self.has_failed = True
        if self._folder is None and self._format == "text" and not was_shown:
            print(flush=True)

    def _end_line(self) -> None:
        terminal.print_part("", ends_line=True)
        self._has_shown = False

    def _find_pending(self, recording_of: dict[Path, Path]) -> list[ResultFile]:
        """The files that are new or stale. All that are not new are reported."""
        states, log_of = {}, functools.cache(ResultLog)
        with terminal.progress_bar() as progress:
            for count, (path, recording) in enumerate(recording_of.items(), start=1):
                log = log_of(path.parent)
                file = ResultFile(path, recording=recording, settings=self._settings, log=log)
                try:
                    states[file] = file.inspect()
                except Conflict as error:
                    self.write_failure(error)
                progress("Looking for results", count, len(recording_of))
        if done := [file.recording for file, state in states.items() if state == "done"]:
            skipping = f"Skipping {len(done):,} of the recordings, with results in {self._folder}"
            terminal.report("note", f"{skipping}, such as {done[0]}.")
        if stale := [file.path for file, state in states.items() if state == "stale"]:
            redoing = (
                f"Redoing {len(stale):,} of the results, whose audio, model or options changed"
            )
            terminal.report("note", f"{redoing}, such as {stale[0]}.")
        return [file for file, state in states.items() if state != "done"]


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
