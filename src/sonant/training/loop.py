"""The training loop."""

import itertools
import time
from collections.abc import Callable, Container, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import msgspec
from jax.sharding import Mesh

from sonant import checks
from sonant.batching import prefetch
from sonant.errors import UsageError, warn
from sonant.nn.batch_norm import batch_norms
from sonant.tasks import Task
from sonant.training.alarms import Alarms
from sonant.training.checkpoints import Checkpoints
from sonant.training.cluster import in_any_process
from sonant.training.feeding import feed
from sonant.training.mesh import AXES, Partition, make_mesh, partition_matrices
from sonant.training.optimizer import OptimizerConfig, build_optimizer, learning_rate
from sonant.training.step import Stepper


class Step(NamedTuple):
    """A finished optimiser step.

    Attributes:
        number: Counted from 1.
        model: The model after it. If it was validated it is on one device, and otherwise sharded.
        metrics: The task's terms, `gradient_norm`, `learning_rate`, and `seconds` of training.
        validation: The task's scores, if this step was validated.
        alarm: The warning that this step raised, if any.
    """

    number: int
    model: Any
    metrics: dict[str, float]
    validation: dict[str, float] | None
    alarm: str | None


def fit(
    model: Any,
    task: Task,
    optimizer: OptimizerConfig,
    *,
    steps: int,
    seed: int = 0,
    validate_every: int | None = None,
    validate_at: Container[int] = (),
    rate_factor: Callable[[str, float], float] = lambda name, done: 1.0,
    mesh: Mesh | None = None,
    partition: Partition = partition_matrices,
    accumulate: int = 1,
    checkpoints: Checkpoints | None = None,
    checkpoint_every: int | None = None,
    best_by: str | None = None,
    should_stop: Callable[[], bool] = lambda: False,
) -> Iterator[Step]:
    """Train `model`, yielding after each step.

    A step whose loss or gradient is not finite changes nothing, and is reported with its
    utterances. The last step is always validated.

    Args:
        model: A pytree, such as an Equinox module. Its float arrays are trained.
        task: The data and the objective.
        optimizer: How to update the weights.
        steps: The number of optimiser steps.
        seed: Keys the noise, together with the step and each utterance's id.
        validate_every: Steps between validations.
        validate_at: Steps to validate as well.
        rate_factor: Scales a weight's learning rate, given its name and the share of the steps
            that is done. 0 freezes it.
        mesh: From `make_mesh`. By default, every device is a replica.
        partition: How each weight, and its optimiser state, is split over the mesh.
        accumulate: Compute each batch in up to this many parts, one after another.
        checkpoints: The run resumes from the latest of these. It saves each step that is
            validated, once the caller has dealt with it. Each records `seed` and `optimizer`.
        checkpoint_every: Also save after this many steps.
        best_by: The validation score whose lowest value marks the best checkpoint.
        should_stop: Asked after each step. If it holds in any process, all save and stop.

    Raises:
        TrainingError: So many steps in a row were not finite, or had a fatal symptom, that the
            run is lost; or a checkpoint cannot be written or read.
        UsageError: The checkpoint is of a run with another seed, optimiser or `best_by`; or the
            task has scores and `best_by` is not among them, in which case that step is saved first.
    """
    if steps < 1:
        raise UsageError(f"steps must be at least 1, got {steps}.")
    checks.count("accumulate", accumulate)
    mesh = make_mesh((jax.device_count(), 1, 1)) if mesh is None else mesh
    checks.equal("the axes of mesh", mesh.axis_names, AXES)
    if accumulate > 1 and batch_norms(model):
        warn("Batch norm sees one part of the batch at a time, so accumulation changes the result.")
    stepper = Stepper(model, task, build_optimizer(optimizer), seed, mesh, partition)
    alarms = Alarms(task, optimizer.warmup_share * steps, steps)
    settings = _settings(seed, optimizer)
    check = partial(_check_same_run, settings=settings, best_by=best_by)
    saved = checkpoints.restore(stepper.template, check=check) if checkpoints else None
    if saved:
        done, state, position = saved
    else:
        done, state, position = 0, stepper.start(model), {"batches": 0, "seconds": 0}
    position["settings"] = settings
    unranked = position.pop("unranked_scores", None)
    if checkpoints and best_by and unranked:
        position["best_by"] = best_by
        checkpoints.save(done, state, metadata=position, score=unranked[best_by], overwrite=True)
    del model, saved
    started = time.monotonic() - position["seconds"]
    ahead = itertools.islice(task.batches(), position["batches"], max(done, steps))
    batches = prefetch((batch.ids_by_row, feed(batch, mesh, accumulate)) for batch in ahead)
    for number in range(done + 1, steps + 1):
        ids, parts = next(batches, (None, []))
        if ids is None:
            raise UsageError(f"The task's batches ended before step {number} of {steps}.")
        rate = learning_rate(optimizer, number, steps)
        factors = [rate_factor(name, number / steps) for name in stepper.names]
        state, terms = stepper(state, parts, number, rate, factors)
        metrics = {name: value.item() for name, value in jax.device_get(terms).items()}
        alarm = alarms.watch(number, metrics, [name for row in ids for name in row if name])
        metrics |= {"learning_rate": rate, "seconds": round(time.monotonic() - started, 3)}
        sound = not alarms.fatal_in_a_row
        is_due = number == steps or number in validate_at or _is_due(number, validate_every)
        validated = sound and is_due
        trained = stepper.local_model(state.model) if validated else stepper.model(state.model)
        validation = dict(task.validate(trained)) if validated else None
        yield Step(number, trained, metrics, validation, alarm)
        stopping = in_any_process(should_stop())
        if checkpoints and sound and (validated or stopping or _is_due(number, checkpoint_every)):
            position |= {"batches": number, "seconds": metrics["seconds"]}
            score = validation.get(best_by) if validation and best_by else None
            if score is not None:
                position["best_by"] = best_by
            elif validation and best_by:  # So that the corrected call can rank this step.
                position["unranked_scores"] = {name: float(x) for name, x in validation.items()}
            checkpoints.save(number, state, metadata=position, score=score)
        if validation and best_by and best_by not in validation:
            if checkpoints:
                checkpoints.wait()
            raise _unknown_score(best_by, validation, saved_step=number if checkpoints else None)
        if stopping:
            break
    if checkpoints:
        checkpoints.wait()


