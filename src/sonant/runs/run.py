"""Making the steps of a prepared run, whatever its task, and recording them in its folder."""

import os
import time
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import jax
import msgspec
import numpy as np
from jax.sharding import Mesh

from sonant.core.compiler import enable_compile_cache
from sonant.corpus.mixture import Mixture
from sonant.errors import TrainingError, collecting_warnings, note, warn
from sonant.records import Progress
from sonant.reports.training import describe_scores
from sonant.reports.verdict import Command
from sonant.runs.budget import fit_to_deadline
from sonant.runs.folder import RunFolder
from sonant.runs.log import best_validation, read_validations, scores_at
from sonant.runs.logger import Logger
from sonant.runs.prepared import PreparedRun, Sources
from sonant.signals import StopSignals
from sonant.store.memory import release_freed_memory
from sonant.training import Checkpoints, fit, make_mesh
from sonant.training.cluster import explaining_lost_processes, is_first_process, together
from sonant.weights.tensors import named_weights

# Up to this many trained weights, every device holds them all unless a mesh is given.
_REPLICATED_WEIGHTS = 10_000_000
_MAX_STEPS_WITHOUT_AUDIO = 25
_RECIPE_KEYS = {
    "steps": "length.steps",
    "seed": "seed",
    "batch_seconds": "data.batch_seconds",
    "accumulate": "layout.accumulate",
    "pack": "layout.pack",
    "checkpoint_every": "layout.checkpoint_every",
    "mesh": "layout.mesh",
}

_Prepare = Callable[[Sources, RunFolder, Progress], PreparedRun]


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


def run_training(
    name: str,
    prepare: _Prepare,
    *,
    out: str | os.PathLike[str],
    settings: Mapping[str, Any] | None,
    progress: Progress,
    **arguments: Any,
) -> TrainingResult:
    """The command `name`. The keywords are its arguments: recipe keys, or fields of `Sources`."""
    if arguments["mesh"] is not None:
        arguments["mesh"] = make_mesh(arguments["mesh"]).devices.shape
    command = _command(name, arguments | {"out": out}, settings or {})
    options = {key: arguments.pop(own) for own, key in _RECIPE_KEYS.items()}
    given = {key: value for key, value in options.items() if value is not None}
    sources = Sources(settings={**(settings or {}), **given}, command=command, **arguments)
    return complete_run(prepare, sources, out=Path(out), progress=progress)


def complete_run(
    prepare: _Prepare, sources: Sources, *, out: Path, progress: Progress
) -> TrainingResult:
    """Lock the folder `out`, prepare a run in it, and make the steps that remain."""
    started = time.monotonic()
    enable_compile_cache()
    with (
        explaining_lost_processes(),
        collecting_warnings() as warnings,
        RunFolder(out) as folder,
    ):
        run = prepare(sources, folder, progress)
        before = _validate_baseline(run, folder, progress)
        release_freed_memory()  # Such as that of the float32 weights of `--init`.
        mesh = default_mesh(run)
        if sources.minutes and not run.steps:
            deadline = started + 60 * sources.minutes
            run = fit_to_deadline(run, folder, mesh=mesh, deadline=deadline, progress=progress)
        logger = Logger(
            folder, run, mesh=mesh, before=before, command=sources.command, warnings=warnings
        )
        resumed_from = _make_steps(run, folder, mesh=mesh, logger=logger, progress=progress)
        with together():
            if is_first_process():
                folder.cache().clear()
        best_step, scores = best_validation(logger.validations, run.best_by)
    return TrainingResult(
        model=folder.model,
        steps=run.steps,
        validation=scores,
        failed=tuple(folder.problems.failed),
        best_step=run.steps if best_step is None else best_step,
        resumed_from=resumed_from,
        summary=run.facts["Training"],
        initial_validation=before,
        final_validation=scores_at(logger.validations, run.steps),
        validation_data=run.facts["Validation data"],
    )


def _command(name: str, arguments: dict[str, Any], settings: Mapping[str, Any]) -> Command:
    corpus, mesh, weight = arguments.pop("corpus"), arguments["mesh"], arguments.get("weight")
    arguments["mesh"] = mesh and ",".join(map(str, mesh))
    arguments["weight"] = None if weight is None else np.ravel(weight).tolist()
    return Command(name, Mixture.of(corpus).corpora, arguments, settings)


