"""What a run writes as it goes: metrics, TensorBoard events, its best model and its report."""

import contextlib
import math
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from sonant.errors import warn
from sonant.files import free_name, read_records, write_atomically
from sonant.pipelines.job import Job
from sonant.reports.events import EventFile
from sonant.reports.training import training_page
from sonant.training import Step

_REPORT_SECONDS = 120

Line = dict[str, Any]


class Journal:
    """Records steps in a run folder. The first one replaces what a stopped run left from there on.

    Args:
        facts: Head the report, after the job's own.
    """

    def __init__(self, folder: Path, job: Job, facts: Mapping[str, str]) -> None:
        self._folder, self._job, self._facts = folder, job, {**job.facts, **facts}
        self._metrics, self._samples = folder / "metrics.jsonl", folder / "samples.json"
        self._events: EventFile | None = None
        self._best = math.inf
        self._reported = time.monotonic()

    def record(self, step: Step) -> None:
        """Add a step's lines to metrics.jsonl. A value that is not finite is written as null."""
        if self._events is None:
            self._events = self._rewind(step.number)
        lines: list[Line] = [{"step": step.number, "loss": step.metrics["loss"], **step.metrics}]
        if step.alarm:
            lines[0]["alarm"] = step.alarm
        if step.validation:
            lines.append(
                {"step": step.number} | {f"valid_{k}": v for k, v in step.validation.items()}
            )
        with self._metrics.open("ab") as file:
            file.write(msgspec.json.Encoder().encode_lines(lines))
        self._events.write(lines)
        if step.validation is None:
            return
        # With nothing to validate on, the latest model is the best.
        if (score := step.validation.get(self._job.best_by, math.inf)) <= self._best:
            self._best = score
            self._job.save_model(step, self._folder / "model")
        showcase = self._job.showcase
        samples = showcase.updated(step, self._shown()) if showcase else []
        write_atomically(self._samples, msgspec.json.encode(samples))
        if time.monotonic() - self._reported > _REPORT_SECONDS:
            self.report()

    def report(self, stopped_by: str | None = None) -> None:
        """Write report.html from what has been recorded, and the error that ended the run."""
        lines, problems = read_records(self._metrics), self._job.problems.by_id
        page = training_page(self._facts, lines, self._shown(), problems, stopped_by)
        write_atomically(self._folder / "report.html", page.encode())
        self._reported = time.monotonic()

    def close(self) -> None:
        if self._events is not None:
            with contextlib.suppress(OSError):  # A failed write has been reported already.
                self._events.close()

    def _shown(self) -> Any:
        if self._job.showcase is None:
            return None
        try:
            return msgspec.json.decode(self._samples.read_bytes(), type=self._job.showcase.kind)
        except (FileNotFoundError, msgspec.MsgspecError):
            return []

    def _rewind(self, step: int) -> EventFile:
        if step == 1 and (model := self._folder / "model").exists():
            self._samples.unlink(missing_ok=True)
            aside = model.rename(free_name(self._folder / "model.earlier"))
            with contextlib.suppress(FileNotFoundError):
                self._metrics.rename(aside / self._metrics.name)
            warn(f"With no checkpoint, the run starts again. Its earlier model is in {aside}.")
        lines = [line for line in read_records(self._metrics) if line["step"] < step]
        write_atomically(self._metrics, msgspec.json.Encoder().encode_lines(lines))
        best_by = self._job.best_by
        self._best = best_validation(lines, best_by)[1].get(best_by, math.inf)
        events = EventFile(self._folder)
        events.write(lines)
        return events


def best_validation(lines: Iterable[Line], best_by: str) -> tuple[int | None, dict[str, float]]:
    """The step whose model was kept, and its scores."""
    key = f"valid_{best_by}"
    best = min((x for x in lines if key in x), key=lambda x: (x[key], -x["step"]), default={})
    scores = {name.removeprefix("valid_"): value for name, value in best.items() if name != "step"}
    return best.get("step"), scores
