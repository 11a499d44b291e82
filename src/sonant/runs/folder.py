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
from sonant.runs.problems import Problems
from sonant.runs.recipe import Recipe
from sonant.tasks.feature_cache import FeatureCache
from sonant.training.cluster import is_first_process, together

# The files of formats 1 and 2 are alike. format_1.py has the rules in which they differ.
FORMAT_VERSION = 2
_LOCK, _RUN = ".lock", "run.json"


class Fingerprint(msgspec.Struct, frozen=True):
    """A digest, and a description of what was digested, for messages."""

    digest: str
    about: str


class RunFingerprint(msgspec.Struct, frozen=True):
    """The content of run.json. The number of steps is the one thing that may change, by growing.

    It is 0 until a run with `--minutes` has been timed.
    """

    format_version: int
    steps: int
    init: Fingerprint
    settings: dict[str, Any]
    corpus: Fingerprint
    valid: Fingerprint


class RunFolder:
    """A new or empty folder, or that of a run to resume. A `with` block locks it.

    Only the first process writes. Nothing is changed before `start`.

    Attributes:
        earlier: The run that is there already, unless it made no step.
    """

    def __init__(self, path: Path) -> None:
        check_local(path, "--out")
        self.path, self.model, self.metrics = path, path / "model", path / "metrics.jsonl"
        self.held_out, self.samples = path / "held_out.jsonl", path / "samples.json"
        self.restyled = path / "restyled.jsonl"
        self.teacher, self.durations = path / "teacher", path / "durations.safetensors"
        self.problems = Problems(path / "problems.jsonl")
        self.earlier: RunFingerprint | None = None
        self._lock = filelock.FileLock(path / _LOCK, blocking=False)
        self._is_new = False

    def __enter__(self) -> Self:
        with together():
            if is_first_process():
                self._claim()
        try:
            self.earlier = self._read_fingerprint()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        if not self._lock.is_locked:
            return
        unused = not (self.path / _RUN).exists()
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

    @property
    def is_format_1(self) -> bool:
        """Whether the run is resumed, and goes by the rules of format_1.py."""
        return self.format_version == 1

    def cache(self, name: str = "") -> FeatureCache:
        return FeatureCache(self.path / "cache" / name)

    def another_run(self, change: str) -> UsageError:
        """The error for a resume that is not of the same run."""
        return UsageError(
            f"{self.path} holds another run: {change}. Nothing was changed. To resume it, repeat "
            "its command; for a new run, give --out a new folder."
        )

    def start(self, run: RunFingerprint, *, recipe: Recipe, held_out: Iterable[Utterance]) -> None:
        """Record the run as it is now."""
        with together():
            if not is_first_process():
                return
            if self.earlier is None:
                self.cache().clear()
                self.restyled.unlink(missing_ok=True)
            for unfinished in (*self.path.glob(".*.tmp"), *self.path.glob("model/.*.tmp")):
                unfinished.unlink()
            self._write_run(run, recipe)
            _write_manifest(self.held_out, dict.fromkeys(held_out))

    def set_steps(self, steps: int, recipe: Recipe) -> None:
        """Record the number of steps of a run that began without one, to fit a budget of time."""
        with together():
            if is_first_process():
                run = msgspec.json.decode((self.path / _RUN).read_bytes(), type=RunFingerprint)
                self._write_run(msgspec.structs.replace(run, steps=steps), recipe)

    def _write_run(self, run: RunFingerprint, recipe: Recipe) -> None:
        write_atomically(self.path / _RUN, msgspec.json.format(msgspec.json.encode(run)))
        length = msgspec.structs.replace(recipe.length, steps=run.steps or None)
        tables = msgspec.to_builtins(msgspec.structs.replace(recipe, length=length))
        write_atomically(self.path / "recipe.toml", tomli_w.dumps(_without_none(tables)).encode())

    def write_problems(self) -> None:
        if is_first_process():
            # A copy, since the thread that loads batches may add to them.
            _write_manifest(self.problems.file, self.problems.found.copy())

    def _claim(self) -> None:
        path, self._is_new = self.path, not self.path.exists()
        if not (self._is_new or (path / _RUN).is_file() or _is_empty(path)):
            raise UsageError(
                f"{path} already exists, and is neither a run nor an empty folder. Nothing was "
                "changed: give --out a new folder."
            )
        self._read_fingerprint()  # Another tool's folder is refused before it gains a lock file.
        try:
            path.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
        except filelock.Timeout:
            raise UsageError(
                f"Another run is training in {path}. Stop it first, or give --out another folder."
            ) from None
        except OSError as error:
            raise UsageError(f"Cannot write to --out {path}: {error.strerror}.") from error

    def _read_fingerprint(self) -> RunFingerprint | None:
        file = self.path / _RUN
        if not file.exists():
            return None
        try:
            version = msgspec.json.decode(file.read_bytes(), type=dict).get("format_version")
            if isinstance(version, int) and version > FORMAT_VERSION:
                raise UsageError(f"A later Sonant wrote {file}. Upgrade Sonant to resume it.")
            run = msgspec.json.decode(file.read_bytes(), type=RunFingerprint)
        except msgspec.MsgspecError as error:
            raise self.another_run(f"{file} cannot be read ({error})") from error
        # Samples follow the first model, and a resumed run writes another only if it is better.
        if self.samples.exists() and not self.model.exists():
            raise UsageError(f"{self.model} is missing. Put it back, or give --out a new folder.")
        signs = self.metrics, self.path / "checkpoints", self.model, self.durations
        made_steps = any(map(Path.exists, (*signs, self.teacher / self.metrics.name)))
        return run if made_steps else None


def _write_manifest(path: Path, problems: Mapping[Utterance, str | None]) -> None:
    """Write utterances as a corpus, each with its problem. With none, there is no file."""
    rows: list[dict[str, Any]] = []
    for utterance, problem in problems.items():
        row = msgspec.structs.asdict(utterance)
        row |= {"audio": str(utterance.audio), "problem": problem}
        rows.append({field: value for field, value in row.items() if value is not None})
    if rows:
        write_atomically(path, "".join(f"{to_json(row)}\n" for row in rows).encode())
    else:
        path.unlink(missing_ok=True)


def _without_none(table: dict[str, Any]) -> dict[str, Any]:
    """TOML has no such value. It is the default of every key that may have it."""
    given = {key: value for key, value in table.items() if value is not None}
    return {key: _without_none(x) if isinstance(x, dict) else x for key, x in given.items()}


def _is_empty(folder: Path) -> bool:
    """Apart from what a run that was killed before its start may have left."""
    return folder.is_dir() and all(
        path.name == _LOCK or path.match(f".{_RUN}.*") for path in folder.iterdir()
    )
