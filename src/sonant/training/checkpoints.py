"""Checkpoints on Orbax: one format, for one process or many, sharded or not."""

import math
import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

import jax
import msgspec
import orbax.checkpoint as ocp
from etils import epath
from jaxtyping import PyTree

from sonant import checks
from sonant.errors import SonantError, TrainingError, UsageError, warn
from sonant.files import check_local, free_name
from sonant.training import checkpoint_format as disk
from sonant.training.checkpoint_format import Contents, DamageError, plain_path, read_contents
from sonant.training.cluster import check_same_in_all, in_any_process, is_first_process, together
from sonant.training.frozen import frozen_changes, plain_weights, summarize
from sonant.weights.tensors import weight_name

_SET_ASIDE = re.compile(r"(\d+)\.unreadable(-\d+)?")
_UNFINISHED = re.compile(r"\d+(\.tmp|\.discarded-tmp|(\.tmp)?\.orbax-checkpoint-tmp.*)")


class Checkpoint(NamedTuple):
    """What was saved at one step."""

    step: int
    state: PyTree
    metadata: dict[str, Any]


class Checkpoints:
    """A folder with one checkpoint for each saved step. Use it in a `with` block.

    A save is written in the background under a temporary name, read back, and only then renamed.
    With several processes, all must make the same calls, and see the same folder.

    Args:
        folder: Any local path. It is made at the first save.
        keep: The number of latest steps that stay, beside the one with the lowest score. With
            None, all stay.
    """

    def __init__(self, folder: str | os.PathLike[str], *, keep: int | None = 3) -> None:
        if keep is not None:
            checks.count("keep", keep)
        check_local(folder, "The checkpoint folder")
        path = Path(folder)
        if not Path(*path.parts[:1]).exists():  # A folder may really be named "~".
            path = Path(os.path.expanduser(path))  # noqa: PTH111 (it leaves an unknown ~user as it is)
        self.folder, self._keep = path.absolute(), keep
        self._handler = ocp.PyTreeCheckpointHandler(use_ocdbt=True, use_zarr3=False)
        self._writer = ocp.AsyncCheckpointer(
            self._handler,
            async_options=ocp.AsyncOptions(
                create_directories_asynchronously=False, post_finalization_callback=self._read_back
            ),
            # Or its thread may still be writing in a failed save's folder as that is removed.
            checkpoint_metadata_store=ocp.metadata.metadata_store(
                enable_write=True, blocking_write=True
            ),
        )
        self._saving: tuple[int, Path] | None = None
        self._link = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        # After an error, the other processes may not be there to wait for.
        if kind is None or jax.process_count() == 1:
            self.wait()

    def steps(self) -> list[int]:
        """The finished checkpoints, in order."""
        names = self._names()
        return sorted(int(name) for name in names if name.isdecimal() and name == str(int(name)))

    def best_step(self) -> int | None:
        """The step with the lowest score and, of those, the latest. None if none has a score."""
        scored = [(score, -step) for step, score in self._scores().items() if score is not None]
        return -min(scored)[1] if scored else None

    def save(
        self,
        step: int,
        state: PyTree,
        *,
        metadata: Mapping[str, Any] | None = None,
        score: float | None = None,
        overwrite: bool = False,
    ) -> bool:
        """Start to save a pytree of arrays, once the save before it has finished.

        Args:
            step: Names the checkpoint.
            state: Each process writes the shards that it holds.
            metadata: Anything that JSON can hold.
            score: Lower is better.
            overwrite: Save even if this step or a later one is there. It replaces only this one.

        Returns:
            False, with a warning, if the save was skipped.
        """
        checks.count("step", step, 0)
        self.wait()
        step, steps = int(step), self.steps()
        if steps and steps[-1] >= step and not overwrite:
            warn(f"Step {step} was not saved, because {self.folder} has step {steps[-1]} already.")
            return False
        arrays = disk.to_arrays(state)
        score = float(score) if score is not None and math.isfinite(score) else None
        described = disk.describe(arrays)
        contents = Contents(disk.FORMAT_VERSION, described, dict(metadata or {}), score)
        custom = msgspec.to_builtins(contents)
        with self._writing(step):
            with together():
                if is_first_process():
                    self.folder.mkdir(parents=True, exist_ok=True)
                    self._remove_unfinished()
            with together():
                folder = self._link.enter_context(plain_path(self.folder))
            path = folder / (f"{step}.tmp" if step in steps else str(step))
            self._saving = step, path
            arguments = ocp.args.PyTreeSave(disk.to_orbax(arrays))
            self._writer.save(path, arguments, custom_metadata=custom)
        return True

    def wait(self) -> None:
        """Finish the save in progress, and then delete the steps that are no longer kept.

        Raises:
            TrainingError: It could not be written or read back. Earlier checkpoints are untouched.
        """
        if self._saving is None:
            return
        step, path = self._saving
        with self._writing(step):
            self._writer.wait_until_finished()
        self._end_save()
        with together():
            if is_first_process():
                if path.suffix:
                    self._discard(step)
                    (self.folder / path.name).rename(self.folder / str(step))
                steps = list(self._scores())
                for old in set(steps[: -(self._keep or len(steps))]) - {step, self.best_step()}:
                    self._discard(old)
                self._remove_unfinished()

    def restore(
        self,
        template: PyTree,
        step: int | None = None,
        *,
        check: Callable[[dict[str, Any]], None] = lambda metadata: None,
    ) -> Checkpoint | None:
        """Read a step, by default the latest that is whole. None if there is none.

        A step with a missing, cut or corrupt file is set aside as `STEP.unreadable`, with a
        warning. One of that name that proves to be whole, and is the latest, is taken back.

        Args:
            template: Arrays or `jax.ShapeDtypeStruct`s. Each leaf is restored with the sharding
                that it has here, whatever the mesh that saved it.
            step: The step to read.
            check: Given the step's metadata before any array is read. It may raise.

        Raises:
            ValueError: The step is missing, or the template differs in structure, shape or dtype.
            TrainingError: The step that was asked for is damaged. Or a step cannot be read for
                another reason, such as a lack of memory, and then it is left as it is.
        """

        def checked(contents: Contents) -> PyTree:
            check(contents.metadata)
            return template

        return self.restore_with(checked, step)

    def load_model(self, network: PyTree, step: int | None = None) -> PyTree:
        """The model of a step that `fit` saved, by default the latest.

        Args:
            network: The model that `fit` was given. It supplies the structure and frozen weights.

        Raises:
            ValueError: There is no such step, or `network` is not the model of that run.
        """
        weights = plain_weights(network)

        def template(contents: Contents) -> PyTree:
            saved = {n: x for n, x in contents.arrays.items() if n.startswith("model.")}
            if not saved:
                raise UsageError(f"{self.folder} was not saved by fit. Read it with restore.")
            before = contents.metadata.get("frozen", {})
            now = summarize({name: x for name, x in weights.items() if name in before})
            if now.keys() != before.keys() or frozen_changes(before, now):
                raise UsageError(
                    f"network lacks the frozen weights of the run in {self.folder}, or has other "
                    "values for them. Give the model that fit was given."
                )
            trained = {f"model.{name}": x for name, x in weights.items() if name not in before}
            disk.check_template(trained, saved)
            return {n: jax.ShapeDtypeStruct(x.shape, x.dtype) for n, x in contents.arrays.items()}

        if (found := self.restore_with(template, step)) is None:
            raise UsageError(f"{self.folder} has no checkpoint.")
        return jax.tree.map_with_path(
            lambda path, leaf: found.state.get(f"model.{weight_name(path)}", leaf), network
        )

    def restore_with(
        self, template_for: Callable[[Contents], PyTree], step: int | None = None
    ) -> Checkpoint | None:
        """`restore`, with a template that is chosen once the step's contents are known."""
        self.wait()
        with together():
            steps, candidates = self.steps(), self._candidates(step)
        check_same_in_all(f"what they find in {self.folder}", repr(candidates).encode())
        if step is not None and not candidates:
            raise ValueError(f"step {step} is not in {self.folder}, which has {steps or 'none'}")
        for number, name in candidates:
            path, is_aside = self.folder / name, name != str(number)
            try:
                state, metadata = self._read(path, template_for)
            except DamageError as damage:
                if is_aside:
                    continue
                aside = self._rename(path, f"{number}.unreadable")
                message = f"The checkpoint of step {number} cannot be read ({damage}). It is now "
                if step is not None:
                    raise TrainingError(f"{message}{aside}.") from damage
                earlier = max((each for each in steps if each < number), default=None)
                fallback = "the start" if earlier is None else f"step {earlier}"
                warn(f"{message}{aside}. Falling back to {fallback}.")
                continue
            if is_aside:
                self._rename(path, str(number))
            return Checkpoint(number, state, metadata)
        return None

    def _names(self) -> list[str]:
        """`glob` would take a folder that may not be read for an empty one."""
        try:
            return [path.name for path in self.folder.iterdir()]
        except FileNotFoundError:
            return []

    def _candidates(self, step: int | None) -> list[tuple[int, str]]:
        """The steps to try and the names of their folders, latest first."""
        steps = self.steps()
        found = [(each, str(each)) for each in steps if step in (None, each)]
        for aside in map(_SET_ASIDE.fullmatch, self._names() if step is None else ()):
            if aside and int(aside[1]) > max(steps, default=-1):
                found.append((int(aside[1]), aside[0]))
        return sorted(found, reverse=True)

    def _read(
        self, path: Path, template_for: Callable[[Contents], PyTree]
    ) -> tuple[PyTree, dict[str, Any]]:
        """Every process returns, or every one raises `DamageError`, or every one stops."""
        with _diagnosing_failure(path):
            contents = read_contents(path)
            template = template_for(contents)
        with together():
            wanted = disk.to_arrays(template)
            disk.check_template(wanted, contents.arrays)
        with _diagnosing_failure(path):
            if is_first_process():
                self._merge_if_unmerged(path)
        with _diagnosing_failure(path), plain_path(path) as plain:
            targets = disk.to_orbax(wanted)
            how = ocp.checkpoint_utils.construct_restore_args(targets)
            # The handler alone has no barrier, so one process can fail without stalling the rest.
            stored = self._handler.restore(
                epath.Path(plain), args=ocp.args.PyTreeRestore(targets, restore_args=how)
            )
            arrays = disk.from_orbax(wanted, stored)
        described = disk.describe(arrays)
        with _diagnosing_failure(path):
            if described != contents.arrays:
                raise ValueError("the values that were read do not match their checksums")
        return disk.from_arrays(template, arrays), contents.metadata

    def _merge_if_unmerged(self, path: Path) -> None:
        """Finish a checkpoint that Orbax was given under a path with brackets or a backslash.

        It then wrote each process's data, but not the manifest that joins them.
        """
        if disk.is_verified(path) or "manifest.ocdbt" in (p.name for p in path.iterdir()):
            return
        unfinished = path.with_name(path.name.partition(".")[0] + ocp.utils.TMP_DIR_SUFFIX)
        astray = Path(str(unfinished).replace("\\", "/"))
        try:
            if astray != unfinished and astray.is_dir():
                shutil.copytree(astray, path, dirs_exist_ok=True)
            with plain_path(path) as plain:
                self._handler.finalize(epath.Path(plain))
        except Exception as error:
            if disk.is_bad_data(error):
                raise
            # Or the manifest that could not be written would count as a missing file.
            raise TrainingError(f"Cannot complete {path}: {_cause(error)}.") from error

    def _read_back(self) -> None:
        """Orbax calls this in the first process's background thread, before it renames a save."""
        assert self._saving is not None
        _, path = self._saving
        try:
            disk.verify(path.with_name(path.name + ocp.utils.TMP_DIR_SUFFIX))
        except Exception as error:
            raise ValueError(f"it cannot be read back ({_cause(error)})") from None

    def _scores(self) -> dict[int, float | None]:
        """By step. Folders that are damaged or another tool's are left out, and never deleted."""
        scores = {}
        for step in self.steps():
            with suppress(DamageError, TrainingError):
                scores[step] = read_contents(self.folder / str(step)).score
        return scores

    def _rename(self, path: Path, name: str) -> Path:
        with together():
            free = free_name(self.folder / name)
        with together():
            if is_first_process():
                path.rename(free)
        return free

    def _discard(self, step: int) -> None:
        """Renamed first, so that a half-deleted step is never taken for a checkpoint."""
        (self.folder / str(step)).rename(self.folder / f"{step}.discarded-tmp")

    def _remove_unfinished(self) -> None:
        for path in self.folder.glob("*"):
            if _UNFINISHED.fullmatch(path.name):
                shutil.rmtree(path, ignore_errors=True)

    def _end_save(self) -> None:
        self._saving = None
        self._link.close()

    @contextmanager
    def _writing(self, step: int) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._end_save()
            if not isinstance(error, OSError | ValueError):  # TensorStore raises the latter.
                raise
            if is_first_process():
                self._remove_unfinished()
            raise TrainingError(
                f"Cannot write the checkpoint of step {step} to {self.folder}: {_cause(error)}. If "
                "the disk is full, make room. The earlier checkpoints are whole."
            ) from error


