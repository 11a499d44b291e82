"""Noticing that a run has gone wrong, while there is still time to stop it."""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from statistics import fmean

from sonant.errors import TrainingError, warn
from sonant.tasks import Task

_RECENT_STEPS = 50
_MAX_SKIPPED_IN_A_ROW = 25


class Alarms:
    """Reports each step that was skipped, and the task's first diagnosis after the warm-up."""

    def __init__(self, task: Task, warmup_steps: float) -> None:
        self._task, self._warmup_steps = task, warmup_steps
        self._recent: deque[Mapping[str, float]] = deque(maxlen=_RECENT_STEPS)
        self._skipped_in_a_row = 0
        self._diagnosed = False

    def watch(self, step: int, metrics: Mapping[str, float], ids: Sequence[str]) -> str | None:
        """Warn of what is wrong at this step, if anything, and return the warning."""
        finite = math.isfinite(metrics["loss"]) and math.isfinite(metrics["gradient_norm"])
        if alarm := self._diagnosis(step, metrics) if finite else self._skipped(step, ids):
            warn(alarm)
        return alarm

    def _diagnosis(self, step: int, metrics: Mapping[str, float]) -> str | None:
        self._skipped_in_a_row = 0
        self._recent.append(dict(metrics))
        if step % _RECENT_STEPS == 0 and step > self._warmup_steps and not self._diagnosed:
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
