"""What a run writes as it goes: metrics, TensorBoard events, its best model and its report."""

import contextlib
import math
import time
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
from jax.sharding import Mesh

from sonant.errors import warn
from sonant.files import free_name, read_records, write_atomically, writing
from sonant.reports.events import EventFile
from sonant.reports.training import describe_scores, training_page
from sonant.runs.folder import RunFolder
from sonant.runs.prepared import PreparedRun
from sonant.training import Step

_REPORT_SECONDS = 120
_EARLIER = "model.earlier"

Line = dict[str, Any]


class Logger:
    """Logs steps in a run folder. The first one replaces what a stopped run left from there on.

    `before` has the scores of the run's baseline, which count as those of step 0.
    """

    def __init__(
        self, folder: RunFolder, run: PreparedRun, *, mesh: Mesh, before: dict[str, float]
    ) -> None:
        self._folder, self._run, self._metrics = folder, run, folder.metrics
        self._facts = run.facts | {"Mesh": ",".join(map(str, mesh.devices.shape))}
        if before:
            self._facts["Before training"] = describe_scores(before)
        self._events: EventFile | None = None
        self._before, self._has_saved_baseline = before, False
        self._reported = time.monotonic()

    def log(self, step: Step) -> None:
        """Add a step's lines to metrics.jsonl. A value that is not finite is written as null."""
        if self._events is None:
            self._events = self._rewind(step.number)
        lines: list[Line] = [{"step": step.number, "loss": step.metrics["loss"], **step.metrics}]
        if step.alarm:
            lines[0]["alarm"] = step.alarm
        if step.validation:
            lines.append(_validation_line(step.number, step.validation))
            self.validations.append(msgspec.json.decode(msgspec.json.encode(lines[-1])))
        with writing(self._metrics), self._metrics.open("ab") as file:
            file.write(msgspec.json.Encoder().encode_lines(lines))
        self._events.write(lines)
        if step.validation is None:
            return
        self._keep_best(step)
        samples = self._run.samples.update(step, self._samples()) if self._run.samples else []
        write_atomically(self._folder.samples, msgspec.json.encode(samples))
        if time.monotonic() - self._reported > _REPORT_SECONDS:
            self.report()

    @cached_property
    def validations(self) -> list[Line]:
        """Their lines in metrics.jsonl, which is read only if no step has been logged."""
        return list(read_validations(self._metrics))

    def report(self, stopped_by: str | None = None) -> None:
        """Write report.html from what has been recorded, and the error that ended the run."""
        lines, problems = read_records(self._metrics), self._folder.problems.by_id
        facts = dict(self._facts)
        best_step, best = best_validation(self.validations, self._run.best_by)
        if best:
            facts["Best validation"] = f"{describe_scores(best)}, at step {best_step:,}"
        page = training_page(facts, lines, self._samples(), problems, stopped_by)
        write_atomically(self._folder.path / "report.html", page.encode())
        self._reported = time.monotonic()

    def restore_set_aside(self, done: int) -> None:
        """Bring back the model and metrics of step `done`, if a restart had set them aside."""

        def reaches(folder: Path) -> bool:
            return any(line["step"] >= done for line in read_records(folder / self._metrics.name))

        if not done or reaches(self._folder.path):
            return
        if aside := next(filter(reaches, sorted(self._folder.path.glob(f"{_EARLIER}*"))), None):
            self._set_aside()
            (aside / self._metrics.name).replace(self._metrics)
            aside.rename(self._folder.model)

    def close(self) -> None:
        if self._events is not None:
            with contextlib.suppress(OSError):  # A failed write has been reported already.
                self._events.close()

    def _keep_best(self, step: Step) -> None:
        run, folder = self._run, self._folder.model
        best_step, _ = best_validation(self.validations, run.best_by)
        # With nothing to validate on, the latest model is the best.
        if best_step in (None, step.number):
            run.save_model(step, folder)
        elif best_step == 0 and run.baseline and not self._has_saved_baseline:
            run.baseline.save_model(Step(0, run.baseline.model, {}, self._before, None), folder)
            self._has_saved_baseline = True

    def _samples(self) -> Any:
        if (samples := self._run.samples) is None:
            return None
        try:
            return msgspec.json.decode(self._folder.samples.read_bytes(), type=samples.kind)
        except (FileNotFoundError, msgspec.MsgspecError):
            return []

    def _set_aside(self) -> Path | None:
        """Move the model, if there is one, to a new folder, and its metrics into that."""
        if not (model := self._folder.model).exists():
            return None
        self._folder.samples.unlink(missing_ok=True)
        aside = model.rename(free_name(self._folder.path / _EARLIER))
        with contextlib.suppress(FileNotFoundError):
            self._metrics.rename(aside / self._metrics.name)
        return aside

    def _rewind(self, step: int) -> EventFile:
        if step == 1 and (aside := self._set_aside()):
            warn(f"With no checkpoint, the run starts again. Its earlier model is in {aside}.")
        self.restore_set_aside(step - 1)
        lines = [_validation_line(0, self._before)] if self._before else []
        lines += (line for line in read_records(self._metrics) if 0 < line["step"] < step)
        write_atomically(self._metrics, msgspec.json.Encoder().encode_lines(lines))
        self.validations = [line for line in lines if "loss" not in line]
        events = EventFile(self._folder.path)
        events.write(lines)
        return events


def read_validations(metrics: Path) -> Iterator[Line]:
    """The lines of metrics.jsonl that hold validation scores."""
    return (line for line in read_records(metrics) if "loss" not in line)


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


def scores_at(validations: Iterable[Line], step: int) -> dict[str, float]:
    """The scores of a step, if it was validated."""
    return next((_scores(x) for x in validations if x["step"] == step), {})


def _validation_line(step: int, scores: Mapping[str, float]) -> Line:
    return {"step": step} | {f"valid_{name}": value for name, value in scores.items()}


def _scores(line: Line) -> dict[str, float]:
    return {name.removeprefix("valid_"): value for name, value in line.items() if name != "step"}


def _wer(line: Line) -> float:
    """Above 100% it tells only how many words a model writes that are all wrong."""
    return min(line.get("valid_wer", 0), 1)
