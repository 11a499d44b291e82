"""Where results go: to standard output, or to a folder that mirrors the recordings'."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from sonant.cli import terminal
from sonant.errors import UsageError
from sonant.files import write_atomically
from sonant.formats import SUFFIXES, format_words
from sonant.formats.ctm import recording_name
from sonant.pipelines.report_file import check_writable
from sonant.records import Alignment, Transcript


class Output(NamedTuple):
    format: str
    folder: Path | None
    line_width: int
    cue_seconds: float

    def check(self, recordings: Sequence[Path]) -> None:
        """Refuse wrong options before the work."""
        self._text(Transcript(None, 0, "", ()))
        if self.folder is not None:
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

    def targets(self, recordings: Sequence[tuple[Path, Path]]) -> list[Path | None]:
        """The result's file for each recording, given with its place below its folder.

        `a.wav` gives `a.srt` or, if `a.mp3` is there too, `a.wav.srt`.
        """
        if self.folder is None:
            return [None] * len(recordings)
        suffix = SUFFIXES[self.format]
        # Some file systems do not tell letter cases apart.
        stems = Counter(str(place.with_suffix("")).casefold() for _, place in set(recordings))
        targets: list[Path | None] = []
        owners: dict[Path, Path] = {}
        for path, place in recordings:
            is_alone = stems[str(place.with_suffix("")).casefold()] == 1
            target = self.folder / f"{place.with_suffix('') if is_alone else place}{suffix}"
            if owners.setdefault(target, path).resolve() != path.resolve():
                raise UsageError(
                    f"{owners[target]} and {path} would both be written to {target}. Give the "
                    "folder that holds both, or run them with different --output-dir."
                )
            targets.append(target)
        return targets

    def write(self, result: Transcript | Alignment, target: Path | None) -> bool:
        """Returns whether it could. A file that cannot be written does not stop the rest."""
        text = self._text(result)
        if target is None:
            print(
                f"{terminal.plain(text[:-1])}\n" if self.format == "text" else text,
                end="",
                flush=True,
            )
            return True
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(target, text.encode())
        except OSError as error:
            terminal.report("error", f"Cannot write {target}: {error.strerror} ({error.filename}).")
            return False
        return True

    def _text(self, result: Transcript | Alignment) -> str:
        options = {"line_width": self.line_width, "cue_seconds": self.cue_seconds}
        return format_words(result, self.format, **options)  # type: ignore[arg-type]