def _settings(seed: int, optimizer: OptimizerConfig) -> dict[str, Any]:
    """What a run must keep from its first step to its last, as JSON holds it."""
    fields = {f"optimizer.{name}": x for name, x in msgspec.structs.asdict(optimizer).items()}
    return {"seed": int(seed)} | {
        k: x if isinstance(x, str) else float(x) for k, x in fields.items()
    }


def _check_same_run(
    saved: Mapping[str, Any], *, settings: Mapping[str, Any], best_by: str | None
) -> None:
    """Refuse to resume under other settings than those that a checkpoint has recorded."""
    scores = saved.get("unranked_scores")
    if best_by and scores and best_by not in scores:
        raise _unknown_score(best_by, scores, saved_step=saved["batches"])
    before, now = dict(saved.get("settings", {})), dict(settings)
    if best_by and "best_by" in saved:  # Scores of two kinds cannot be ranked together.
        before["best_by"], now["best_by"] = saved["best_by"], best_by
    changes = [
        f"{name} was {before[name]!r} and is now {value!r}"
        for name, value in now.items()
        if before.get(name, value) != value
    ]
    if changes:
        raise UsageError(
            f"The checkpoint of step {saved['batches']} is of another run: {'; '.join(changes)}. "
            "Nothing was changed. To resume it, repeat its settings; for a new run, give a new "
            "folder."
        )


def _unknown_score(
    best_by: str, scores: Mapping[str, float], *, saved_step: int | None
) -> UsageError:
    saved = f" Step {saved_step} is saved, and the run resumes from it." if saved_step else ""
    return UsageError(
        f"best_by is {best_by!r}, which is not a score of the task. Give one of "
        f"{', '.join(map(repr, scores))}.{saved}"
    )


def _is_due(number: int, every: int | None) -> bool:
    return bool(every and number % every == 0)
