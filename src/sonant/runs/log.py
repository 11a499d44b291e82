"""The log of any training loop: metrics.jsonl, TensorBoard events and report.html."""

import contextlib
import math
import os
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import msgspec

from sonant import checks
from sonant.errors import collecting_warnings, warn
from sonant.files import check_local, free_name, read_records, write_atomically, writing
from sonant.reports.events import EventFile
from sonant.reports.training import describe_scores, training_page
from sonant.reports.verdict import Outcome, State
from sonant.training import Step
from sonant.training.cluster import is_first_process

_REPORT_SECONDS = 120

Line = dict[str, Any]


class TrainingLog:
    """Writes the steps of `fit` to a folder. Leaving its `with` block writes the report.

    A resumed run's first step replaces what was logged from there on. With several processes, only
    the first writes.

    Args:
        facts: Rows for the top of the report.
        best_by: The validation score whose lowest value the report names.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        facts: Mapping[str, str] | None = None,
        best_by: str | None = None,
    ) -> None:
        check_local(folder, "The log's folder")
        self.folder, self._facts, self._best_by = Path(folder), dict(facts or {}), best_by
        self._metrics = self.folder / "metrics.jsonl"
        self._events: EventFile | None = None
        self._reported, self._collecting = time.monotonic(), contextlib.ExitStack()
        self._outcome = Outcome(best_by=best_by)
        self._warnings: Collection[str] = ()

    def __enter__(self) -> Self:
        self._warnings = self._collecting.enter_context(collecting_warnings())
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._collecting.close()
        if self._events is not None:
            self.close()
            state: State = "failed" if isinstance(error, Exception) else "stopped"
            self.report(state if error else "finished", f"{type(error).__name__}: {error}")

    def log(self, step: Step) -> None:
        """Add a step's lines to metrics.jsonl. A value that is not finite is written as null."""
        checks.instance("step", step, Step)
        if not is_first_process():
            return
        if self._events is None:
            self._events = self._rewind(step.number)
        lines: list[Line] = [{"step": step.number, "loss": step.metrics["loss"], **step.metrics}]
        if step.alarm:
            lines[0]["alarm"] = step.alarm
        if step.validation:
            lines.append(validation_line(step.number, step.validation))
            self.validations.append(msgspec.json.decode(msgspec.json.encode(lines[-1])))
        with writing(self._metrics), self._metrics.open("ab") as file:
            file.write(msgspec.json.Encoder().encode_lines(lines))
        self._events.write(lines)
        if step.validation is not None:
            self._validated(step)
            if time.monotonic() - self._reported > _REPORT_SECONDS:
                self.report("running")

    @cached_property
    def validations(self) -> list[Line]:
        """Their lines in metrics.jsonl, which is read only if no step has been logged."""
        return list(read_validations(self._metrics))

    def report(self, state: State, cause: str | None = None) -> None:
        """Write report.html from what has been recorded, and the error that ended the run."""
        if not is_first_process():
            return
        facts = dict(self._facts)
        best_step, best = best_validation(self.validations, self._best_by)
        if best:
            facts["Best validation"] = f"{describe_scores(best)}, at step {best_step:,}"
        lines = read_records(self._metrics)
        outcome = self._outcome._replace(state=state, cause=cause, best_step=best_step)
        samples, problems = self._samples(), self._problems()
        page = training_page(facts, lines, samples, problems, outcome, list(self._warnings))
        write_atomically(self.folder / "report.html", page.encode())
        self._reported = time.monotonic()

    def close(self) -> None:
        if self._events is not None:
            with contextlib.suppress(OSError):  # A failed write has been reported already.
                self._events.close()

    def _validated(self, step: Step) -> None:
        """What else is to be done at a validation."""

    def _samples(self) -> Any:
        return None

    def _problems(self) -> Mapping[str, str]:
        return {}

    def _before_first(self, step: int) -> list[Line]:
        """Ready the folder for this first step to be logged. Returns any lines of step 0."""
        self.folder.mkdir(parents=True, exist_ok=True)
        if step == 1 and self._metrics.exists():
            aside = self._metrics.rename(free_name(self.folder / "metrics.earlier.jsonl"))
            warn(f"The run starts from its first step. The earlier one's log is now {aside}.")
        return []

    def _rewind(self, step: int) -> EventFile:
        lines = self._before_first(step)
        lines += (line for line in read_records(self._metrics) if 0 < line["step"] < step)
        write_atomically(self._metrics, msgspec.json.Encoder().encode_lines(lines))
        self.validations = [line for line in lines if "loss" not in line]
        events = EventFile(self.folder)
        events.write(lines)
        return events


def read_validations(metrics: Path) -> Iterator[Line]:
    """The lines of metrics.jsonl that hold validation scores."""
    return (line for line in read_records(metrics) if "loss" not in line)


def best_validation(
    lines: Iterable[Line], best_by: str | None
) -> tuple[int | None, dict[str, float]]:
    """The step whose model is kept, and its scores. Of equals it is the last, unless one is 0."""
    key = f"valid_{best_by}"
    scored = [line for line in lines if line.get(key) is not None and math.isfinite(line[key])]
    if scored and (first := scored[0])["step"] == 0:
        # A lower CER is no gain if it comes with more wrong words.
        beating = [x for x in scored if x[key] < first[key] and _wer(x) <= _wer(first)]
        scored = beating or [first]
    best = min(scored, key=lambda line: (line[key], -line["step"]), default={})
    return best.get("step"), _scores(best)


def scores_at(validations: Iterable[Line], step: int) -> dict[str, float]:
    """The scores of a step, if it was validated."""
    return next((_scores(x) for x in validations if x["step"] == step), {})


def validation_line(step: int, scores: Mapping[str, float]) -> Line:
    return {"step": step} | {f"valid_{name}": float(value) for name, value in scores.items()}


def _scores(line: Line) -> dict[str, float]:
    return {name.removeprefix("valid_"): value for name, value in line.items() if name != "step"}


def _wer(line: Line) -> float:
    """Above 100% it tells only how many words a model writes that are all wrong."""
    return min(line.get("valid_wer", 0), 1)
