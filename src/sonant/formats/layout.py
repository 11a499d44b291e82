"""The limits within which subtitles are laid out."""

import dataclasses
from numbers import Real

from sonant.errors import UsageError


@dataclasses.dataclass(frozen=True)
class Layout:
    """`sonant.format_words` explains each. The defaults are usual in broadcasting."""

    line_width: int = 42
    cue_seconds: float = 7.0
    max_lines: int = 2
    reading_speed: float = 17.0
    cue_gap: float = 0.08
    keep_lines: bool = False

    def __post_init__(self) -> None:
        from sonant import checks  # Imported late, since `sonant --help` reads the defaults.

        checks.count("line_width", self.line_width, 2, error=UsageError)
        checks.count("max_lines", self.max_lines, error=UsageError)
        checks.instance("keep_lines", self.keep_lines, bool, error=UsageError)
        ranges = {"cue_seconds": (0.001, 1e9), "reading_speed": (1, 1e3), "cue_gap": (0, 1)}
        for name, (low, high) in (ranges | {"max_lines": (1, 10)}).items():
            if not (isinstance(value := getattr(self, name), Real) and low <= float(value) <= high):
                raise UsageError(f"{name} ({value!r}) must be a number from {low} to {high:g}")

    def changed(self) -> dict[str, object]:
        """The limits that are not at their defaults."""
        return {name: x for name, x in vars(self).items() if x != getattr(Layout, name)}
