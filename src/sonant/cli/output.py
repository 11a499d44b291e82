"""Writing results to standard output, or to an `--output-dir` that mirrors the input folders."""

import errno
import functools
import itertools
import os
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sonant.audio.given import GivenFile, on_disk
from sonant.audio.shards import shard_of
from sonant.cli import terminal
from sonant.cli.options import OutputOptions
from sonant.cli.provenance import Conflict, ResultFile, ResultLog, ResultSettings
from sonant.corpus.paths import has_audio_suffix
from sonant.errors import UsageError
from sonant.files import OutputFile, WriteError, check_local, check_writable
from sonant.formats import SUBTITLES, SUFFIXES, check_formats, format_words
from sonant.formats.ctm import recording_name
from sonant.formats.fields import one_line
from sonant.formats.layout import Layout
from sonant.records import Alignment, Segment, Transcript, Utterance

Source = Path | Utterance | GivenFile
Files = list[tuple[str, ResultFile]]
"""Each format that a recording needs, with its file. Results for standard output have none."""

_UNSAFE = re.compile(r"""[\x00-\x1f\\:*?"<>|]|^\.+""")
_MAX_NAME_BYTES = 200


class ResultWriter:
    """Decides which recordings need a result, and writes those results.

    Attributes:
        has_failed: It has reported an error, so some recording has no result.
        shows_segments: Text goes to a terminal, where `show_segment` can print it as it comes.
    """

    def __init__(
        self, settings: ResultSettings, formats: list[str], folder: Path | None, layout: Layout
    ) -> None:
        _check_destination(formats, folder)
        check_formats(formats, layout)
        self._settings, self._formats, self._folder, self._layout = (
            settings,
            formats,
            folder,
            layout,
        )
        self._format = formats[0]
        self.has_failed = self._has_shown = False
        self.shows_segments = formats == ["text"] and folder is None and sys.stdout.isatty()

    def plan(self, recordings: Sequence[tuple[Source, Path]]) -> list[tuple[Source, Files]]:
        """Give the recordings that need work, and report the others.

        Args:
            recordings: Each with its path relative to the folder that it was found in.
        """
        if self._folder is None:
            _check_printable([_path_of(each) for each, _ in recordings], self._format)
            return [(each, []) for each, _ in recordings]
        source_of = _name_results(recordings, self._folder)
        if pending := self._find_pending(source_of):
            # Hash the model before it is loaded, so that the next run notices any later change.
            self._settings.fingerprint()
        return pending

    def show_segment(self, segment: Segment) -> None:
        """Print the next part of the coming result's line. `write` then only ends the line."""
        terminal.print_part(" " * self._has_shown + terminal.plain(one_line(segment.text)))
        self._has_shown = True

    def write(self, result: Transcript | Alignment, files: Files) -> None:
        """A file that cannot be written is reported, and only a full disk stops the run."""
        for format, file in files:
            with _reporting(self.write_failure):
                file.write(_formatted(result, format, self._layout).encode())
        if self._has_shown:
            self._end_line()
        elif not files:
            _print_result(result, self._format, self._layout)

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

    def _find_pending(self, source_of: dict[Path, Source]) -> list[tuple[Source, Files]]:
        """The files that are new or stale. All that are not new are reported."""
        states, log_of = {}, functools.cache(ResultLog)
        pending: dict[Path, Files] = {}
        # The limits that earlier logs have are always hashed.
        always = {"line_width": Layout.line_width, "cue_seconds": Layout.cue_seconds}
        layout = {**always, **self._layout.changed()}
        with terminal.progress_bar() as progress:
            for count, (stem, source) in enumerate(source_of.items(), start=1):
                for format in self._formats:
                    own = _part_of(source) | (layout if format in SUBTITLES else {})
                    file = ResultFile(
                        stem.with_name(stem.name + SUFFIXES[format]),
                        recording=shard_of(path := _path_of(source)) or on_disk(path),
                        settings=self._settings.extended(own),
                        log=log_of(stem.parent),
                        name=path if isinstance(source, GivenFile) else None,
                    )
                    try:
                        states[file] = file.inspect()
                    except Conflict as error:
                        self.write_failure(error)
                    if states.get(file, "done") != "done":
                        pending.setdefault(stem, []).append((format, file))
                progress("Looking for results", count, len(source_of))
        if done := [file.name for file, state in states.items() if state == "done"]:
            what = "results that are" if self._formats[1:] else "of the recordings, with results"
            skipping = f"Skipping {len(done):,} {what} in {self._folder}"
            terminal.report("note", f"{skipping}, such as {done[0]}.")
        if stale := [file.path for file, state in states.items() if state == "stale"]:
            redoing = (
                f"Redoing {len(stale):,} of the results, whose audio, model or options changed"
            )
            terminal.report("note", f"{redoing}, such as {stale[0]}.")
        return [(source_of[stem], files) for stem, files in pending.items()]


