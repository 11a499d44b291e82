"""The folder of a training run: who may use it, and the files that describe the run."""

import contextlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

import filelock
import msgspec
import tomli_w

from sonant.errors import UsageError
from sonant.files import check_local, write_atomically
from sonant.records import Utterance, to_json
from sonant.runs.recipe import Recipe
from sonant.runs.resume import FORMAT_VERSION, Identity
from sonant.tasks.feature_cache import FeatureCache
from sonant.training.cluster import is_first_process, together

_LOCK, _IDENTITY = ".lock", "run.json"


class RunFolder:
    """A new or empty folder, or that of a run to resume. A `with` block holds it for one job.

    Only the first process writes. Nothing is changed before `start`.

    Attributes:
        earlier: The run that is there already, unless it made no step.
    """

    def __init__(self, path: Path) -> None:
        check_local(path, "--out")
        self.path = path
        self.metrics, self.problems = path / "metrics.jsonl", path / "problems.jsonl"
        self.held_out = path / "held_out.jsonl"
        self.earlier: Identity | None = None
        self._lock = filelock.FileLock(path / _LOCK, blocking=False)
        self._is_new = False

    def __enter__(self) -> Self:
        with together():
            if is_first_process():
                self._claim()
        try:
            self.earlier = self._read_identity()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        if not self._lock.is_locked:
            return
        unused = not (self.path / _IDENTITY).exists()
        if unused:
            (self.path / _LOCK).unlink(missing_ok=True)
        self._lock.release()
        if unused and self._is_new:
            with contextlib.suppress(OSError):
                self.path.rmdir()

    @property
    def format_version(self) -> int:
        """A run keeps the format in which it began."""
        return self.earlier.format_version if self.earlier else FORMAT_VERSION

    def cache(self, name: str = "") -> FeatureCache:
        return FeatureCache(self.path / "cache" / name)

    def refusal(self, change: str) -> UsageError:
        """The error for a resume that is not of the same run."""
        return UsageError(
            f"{self.path} holds another run: {change}. Nothing was changed. To resume it, repeat "
            "its command; for a new run, give --out a new folder."
        )

    def start(self, identity: Identity, recipe: Recipe, held_out: Iterable[Utterance]) -> None:
        """Record the run as it is now."""
        with together():
            if not is_first_process():
                return
            if self.earlier is None:
                self.cache().clear()
            for unfinished in (*self.path.glob(".*.tmp"), *self.path.glob("model/.*.tmp")):
                unfinished.unlink()
            write_atomically(
                self.path / _IDENTITY, msgspec.json.format(msgspec.json.encode(identity))
            )
            tables = tomli_w.dumps(msgspec.to_builtins(recipe))
            write_atomically(self.path / "recipe.toml", tables.encode())
            self._write_manifest(self.held_out, dict.fromkeys(held_out))

    def write_problems(self, problems: Mapping[Utterance, str]) -> None:
        if is_first_process():
            self._write_manifest(self.problems, dict(problems))

    def _write_manifest(self, path: Path, problems: Mapping[Utterance, str | None]) -> None:
        """Write utterances as a corpus, each with its problem. With none, there is no file."""
        rows: list[dict[str, Any]] = []
        for utterance, problem in problems.items():
            row = msgspec.structs.asdict(utterance) | {
                "audio": str(utterance.audio),
                "problem": problem,
            }
            rows.append({field: value for field, value in row.items() if value is not None})
        if rows:
            write_atomically(path, "".join(f"{to_json(row)}\n" for row in rows).encode())
        else:
            path.unlink(missing_ok=True)

    def _claim(self) -> None:
        path, self._is_new = self.path, not self.path.exists()
        if not (self._is_new or (path / _IDENTITY).is_file() or _is_empty(path)):
            raise UsageError(
                f"{path} already exists, and is neither a run nor an empty folder. Nothing was "
                "changed: give --out a new folder."
            )
        self._read_identity()  # Another tool's folder is refused before it gains a lock file.
        try:
            path.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
        except filelock.Timeout:
            raise UsageError(
                f"Another run is training in {path}. Stop it first, or give --out another folder."
            ) from None
        except OSError as error:
            raise UsageError(f"Cannot write to --out {path}: {error.strerror}.") from error

    def _read_identity(self) -> Identity | None:
        file = self.path / _IDENTITY
        if not file.exists():
            return None
        try:
            version = msgspec.json.decode(file.read_bytes(), type=dict).get("format_version")
            if isinstance(version, int) and version > FORMAT_VERSION:
                raise UsageError(f"A later Sonant wrote {file}. Upgrade Sonant to resume it.")
            identity = msgspec.json.decode(file.read_bytes(), type=Identity)
        except msgspec.MsgspecError as error:
            raise self.refusal(f"{file} cannot be read ({error})") from error
        # Samples follow the first model, and a resumed run writes another only if it is better.
        if (self.path / "samples.json").exists() and not (model := self.path / "model").exists():
            raise UsageError(f"{model} is missing. Put it back, or give --out a new folder.")
        made_steps = any(
            (self.path / name).exists() for name in ("metrics.jsonl", "checkpoints", "model")
        )
        return identity if made_steps else None


def _is_empty(folder: Path) -> bool:
    """Apart from what a run that was killed before its start may have left."""
    return folder.is_dir() and all(
        path.name == _LOCK or path.match(f".{_IDENTITY}.*") for path in folder.iterdir()
    )
