"""Detecting a run that diverges, collapses or does not learn."""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from statistics import fmean

from sonant.errors import TrainingError, warn
from sonant.tasks import Task
from sonant.tasks.protocol import CollapsingTask

_RECENT_STEPS = 50
_MAX_SKIPPED_IN_A_ROW = _MAX_FATAL_IN_A_ROW = 25


class Monitor:
    """Warns of each step that was skipped, and of the task's first diagnosis after the warm-up.

    `fatal_in_a_row` is the number of steps, up to the last one, that had a fatal symptom.
    """

    def __init__(self, task: Task, *, warmup_steps: float, steps: int) -> None:
        self._task, self._warmup_steps, self._steps = task, warmup_steps, steps
        self.fatal_in_a_row = 0
        self._recent: deque[Mapping[str, float]] = deque(maxlen=_RECENT_STEPS)
        self._skipped_in_a_row = 0
        self._diagnosed = False

    def check(self, step: int, metrics: Mapping[str, float], ids: Sequence[str]) -> str | None:
        """Warn of what is wrong at this step, if anything, and return the warning."""
        finite = math.isfinite(metrics["loss"]) and math.isfinite(metrics["gradient_norm"])
        if finite and isinstance(self._task, CollapsingTask):
            self._check_symptom(step, self._task.fatal_symptom(metrics))
        if warning := self._diagnosis(step, metrics) if finite else self._skipped(step, ids):
            warn(warning)
        return warning

    def _check_symptom(self, step: int, symptom: str | None) -> None:
        self.fatal_in_a_row = self.fatal_in_a_row + 1 if symptom else 0
        if symptom and (self.fatal_in_a_row == _MAX_FATAL_IN_A_ROW or step == self._steps):
            since = step + 1 - self.fatal_in_a_row
            raise TrainingError(
                f"Training stopped at step {step}, and nothing from step {since} on was saved. "
                f"{symptom} Start a new run."
            )

    def _diagnosis(self, step: int, metrics: Mapping[str, float]) -> str | None:
        self._skipped_in_a_row = 0
        # A step with nothing to score says nothing about the run.
        if metrics["loss"] or metrics["gradient_norm"]:
            self._recent.append(dict(metrics))
        is_due = step % _RECENT_STEPS == 0 and step > self._warmup_steps
        if is_due and self._recent and not self._diagnosed:
            means = {name: fmean(each[name] for each in self._recent) for name in metrics}
            if diagnosis := self._task.diagnose(step, means):
                self._diagnosed = True
                return diagnosis
        return None

    def _skipped(self, step: int, ids: Sequence[str]) -> str:
        self._skipped_in_a_row += 1
        if self._skipped_in_a_row == _MAX_SKIPPED_IN_A_ROW:
            raise TrainingError(
                f"Training diverged: {_MAX_SKIPPED_IN_A_ROW} steps in a row, up to step {step}, "
                "were not finite. Start a new run with a lower optimizer.learning_rate."
            )
        return (
            f"Step {step} was skipped, because its loss or gradient is not finite. "
            f"Its utterances: {', '.join(ids)}."
        )
