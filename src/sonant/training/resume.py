"""Resuming `fit` from a checkpoint, and saving all that this takes.

Batches and noise follow from the step's number, so a run needs only its trained weights and its
optimiser state. The metadata beside them shows whether a later call continues the same run.
"""

from collections.abc import Mapping
from typing import Any

import equinox as eqx
import msgspec

from sonant.errors import UsageError
from sonant.training.checkpoint_format import Contents, from_arrays, to_arrays
from sonant.training.checkpoints import Checkpoints
from sonant.training.frozen import frozen_changes, summarize
from sonant.training.optimizer import Optimizer, OptimizerConfig
from sonant.training.step import State, TrainStep
from sonant.weights.tensors import named_weights


class Checkpointer:
    """Restores and saves the state of one call of `fit`."""

    def __init__(
        self,
        checkpoints: Checkpoints,
        train_step: TrainStep,
        *,
        seed: int,
        optimizer: Optimizer,
        best_by: str | None,
    ) -> None:
        self._checkpoints, self._train_step, self._best_by = checkpoints, train_step, best_by
        self._settings: dict[str, Any] = {"seed": int(seed)}
        # Of an Optax optimiser, only the shape of its state can be compared.
        is_config = isinstance(optimizer, OptimizerConfig)
        fields = msgspec.structs.asdict(optimizer) if is_config else {"type": "optax"}
        for name, value in fields.items():
            self._settings[f"optimizer.{name}"] = value if isinstance(value, str) else float(value)
        self._frozen = summarize(train_step.frozen)
        self._metadata: dict[str, Any] = {"settings": self._settings, "frozen": self._frozen}

    def resume(self) -> tuple[State, int, float] | None:
        """The state of the latest checkpoint, if any, and the steps and seconds that it took."""
        if not (saved := self._checkpoints.restore_with(self._template)):
            return None
        step, state, metadata = saved
        # A checkpoint that holds frozen weights is migrated, unless its run had changed them.
        if held := self._frozen.keys() & named_weights(state.model):
            before = {name: each for name, each in summarize(state.model).items() if name in held}
            _refuse_changes(step, frozen_changes(before, self._frozen))
            state = from_arrays(self._train_step.template, to_arrays(state))
        # The last call had a mistyped `best_by`, so its step is ranked now.
        unranked = metadata.pop("unranked_scores", None)
        self._metadata = metadata | self._metadata
        if self._best_by and unranked:
            self._metadata["best_by"], score = self._best_by, unranked[self._best_by]
            self._checkpoints.save(
                step, state, metadata=self._metadata, score=score, overwrite=True
            )
        return state, step, metadata["seconds"]

    def save(
        self, state: State, *, step: int, seconds: float, validation: Mapping[str, float] | None
    ) -> None:
        """Start to save a step, ranked by its validation score."""
        self._metadata |= {"batches": step, "seconds": seconds}
        score = validation.get(self._best_by) if validation and self._best_by else None
        if score is not None:
            self._metadata["best_by"] = self._best_by
        elif validation and self._best_by:  # So that the corrected call can rank this step.
            self._metadata["unranked_scores"] = {k: float(x) for k, x in validation.items()}
        self._checkpoints.save(step, state, metadata=self._metadata, score=score)

    def _template(self, contents: Contents) -> State:
        """What to read from a checkpoint, once it is known to be of the same run."""
        saved, best_by = contents.metadata, self._best_by
        scores = saved.get("unranked_scores")
        if best_by and scores and best_by not in scores:
            raise unknown_score(best_by, scores, saved_step=saved["batches"])
        before, now = dict(saved.get("settings", {})), dict(self._settings)
        if best_by and "best_by" in saved:  # Scores of two kinds cannot be ranked together.
            before["best_by"], now["best_by"] = saved["best_by"], best_by
        changes = [
            f"{name} was {before[name]!r} and is now {value!r}"
            for name, value in now.items()
            if before.get(name, value) != value
        ]
        if "frozen" in saved:
            changes += frozen_changes(saved["frozen"], self._frozen)
        _refuse_changes(saved["batches"], changes)
        # Before `fit` took `trainable`, a checkpoint held every weight and its optimiser state.
        train_step = self._train_step
        if any(f"model.{name}" in contents.arrays for name in self._frozen):
            return train_step.template_of(eqx.combine(train_step.template.model, train_step.frozen))
        return train_step.template


def unknown_score(
    best_by: str, scores: Mapping[str, float], *, saved_step: int | None
) -> UsageError:
    """The error for a `best_by` that is not among the task's scores."""
    saved = f" Step {saved_step} is saved, and the run resumes from it." if saved_step else ""
    return UsageError(
        f"best_by is {best_by!r}, which is not a score of the task. Give one of "
        f"{', '.join(map(repr, scores))}.{saved}"
    )


def _refuse_changes(step: int, changes: list[str]) -> None:
    if changes:
        raise UsageError(
            f"The checkpoint of step {step} is of another run: {'; '.join(changes)}. Nothing was "
            "changed. To resume it, repeat its settings; for a new run, give a new folder."
        )
