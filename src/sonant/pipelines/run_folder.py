"""What a training run leaves on disk."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec
import tomli_w

from sonant.errors import UsageError
from sonant.files import write_atomically
from sonant.pipelines.recipe import Recipe
from sonant.records import Utterance, to_json
from sonant.training import Step


class RunFolder:
    """A new or empty folder, which one run fills."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if path.exists() and (not path.is_dir() or any(path.iterdir())):
            raise self._taken()

    def create(self) -> None:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"Cannot create --out {self.path}: {error.strerror}.") from error

    def start(self, recipe: Recipe) -> None:
        """Claim the folder, and record the recipe as it is run."""
        try:
            (self.path / "metrics.jsonl").touch(exist_ok=False)
        except FileExistsError:
            raise self._taken() from None
        write_atomically(
            self.path / "recipe.toml", tomli_w.dumps(msgspec.to_builtins(recipe)).encode()
        )

    def clear(self) -> None:
        """Take back what a run wrote before its first step, so that it can be started again."""
        for name in ("recipe.toml", "held_out.jsonl", "problems.jsonl", "metrics.jsonl"):
            (self.path / name).unlink(missing_ok=True)

    def write_manifest(self, name: str, utterances: Iterable[Utterance], **notes: Any) -> None:
        """Write utterances as a corpus. Each note maps them to one more field."""
        rows = []
        for utterance in utterances:
            row = msgspec.structs.asdict(utterance) | {"audio": str(utterance.audio)}
            row |= {field: values[utterance] for field, values in notes.items()}
            rows.append({field: value for field, value in row.items() if value is not None})
        write_atomically(self.path / name, "".join(f"{to_json(row)}\n" for row in rows).encode())

    def log(self, step: Step) -> None:
        """Add a step's lines to metrics.jsonl. A value that is not finite is written as null."""
        lines: list[Mapping[str, float]] = [
            {"step": step.number, "loss": step.metrics["loss"], **step.metrics}
        ]
        if step.validation:
            scores = {f"valid_{name}": value for name, value in step.validation.items()}
            lines.append({"step": step.number, **scores})
        with (self.path / "metrics.jsonl").open("ab") as file:
            file.write(msgspec.json.Encoder().encode_lines(lines))

    def _taken(self) -> UsageError:
        return UsageError(
            f"{self.path} already exists and is not an empty folder. Nothing was changed: "
            "give --out a new folder."
        )
