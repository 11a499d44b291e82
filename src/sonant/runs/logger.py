"""What a command's run writes beside its log: its best model and its validation samples."""

import contextlib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import msgspec
from jax.sharding import Mesh

from sonant.errors import warn
from sonant.files import free_name, read_records, write_atomically
from sonant.reports.training import describe_scores
from sonant.reports.verdict import Command
from sonant.runs.folder import RunFolder
from sonant.runs.log import Line, TrainingLog, best_validation, validation_line
from sonant.runs.prepared import PreparedRun
from sonant.training import Step

_EARLIER = "model.earlier"


class Logger(TrainingLog):
    """`before` has the scores of the run's baseline, which count as those of step 0."""

    def __init__(
        self,
        folder: RunFolder,
        run: PreparedRun,
        *,
        mesh: Mesh,
        before: dict[str, float],
        command: Command | None,
        warnings: Collection[str],
    ) -> None:
        facts = (
            ({"Command": command.line()} if command else {})
            | run.facts
            | {"Mesh": ",".join(map(str, mesh.devices.shape))}
        )
        if before:
            facts["Before training"] = describe_scores(before)
        super().__init__(folder.path, facts=facts, best_by=run.best_by)
        self._folder, self._run, self._warnings = folder, run, warnings
        rate = run.config.optimizer.learning_rate
        self._outcome = self._outcome._replace(
            valid_words=run.valid_words, command=command, learning_rate=rate
        )
        self._before, self._has_saved_baseline = before, False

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

    def _validated(self, step: Step) -> None:
        self._keep_best(step)
        samples = self._run.samples.update(step, self._samples()) if self._run.samples else []
        write_atomically(self._folder.samples, msgspec.json.encode(samples))

    def _problems(self) -> Mapping[str, str]:
        return self._folder.problems.by_id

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

    def _before_first(self, step: int) -> list[Line]:
        if step == 1 and (aside := self._set_aside()):
            warn(f"With no checkpoint, the run starts again. Its earlier model is in {aside}.")
        self.restore_set_aside(step - 1)
        return [validation_line(0, self._before)] if self._before else []
