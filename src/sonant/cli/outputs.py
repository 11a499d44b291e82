"""Where results go: to standard output, or to a folder that mirrors the recordings'."""

import errno
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from sonant.cli import terminal
from sonant.cli.results import Results, Settings, Target
from sonant.errors import UsageError
from sonant.files import WriteError, check_local, check_writable
from sonant.formats import SUFFIXES, format_words
from sonant.formats.ctm import recording_name
from sonant.records import Alignment, Transcript


class Plan(NamedTuple):
    """The recordings to work on, each with its file or, for standard output, None."""

    jobs: list[tuple[Path, Target | None]]
    has_refusals: bool


class Output:
    """The options that say how and where results are written, and the `settings` that make them."""

    def __init__(
        self,
        settings: Settings,
        *,
        format: str,
        folder: Path | None,
        line_width: int,
        cue_seconds: float,
    ) -> None:
        self.format, self.folder = format, folder
        self._layout = {"line_width": line_width, "cue_seconds": cue_seconds}
        if format in ("srt", "vtt"):
            settings = settings.with_options(self._layout)
        self._results = Results(settings)

    def check(self, recordings: Sequence[Path]) -> None:
        """Refuse wrong options before the work."""
        self._text(Transcript(None, 0, "", ()))
        if self.folder is not None:
            check_local(self.folder, "--output-dir")
            check_writable(self.folder, f"--output-dir {self.folder}")
        elif len(recordings) > 1 and self.format in ("srt", "vtt", "textgrid"):
            raise UsageError(
                f"A {self.format} file holds one recording, and there are {len(recordings):,}. "
                "Give --output-dir."
            )
        elif self.format == "ctm":
            owners: dict[str, Path] = {}
            for path in recordings:
                if (owner := owners.setdefault(recording_name(str(path)), path)) != path:
                    raise UsageError(
                        f"{owner} and {path} would have the same name in one CTM. "
                        "Give --output-dir."
                    )

    def plan(self, recordings: Sequence[tuple[Path, Path]]) -> Plan:
        """Decide which recordings need work, and report those that are skipped or refused.

        Each recording comes with its place below the folder that it was found in.
        """
        if self.folder is None:
            return Plan([(path, None) for path, _ in recordings], has_refusals=False)
        owners = self._owners(recordings, self.folder)
        by_state: dict[str, list[Target]] = defaultdict(list)
        jobs: list[tuple[Path, Target | None]] = []
        with terminal.progress_bar() as progress:
            for count, (path, recording) in enumerate(owners.items(), start=1):
                target = self._results.target(path, recording)
                by_state[target.state].append(target)
                if target.state == "refused":
                    terminal.report("error", target.refusal)
                elif target.state != "done":
                    jobs.append((recording, target))
                progress("Looking for results", count, len(owners))
        if done := by_state["done"]:
            terminal.report(
                "note",
                f"Skipping {len(done):,} with a result in {self.folder} already, such as "
                f"{done[0].recording}.",
            )
        if stale := by_state["stale"]:
            terminal.report(
                "note",
                f"Redoing {len(stale):,} whose recording, model or options have changed, such as "
                f"{stale[0].file.path}.",
            )
        if jobs:
            # Before the model is loaded: if it changes after this, the next run sees that it has.
            _ = self._results.settings.fingerprint
        return Plan(jobs, has_refusals=bool(by_state["refused"]))

    def _owners(self, recordings: Sequence[tuple[Path, Path]], folder: Path) -> dict[Path, Path]:
        """Each result's recording. `a.wav` gives `a.srt` or, beside an `a.mp3`, `a.wav.srt`."""
        suffix = SUFFIXES[self.format]
        # Some file systems do not tell letter cases apart.
        stems = Counter(str(place.with_suffix("")).casefold() for _, place in set(recordings))
        owners: dict[Path, Path] = {}
        for path, place in recordings:
            is_alone = stems[str(place.with_suffix("")).casefold()] == 1
            target = folder / f"{place.with_suffix('') if is_alone else place}{suffix}"
            if (
                owner := owners.setdefault(target, path)
            ) != path and owner.resolve() != path.resolve():
                raise UsageError(
                    f"{owner} and {path} would both be written to {target}. Give the "
                    "folder that holds both, or run them with different --output-dir."
                )
        return owners

    def write(self, result: Transcript | Alignment, target: Target | None) -> bool:
        """Returns whether it could. One file does not stop the rest, but a full disk does."""
        text = self._text(result)
        if target is None:
            if text:
                # With PYTHONUNBUFFERED, a write that is cut short shows only when the next fails.
                body = text.removesuffix("\n")
                print(terminal.plain(body) if self.format == "text" else body, flush=True)
            return True
        try:
            self._results.write(target, text.encode())
        except WriteError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise
            terminal.report("error", error)
            return False
        return True

    def write_failure(self, error: Exception) -> None:
        """Report a recording that failed. As printed text it keeps its line, which is empty."""
        terminal.report("error", error)
        if self.folder is None and self.format == "text":
            print(flush=True)

    def _text(self, result: Transcript | Alignment) -> str:
        return format_words(result, self.format, **self._layout)  # type: ignore[arg-type]