@contextmanager
def _diagnosing_failure(path: Path) -> Iterator[None]:
    """If the block fails in any process, the first checks the files for damage, and tells all."""
    failure, damage, finding = None, None, "Its files are whole, and nothing was changed"
    with together():
        try:
            yield
        except SonantError:
            raise
        except Exception as error:  # Orbax and TensorStore raise many kinds, plain ones too.
            failure = error
    if not in_any_process(failure is not None):
        return
    if is_first_process():
        try:
            with plain_path(path) as plain:
                disk.check_whole(plain)
        except DamageError as error:
            damage = error
        except Exception as error:
            failure, finding = error, "Nothing was changed"
    if in_any_process(damage is not None):
        raise damage or DamageError("the first process found it damaged")
    cause = _cause(failure) if failure else "another process cannot read it, and says why"
    finding = finding if is_first_process() else "Nothing was changed"
    raise TrainingError(
        f"Cannot restore {path}: {cause}. {finding}. Once that is put right, the run resumes."
    ) from failure


def _cause(error: BaseException) -> str:
    """The first error of a chain, without TensorStore's dump of its settings."""
    while error.__cause__ and not isinstance(error, DamageError | OSError):
        error = error.__cause__
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    text = re.sub(r" \[(tensorstore_spec|source locations|os_error_code)=.*", "", str(error))
    return text if type(error) in (ValueError, DamageError) else f"{type(error).__name__}: {text}"
