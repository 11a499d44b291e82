"""What a run writes as it goes: metrics, TensorBoard events, its best model and its report."""

import contextlib
import math
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from sonant.errors import warn
from sonant.files import free_name, read_records, write_atomically, writing
from sonant.reports.events import EventFile
from sonant.reports.training import describe_scores, training_page
from sonant.runs.prepared import Job
from sonant.training import Step

_REPORT_SECONDS = 120
_EARLIER = "model.earlier"

Line = dict[str, Any]


class Journal:
    """Records steps in a run folder. The first one replaces what a stopped run left from there on.

    Args:
        facts: Head the report, after the job's own.
        before: The scores of the job's baseline, which count as those of step 0.
    """

    def __init__(
        self, folder: Path, job: Job, *, facts: Mapping[str, str], before: dict[str, float]
    ) -> None:
        self._folder, self._job, self._facts = folder, job, {**job.facts, **facts}
        self._metrics, self._samples = folder / "metrics.jsonl", folder / "samples.json"
        self._events: EventFile | None = None
        self._before, self._has_saved_baseline = before, False
        self._validations: list[Line] = []
        self._reported = time.monotonic()

    def record(self, step: Step) -> None:
        """Add a step's lines to metrics.jsonl. A value that is not finite is written as null."""
        if self._events is None:
            self._events = self._rewind(step.number)
        lines: list[Line] = [{"step": step.number, "loss": step.metrics["loss"], **step.metrics}]
        if step.alarm:
            lines[0]["alarm"] = step.alarm
        if step.validation:
            lines.append(_validation_line(step.number, step.validation))
            self._validations.append(lines[-1])
        with writing(self._metrics), self._metrics.open("ab") as file:
            file.write(msgspec.json.Encoder().encode_lines(lines))
        self._events.write(lines)
        if step.validation is None:
            return
        self._keep_best(step)
        showcase = self._job.showcase
        samples = showcase.updated(step, self._shown()) if showcase else []
        write_atomically(self._samples, msgspec.json.encode(samples))
        if time.monotonic() - self._reported > _REPORT_SECONDS:
            self.report()

    def report(self, stopped_by: str | None = None) -> None:
        """Write report.html from what has been recorded, and the error that ended the run."""
        lines, problems = read_records(self._metrics), self._job.problems.by_id
        facts = dict(self._facts)
        best_step, best = best_validation(read_records(self._metrics), self._job.best_by)
        if self._before:
            facts["Before training"] = describe_scores(self._before)
        if best:
            facts["Best validation"] = f"{describe_scores(best)}, at step {best_step:,}"
        page = training_page(facts, lines, self._shown(), problems, stopped_by)
        write_atomically(self._folder / "report.html", page.encode())
        self._reported = time.monotonic()

    def catch_up(self, done: int) -> None:
        """Take back the model and metrics of a checkpoint that a restart had passed over."""

        def reach(folder: Path) -> bool:
            return any(line["step"] >= done for line in read_records(folder / self._metrics.name))

        if not done or reach(self._folder):
            return
        if aside := next(filter(reach, sorted(self._folder.glob(f"{_EARLIER}*"))), None):
            self._set_aside()
            (aside / self._metrics.name).replace(self._metrics)
            aside.rename(self._folder / "model")

    def close(self) -> None:
        if self._events is not None:
            with contextlib.suppress(OSError):  # A failed write has been reported already.
                self._events.close()

    def _keep_best(self, step: Step) -> None:
        job, folder = self._job, self._folder / "model"
        best_step, _ = best_validation(self._validations, job.best_by)
        # With nothing to validate on, the latest model is the best.
        if best_step in (None, step.number):
            job.save_model(step, folder)
        elif best_step == 0 and job.baseline and not self._has_saved_baseline:
            job.baseline.save(self._before, folder)
            self._has_saved_baseline = True

    def _shown(self) -> Any:
        if self._job.showcase is None:
            return None
        try:
            return msgspec.json.decode(self._samples.read_bytes(), type=self._job.showcase.kind)
        except (FileNotFoundError, msgspec.MsgspecError):
            return []

    def _set_aside(self) -> Path | None:
        """Move the model, if there is one, to a new folder, and its metrics into that."""
        if not (model := self._folder / "model").exists():
            return None
        self._samples.unlink(missing_ok=True)
        aside = model.rename(free_name(self._folder / _EARLIER))
        with contextlib.suppress(FileNotFoundError):
            self._metrics.rename(aside / self._metrics.name)
        return aside

    def _rewind(self, step: int) -> EventFile:
        if step == 1 and (aside := self._set_aside()):
            warn(f"With no checkpoint, the run starts again. Its earlier model is in {aside}.")
        self.catch_up(step - 1)
        lines = [_validation_line(0, self._before)] if self._before else []
        lines += (line for line in read_records(self._metrics) if 0 < line["step"] < step)
        write_atomically(self._metrics, msgspec.json.Encoder().encode_lines(lines))
        self._validations = [line for line in lines if "loss" not in line]
        events = EventFile(self._folder)
        events.write(lines)
        return events


def best_validation(lines: Iterable[Line], best_by: str) -> tuple[int | None, dict[str, float]]:
    """The step whose model is kept, and its scores. Of equals it is the last, unless one is 0."""
    key = f"valid_{best_by}"
    scored = [line for line in lines if line.get(key) is not None and math.isfinite(line[key])]
    if scored and (first := scored[0])["step"] == 0:
        # A lower CER is no gain if it comes with more wrong words.
        beating = [x for x in scored if x[key] < first[key] and _wer(x) <= _wer(first)]
        scored = beating or [first]
    best = min(scored, key=lambda line: (line[key], -line["step"]), default={})
    return best.get("step"), _scores(best)


def scores_at(lines: Iterable[Line], step: int) -> dict[str, float]:
    """The validation scores of a step, if a run has recorded any."""
    return next((_scores(x) for x in lines if x["step"] == step and "loss" not in x), {})


def _validation_line(step: int, scores: Mapping[str, float]) -> Line:
    return {"step": step} | {f"valid_{name}": value for name, value in scores.items()}


def _scores(line: Line) -> dict[str, float]:
    return {name.removeprefix("valid_"): value for name, value in line.items() if name != "step"}


def _wer(line: Line) -> float:
    """Above 100% it tells only how many words a model writes that are all wrong."""
    return min(line.get("valid_wer", 0), 1)
