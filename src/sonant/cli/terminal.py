"""Messages and progress bars on standard error, and how standard output shares a terminal."""

import logging
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from typing import Any, TextIO

from sonant.errors import SonantError
from sonant.files import explain, writing

# A file name or transcript could otherwise drive the terminal.
_CONTROL_CHARACTERS = {code: f"\\x{code:02x}" for code in [*range(32), *range(127, 160)]}
# Without a terminal, long work reports its progress this often.
_PROGRESS_LINE_SECONDS = 60


@dataclass
class _Screen:
    """The bar that is up, if any, and whether `print_part` has left the cursor within a line."""

    bar: Any = None
    is_in_line: bool = False


_screen = _Screen()


def plain(text: object) -> str:
    """`text` on one line, with its control characters spelled out."""
    return str(text).encode(errors="backslashreplace").decode().translate(_CONTROL_CHARACTERS)


def report(kind: str, message: object) -> None:
    """Print one line, such as `error: ...`, to standard error."""
    if isinstance(message, OSError) and message.strerror and not isinstance(message, SonantError):
        message = f"{message.filename}: " * bool(message.filename) + explain(message)
    _leave_line()
    print(f"{kind}: {plain(message)}", file=sys.stderr)


def print_part(text: str, *, ends_line: bool = False) -> None:
    """Print part of a line at once. A progress bar would overwrite it, so waits for its end."""
    if _screen.bar:
        _screen.bar.live.stop()
    print(text, end="\n" if ends_line else "", flush=True)
    _screen.is_in_line = not ends_line
    if _screen.bar and ends_line:
        _screen.bar.live.start()


def _leave_line() -> None:
    """What comes next on the terminal starts a row, and standard output gets nothing."""
    if _screen.is_in_line and sys.stderr.isatty():
        print(file=sys.stderr)
    _screen.is_in_line = False


def print_notes() -> None:
    """Report what `errors.note` logs."""
    logger = logging.getLogger("sonant.notes")
    logger.handlers, logger.propagate = [_NoteHandler()], False
    logger.setLevel(logging.INFO)


class _NoteHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        report("note", record.getMessage())


@contextmanager
def checked_output() -> Iterator[None]:
    """Make a failed print, or a failed flush at the end, raise a `WriteError` that says where."""
    with redirect_stdout(_StandardOutput(sys.stdout)) as output:
        try:
            yield
        finally:
            output.finish()


class _StandardOutput:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with writing("to standard output"):
            return self._stream.write(text)

    def flush(self) -> None:
        with writing("to standard output"):
            self._stream.flush()

    def finish(self) -> None:
        try:
            self.flush()
        except OSError:
            # Python would try the rest of its buffer again as it exits, with a traceback.
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())
            raise


@contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int], None]]:
    """A bar with the time left, which starts again at each stage. Off a terminal, a rare line."""
    if not sys.stderr.isatty():
        yield _progress_lines()
        return

    from rich import progress
    from rich.console import Console

    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("left"),
        console=Console(stderr=True, soft_wrap=True),
        refresh_per_second=2,
        speed_estimate_period=60,
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
    ) as bar:
        task, before = bar.add_task("Starting", total=None), ("", 0)

        def show(stage: str, done: int, total: int) -> None:
            nonlocal before
            name = stage.partition(":")[0]
            if name != before[0] or done < before[1]:
                bar.reset(task, completed=done)
            bar.update(task, description=stage, completed=done, total=total)
            before = name, done

        _screen.bar = bar
        try:
            yield show
        finally:
            _screen.bar = None
            _leave_line()


def _progress_lines() -> Callable[[str, int, int], None]:
    shown_at = time.monotonic()

    def show(stage: str, done: int, total: int) -> None:
        nonlocal shown_at
        if done < total and time.monotonic() - shown_at >= _PROGRESS_LINE_SECONDS:
            shown_at = time.monotonic()
            report("note", f"{stage}: {done:,} of {total:,}")

    return show