class ConversionWriter:
    """Writes saved results again. It replaces no file that differs."""

    def __init__(self, formats: list[str], options: OutputOptions) -> None:
        self._formats, self._folder, self._layout = formats, options.output_dir, options.layout()
        _check_destination(formats, self._folder)
        check_formats(formats, self._layout)
        self.has_failed = False

    def write_all(self, results: Sequence[tuple[Transcript | Alignment, Path]]) -> None:
        """Each comes with the name that its files get."""
        if self._folder is None:
            _check_printable([Path(x.audio or name) for x, name in results], self._formats[0])
            for result, _ in results:
                _print_result(result, self._formats[0], self._layout)
            return
        for (result, name), format in itertools.product(results, self._formats):
            file = OutputFile(self._folder / name.with_suffix(SUFFIXES[format]))
            content = _formatted(result, format, self._layout).encode()
            if not os.path.lexists(file.path):
                with _reporting(self._fail):
                    file.write(content)
            elif not file.path.is_file() or file.path.read_bytes() != content:
                self._fail(
                    f"{file.path} exists, and stays. Delete it, or give another --output-dir."
                )

    def _fail(self, error: object) -> None:
        terminal.report("error", error)
        self.has_failed = True


def name_for(id: str) -> Path:
    """A relative path for an utterance's results, with a suffix that they replace."""
    parts = [_UNSAFE.sub("_", part) for part in id.split("/") if part]
    short = [os.fsencode(x)[-_MAX_NAME_BYTES:].decode(errors="ignore") or "_" for x in parts or "_"]
    return Path(*short) if has_audio_suffix(short[-1]) else Path(*short[:-1], f"{short[-1]}.audio")


def _path_of(source: Source) -> Path:
    if isinstance(source, Utterance):
        return source.audio
    return source if isinstance(source, Path) else source.path


def _part_of(source: Source) -> dict[str, Any]:
    """What decides an utterance's result, beside the bytes of its file."""
    if not isinstance(source, Utterance):
        return {}
    place = source.audio.parent.name if shard_of(source.audio) else None
    fields = source.id, source.offset, source.duration, source.channel, source.track
    return {"utterance": [*fields, source.language, place]}


@contextmanager
def _reporting(report: Callable[[Exception], None]) -> Iterator[None]:
    try:
        yield
    except WriteError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise
        report(error)


def _formatted(result: Transcript | Alignment, format: str, layout: Layout) -> str:
    return format_words(result, format, **(vars(layout) if format in SUBTITLES else {}))


def _print_result(result: Transcript | Alignment, format: str, layout: Layout) -> None:
    # With PYTHONUNBUFFERED, a partial write shows only when the next write fails.
    if text := _formatted(result, format, layout):
        body = text.removesuffix("\n")
        print(terminal.plain(body) if format == "text" else body, flush=True)


def _check_destination(formats: Sequence[str], folder: Path | None) -> None:
    if folder is not None:
        check_local(folder, "--output-dir")
        check_writable(folder, f"--output-dir {folder}")
    elif len(formats) > 1:
        raise UsageError("--format names several, and only one can be printed. Give --output-dir.")


def _check_printable(recordings: Sequence[Path], format: str) -> None:
    """Refuse to print results that could not be told apart in one stream."""
    if len(recordings) > 1 and format in (*SUBTITLES, "textgrid"):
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


def _name_results(recordings: Sequence[tuple[Source, Path]], folder: Path) -> dict[Path, Source]:
    """By result, less its suffix. `a.wav` gives `a.srt` or, beside `a.mp3`, `a.wav.srt`."""
    # Some file systems do not tell letter cases apart.
    stems = Counter(str(relative.with_suffix("")).casefold() for _, relative in set(recordings))
    source_of: dict[Path, Source] = {}
    for source, relative in recordings:
        stem = relative.with_suffix("")
        result = folder / (stem if stems[str(stem).casefold()] == 1 else relative)
        first = source_of.setdefault(result, source)
        are_files = isinstance(first, Path) and isinstance(source, Path)
        if first != source and not (
            are_files and _path_of(first).resolve() == _path_of(source).resolve()
        ):
            names = (getattr(each, "id", None) or _path_of(each) for each in (first, source))
            raise UsageError(
                f"{' and '.join(map(str, names))} would both be written to {result}.*. Give the "
                "folder that holds both, or run them with different --output-dir."
            )
    return source_of