def default_mesh(run: PreparedRun) -> Mesh:
    """The mesh of the recipe, or else one that suits the number of weights that a step uses."""
    if run.config.layout.mesh:
        return make_mesh(run.config.layout.mesh)
    # Gradients cross the frozen layers that lie among adapters.
    skips_frozen = getattr(run.config.data, "cache", False) and not getattr(
        run.config, "adapt", None
    )
    weights = named_weights(run.model)
    used = (each for name, each in weights.items() if run.trainable(name) or not skips_frozen)
    if sum(each.size for each in used) <= _REPLICATED_WEIGHTS:
        return make_mesh((jax.device_count(), 1, 1))
    if jax.default_backend() == "cpu" and jax.process_count() == 1:
        return make_mesh((1, 1, 1))  # XLA spreads matmuls of this size over the cores itself.
    # Weights are split among the devices of a host, whose links are the fastest.
    return make_mesh((jax.process_count(), jax.local_device_count(), 1))


def _validate_baseline(run: PreparedRun, folder: RunFolder, progress: Progress) -> dict[str, float]:
    """The scores that a step has to beat. A run of format 1 goes on without any, as it began."""
    if (baseline := run.baseline) is None or folder.is_format_1:
        return {}
    progress("Validating --init", 0, 1)
    recorded = scores_at(read_validations(folder.metrics), 0)
    if scores := recorded or dict(baseline.validate(baseline.model)):
        note(f"Before training: {describe_scores(scores)}.")
    return scores


def _make_steps(
    run: PreparedRun, folder: RunFolder, *, mesh: Mesh, logger: Logger, progress: Progress
) -> int:
    """Make and log the steps that remain. Returns the number that had been made before."""
    config, total, stop = run.config, run.steps, StopSignals()
    rate = config.optimizer.learning_rate * run.rate_scale
    checkpoints = Checkpoints(folder.path / "checkpoints", keep=config.layout.keep_checkpoints)
    steps = fit(
        run.model,
        run.task,
        msgspec.structs.replace(config.optimizer, learning_rate=rate),
        steps=total,
        seed=config.seed,
        validate_every=-(-total // config.length.validations),
        validate_at=run.validate_at,
        trainable=run.trainable,
        rate_factor=run.rate_factor,
        mesh=mesh,
        accumulate=config.layout.accumulate,
        matmul_precision=config.matmul_precision,
        checkpoints=checkpoints,
        checkpoint_every=config.layout.checkpoint_every,
        best_by=run.best_by,
        should_stop=stop,
    )
    first, done, without_audio, status = None, 0, 0, ""
    progress("Compiling", 0, total)
    with stop, checkpoints, closing(logger), closing(steps):
        try:
            for step in steps:
                first, done = first or step.number, step.number
                if (done - first).bit_count() <= 1:  # Ever more rarely, as compiling is.
                    release_freed_memory()
                without_audio = 0 if step.metrics["audio_seconds"] else without_audio + 1
                if without_audio >= min(_MAX_STEPS_WITHOUT_AUDIO, total):
                    raise TrainingError(
                        f"No audio could be read for the steps up to {done:,}: see the warnings. "
                        "Once it can be, the same command resumes."
                    )
                logger.log(step)
                if step.validation:
                    status = f", valid {describe_scores(step.validation)}"
                progress(f"Training: loss {step.metrics['loss']:.3f}{status}", done, total)
        except TrainingError as error:
            if is_first_process():  # The report helps to find out why, if the disk can take it.
                with suppress(OSError):
                    folder.write_problems()
                    logger.report("failed", str(error))
            raise
        with together():
            folder.write_problems()
            if is_first_process():
                if first is None:
                    logger.restore_set_aside(total)
                logger.report("stopped" if first and done < total else "finished")
    if first and done < total:
        warn(f"Stopped and saved after {done:,} of {total:,} steps. The same command resumes.")
        raise stop.exception()
    return first - 1 if first else total
