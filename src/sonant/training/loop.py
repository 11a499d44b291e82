"""The training loop."""

import itertools
import time
from collections.abc import Callable, Container, Iterator
from typing import Any, NamedTuple

import jax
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
            validated, once the caller has dealt with it.
        checkpoint_every: Also save after this many steps.
        best_by: The validation score whose lowest value marks the best checkpoint.
        should_stop: Asked after each step. If it holds in any process, all save and stop.

    Raises:
        TrainingError: So many steps in a row were not finite, or had a fatal symptom, that the
            run is lost; or a checkpoint cannot be written.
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
    saved = checkpoints.restore(stepper.template) if checkpoints else None
    if saved:
        done, state, position = saved
    else:
        done, state, position = 0, stepper.start(model), {"batches": 0, "seconds": 0}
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
            position = {"batches": number, "seconds": metrics["seconds"]}
            score = validation.get(best_by) if validation and best_by else None
            checkpoints.save(number, state, metadata=position, score=score)
        if stopping:
            break
    if checkpoints:
        checkpoints.wait()


def _is_due(number: int, every: int | None) -> bool:
    return bool(every and number % every == 0)
