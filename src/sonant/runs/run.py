"""Making the steps of a prepared run, whatever its task, and recording them in its folder."""

from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import jax
import msgspec
from jax.sharding import Mesh

from sonant.core.compiler import keep_compiled_programs
from sonant.errors import TrainingError, note, warn
from sonant.files import read_records
from sonant.records import Progress
from sonant.reports.training import describe_scores
from sonant.runs.folder import RunFolder
from sonant.runs.logger import Journal, best_validation, scores_at
from sonant.runs.prepared import Job
from sonant.signals import StopSignals
from sonant.training import Checkpoints, Step, fit, make_mesh
from sonant.training.cluster import explaining_lost_processes, is_first_process, together

# Up to this many trained weights, every device holds them all unless a mesh is given.
_REPLICATED_WEIGHTS = 10_000_000
_MAX_STEPS_WITHOUT_AUDIO = 25


class TrainingResult(msgspec.Struct, frozen=True):
    """A finished run.

    Attributes:
        model: The model folder, for `sonant.load`.
        steps: The number of optimiser steps.
        validation: That model's scores on the validation utterances, if there were any: a
            recogniser's `wer` and `cer`, or those of another task, such as `accuracy`.
        failed: The ids of utterances whose audio could not be read.
        best_step: The step that the model is from. It is 0 if none beat `init`, which is then kept.
        resumed_from: The number of steps that had been made before this call.
        summary: One line on what was trained.
        initial_validation: The scores of `init` on the same utterances, if it could be scored.
        final_validation: Those of the last step, whether or not it was the best.
        validation_data: What those utterances are, and how they were chosen.
    """

    model: Path
    steps: int
    validation: dict[str, float]
    failed: tuple[str, ...]
    best_step: int
    resumed_from: int
    summary: str
    initial_validation: dict[str, float] = {}
    final_validation: dict[str, float] = {}
    validation_data: str = ""


def with_options(
    settings: Mapping[str, Any] | None,
    steps: int | None,
    seed: int | None,
    batch_seconds: float | None,
    accumulate: int | None,
    pack: bool | None,
    mesh: Sequence[int] | None,
    checkpoint_every: int | None,
) -> dict[str, Any]:
    """Changes to a recipe, with those that have an option of their own."""
    options = {
        "length.steps": steps,
        "seed": seed,
        "data.batch_seconds": batch_seconds,
        "layout.accumulate": accumulate,
        "layout.pack": pack,
        "layout.checkpoint_every": checkpoint_every,
    }
    if mesh is not None:
        options["layout.mesh"] = make_mesh(mesh).devices.shape  # type: ignore[assignment]
    given = {key: value for key, value in options.items() if value is not None}
    return {**(settings or {}), **given}


def run_job(prepare: Callable[[RunFolder], Job], out: Path, progress: Progress) -> TrainingResult:
    """Hold the folder `out`, prepare a job in it, and make the steps that remain."""
    keep_compiled_programs()
    with explaining_lost_processes(), RunFolder(out) as run:
        job = prepare(run)
        before = _validate_baseline(job, run, progress)
        resumed_from = _run(job, run, before, progress)
        with together():
            if is_first_process():
                run.cache().clear()
        best_step, scores = best_validation(read_records(run.metrics), job.best_by)
    return TrainingResult(
        model=run.path / "model",
        steps=job.steps,
        validation=scores,
        failed=tuple(job.problems.failed),
        best_step=job.steps if best_step is None else best_step,
        resumed_from=resumed_from,
        summary=job.summary,
        initial_validation=before,
        final_validation=scores_at(read_records(run.metrics), job.steps),
        validation_data=job.facts["Validation data"],
    )


def _validate_baseline(job: Job, run: RunFolder, progress: Progress) -> dict[str, float]:
    """The scores that a step has to beat. A run of format 1 goes on without any, as it began."""
    if job.baseline is None or run.format_version == 1:
        return {}
    progress("Validating --init", 0, 1)
    scores = scores_at(read_records(run.metrics), 0) or dict(job.baseline.validate())
    if scores:
        note(f"Before training: {describe_scores(scores)}.")
    return scores


def _run(job: Job, run: RunFolder, before: dict[str, float], progress: Progress) -> int:
    """Make and record the steps that remain. Returns the number that had been made before."""
    mesh, first, done, without_audio, status = default_mesh(job), None, 0, 0, ""
    facts = {"Mesh": ",".join(map(str, mesh.devices.shape))}
    journal = Journal(run.path, job, facts=facts, before=before)
    checkpoints = Checkpoints(run.path / "checkpoints", keep=job.config.layout.keep_checkpoints)
    progress("Compiling", 0, job.steps)
    with (
        StopSignals() as stop,
        checkpoints,
        closing(journal),
        closing(_steps(job, mesh, checkpoints, stop)) as steps,
    ):
        try:
            for step in steps:
                first, done = first or step.number, step.number
                without_audio = 0 if step.metrics["audio_seconds"] else without_audio + 1
                if without_audio >= min(_MAX_STEPS_WITHOUT_AUDIO, job.steps):
                    raise TrainingError(
                        f"No audio could be read for the steps up to {done:,}: see the warnings. "
                        "Once it can be, the same command resumes."
                    )
                if is_first_process():
                    journal.record(step)
                if step.validation:
                    status = f", valid {describe_scores(step.validation)}"
                progress(f"Training: loss {step.metrics['loss']:.3f}{status}", done, job.steps)
        except TrainingError as error:
            if is_first_process():  # The report helps to find out why, if the disk can take it.
                with suppress(OSError):
                    run.write_problems(job.problems.found.copy())
                    journal.report(stopped_by=str(error))
            raise
        with together():
            run.write_problems(job.problems.found)
            if is_first_process():
                journal.catch_up(done or job.steps)
                journal.report()
    if first and done < job.steps:
        warn(f"Stopped and saved after {done:,} of {job.steps:,} steps. The same command resumes.")
        raise stop.exception()
    return first - 1 if first else job.steps


def _steps(
    job: Job, mesh: Mesh, checkpoints: Checkpoints, stop: StopSignals
) -> Generator[Step, None, None]:
    config = job.config
    rate = config.optimizer.learning_rate * job.rate_share
    yield from fit(
        job.model,
        job.task,
        msgspec.structs.replace(config.optimizer, learning_rate=rate),
        steps=job.steps,
        seed=config.seed,
        validate_every=-(-job.steps // config.length.validations),
        validate_at=job.validate_at,
        rate_factor=job.rate_factor,
        mesh=mesh,
        accumulate=config.layout.accumulate,
        checkpoints=checkpoints,
        checkpoint_every=config.layout.checkpoint_every,
        best_by=job.best_by,
        should_stop=stop,
    )


def default_mesh(job: Job) -> Mesh:
    if job.config.layout.mesh:
        return make_mesh(job.config.layout.mesh)
    if sum(leaf.size for leaf in jax.tree.leaves(job.model)) <= _REPLICATED_WEIGHTS:
        return make_mesh((jax.device_count(), 1, 1))
    if jax.default_backend() == "cpu" and jax.process_count() == 1:
        return make_mesh((1, 1, 1))  # XLA spreads products of this size over the cores itself.
    # Weights are split among the devices of a host, whose links are the fastest.
    return make_mesh((jax.process_count(), jax.local_device_count(), 1))
