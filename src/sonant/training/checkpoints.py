"""Checkpoints on Orbax: one format, for one process or many, sharded or not."""

import math
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

import jax
import msgspec
import orbax.checkpoint as ocp
from etils import epath
from jaxtyping import PyTree

from sonant import checks
from sonant.errors import TrainingError, warn
from sonant.files import free_name
from sonant.training import leaves
from sonant.training.cluster import in_any_process, is_first_process, together

_FORMAT_VERSION = 1
_UNFINISHED = re.compile(r"\d+(\.tmp|\.discarded-tmp|(\.tmp)?\.orbax-checkpoint-tmp.*)")


class Checkpoint(NamedTuple):
    """What was saved at one step."""

    step: int
    state: PyTree
    metadata: dict[str, Any]


class _Contents(msgspec.Struct):
    format_version: int
    arrays: dict[str, leaves.Leaf] = {}
    metadata: dict[str, Any] = {}
    score: float | None = None


class _StepFile(msgspec.Struct):
    custom_metadata: _Contents


class _UnreadableError(Exception):
    pass


class Checkpoints:
    """A folder with one checkpoint for each saved step. Use it in a `with` block.

    A save is written in the background under a temporary name, and counts only once it is renamed.
    With several processes, all must make the same calls, and see the same folder.

    Args:
        folder: Made at the first save.
        keep: The number of latest steps that stay, beside the one with the lowest score. With
            None, all stay.
    """

    def __init__(self, folder: str | os.PathLike[str], *, keep: int | None = 3) -> None:
        if keep is not None:
            checks.count("keep", keep)
        self.folder, self._keep = Path(folder).absolute(), keep
        self._handler = ocp.PyTreeCheckpointHandler()
        self._writer = ocp.AsyncCheckpointer(
            self._handler,
            async_options=ocp.AsyncOptions(create_directories_asynchronously=False),
            # Or its thread may still be writing in a failed save's folder as that is removed.
            checkpoint_metadata_store=ocp.metadata.metadata_store(
                enable_write=True, blocking_write=True
            ),
        )
        self._saving: tuple[int, Path] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        # After an error, the other processes may not be there to wait for.
        if kind is None or jax.process_count() == 1:
            self.wait()

    def steps(self) -> list[int]:
        """The finished checkpoints, in order."""
        names = (path.name for path in self.folder.glob("*"))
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
        arrays = leaves.by_name(state)
        score = float(score) if score is not None and math.isfinite(score) else None
        contents = _Contents(_FORMAT_VERSION, leaves.describe(arrays), dict(metadata or {}), score)
        path = self.folder / (f"{step}.tmp" if step in steps else str(step))
        with self._writing(step):
            with together():
                if is_first_process():
                    self.folder.mkdir(parents=True, exist_ok=True)
                    self._remove_unfinished()
            arguments = ocp.args.PyTreeSave(leaves.stored(arrays))
            self._writer.save(path, arguments, custom_metadata=msgspec.to_builtins(contents))
        self._saving = step, path
        return True

    def wait(self) -> None:
        """Finish the save in progress, and then delete the steps that are no longer kept.

        Raises:
            TrainingError: It could not be written. The earlier checkpoints are untouched.
        """
        if self._saving is None:
            return
        (step, path), self._saving = self._saving, None
        with self._writing(step):
            self._writer.wait_until_finished()
        with together():
            if is_first_process():
                if path.suffix:
                    self._discard(step)
                    path.rename(path.with_suffix(""))
                steps = list(self._scores())
                for old in set(steps[: -(self._keep or len(steps))]) - {step, self.best_step()}:
                    self._discard(old)
                self._remove_unfinished()

    def restore(self, template: PyTree, step: int | None = None) -> Checkpoint | None:
        """Read a step, by default the latest that can be read. None if there is none.

        A step that cannot be read is set aside as `STEP.unreadable`, with a warning.

        Args:
            template: Arrays or `jax.ShapeDtypeStruct`s. Each leaf is restored with the sharding
                that it has here, whatever the mesh that saved it.
            step: The step to read.

        Raises:
            ValueError: The step is missing, or the template differs in structure, shape or dtype.
            TrainingError: The step that was asked for cannot be read.
        """
        self.wait()
        steps = self.steps()
        if step is not None and step not in steps:
            raise ValueError(f"step {step} is not in {self.folder}, which has {steps or 'none'}")
        for candidate in reversed(steps) if step is None else [step]:
            found, fault = None, "another process could not read its part"
            try:
                found = self._read(candidate, template)
            except _UnreadableError as error:
                fault = str(error)
            if not in_any_process(found is None) and found:
                arrays, contents = found
                if leaves.describe(arrays) == contents.arrays:
                    return Checkpoint(candidate, leaves.filled(template, arrays), contents.metadata)
                fault = "its values do not match their checksums"
            message = f"The checkpoint of step {candidate} cannot be read ({fault}). It is now "
            message += f"{self._set_aside(candidate)}."
            if step is not None:
                raise TrainingError(message)
            earlier = max(self.steps(), default=None)
            warn(f"{message} Falling back to {f'step {earlier}' if earlier else 'the start'}.")
        return None

    def _read(self, step: int, template: PyTree) -> tuple[leaves.Arrays, _Contents]:
        contents = self._contents(step)
        if contents.format_version != _FORMAT_VERSION:
            raise TrainingError(f"A later Sonant wrote {self.folder / str(step)}. Upgrade Sonant.")
        wanted = leaves.by_name(template)
        leaves.check_alike(wanted, contents.arrays)
        targets = leaves.stored(wanted)
        try:
            # The handler alone has no barrier, so one process can fail without stalling the rest.
            arrays = self._handler.restore(
                epath.Path(self.folder / str(step)),
                args=ocp.args.PyTreeRestore(
                    targets, restore_args=ocp.checkpoint_utils.construct_restore_args(targets)
                ),
            )
        except Exception as error:  # Orbax and TensorStore raise many kinds, plain ones too.
            raise _UnreadableError("a file is missing or damaged") from error
        return leaves.unstored(wanted, arrays), contents

    def _contents(self, step: int) -> _Contents:
        try:
            text = (self.folder / str(step) / "_CHECKPOINT_METADATA").read_bytes()
            return msgspec.json.decode(text, type=_StepFile).custom_metadata
        except (OSError, msgspec.MsgspecError) as error:
            raise _UnreadableError("its metadata is missing or damaged") from error

    def _scores(self) -> dict[int, float | None]:
        """By step. Folders that are damaged or another tool's are left out, and never deleted."""
        scores = {}
        for step in self.steps():
            with suppress(_UnreadableError):
                scores[step] = self._contents(step).score
        return scores

    def _set_aside(self, step: int) -> Path:
        with together():
            free = free_name(self.folder / f"{step}.unreadable")
        with together():
            if is_first_process():
                (self.folder / str(step)).rename(free)
        return free

    def _discard(self, step: int) -> None:
        """Renamed first, so that a half-deleted step is never taken for a checkpoint."""
        (self.folder / str(step)).rename(self.folder / f"{step}.discarded-tmp")

    def _remove_unfinished(self) -> None:
        for path in self.folder.glob("*"):
            if _UNFINISHED.fullmatch(path.name):
                shutil.rmtree(path, ignore_errors=True)

    @contextmanager
    def _writing(self, step: int) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError.
            if is_first_process():
                self._remove_unfinished()
            cause = getattr(error, "strerror", None) or str(error).partition(" [")[0][-300:]
            raise TrainingError(
                f"Cannot write the checkpoint of step {step} to {self.folder}: {cause}. If the "
                "disk is full, make room. The earlier checkpoints are whole."
            ) from error
