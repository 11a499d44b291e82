"""Messages and progress, which go to standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# A file name or transcript could otherwise drive the terminal.
_CONTROL_CHARACTERS = {code: f"\\x{code:02x}" for code in [*range(32), *range(127, 160)]}


def plain(text: object) -> str:
    """`text` on one line, with its control characters spelled out."""
    return str(text).encode(errors="backslashreplace").decode().translate(_CONTROL_CHARACTERS)


def report(kind: str, message: object) -> None:
    print(f"{kind}: {plain(message)}", file=sys.stderr)


@contextmanager
def progress_bar(enabled: bool = True) -> Iterator[Callable[[str, int, int], None]]:
    """A bar with the time left, on a terminal only. It starts again at each stage."""
    if not (enabled and sys.stderr.isatty()):
        yield lambda stage, done, total: None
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

        yield show
