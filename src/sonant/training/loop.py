"""The training loop."""

import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax

from sonant.batching import prefetch
from sonant.errors import UsageError
from sonant.tasks import Task
from sonant.training.alarms import Alarms
from sonant.training.optimizer import OptimizerConfig, build_optimizer, learning_rate
from sonant.training.step import Stepper


class Step(NamedTuple):
    """A finished optimiser step.

    Attributes:
        number: Counted from 1.
        model: The model after it.
        metrics: The task's terms, `gradient_norm`, `learning_rate`, and `seconds` since the start.
        validation: The task's scores, if this step was validated.
    """

    number: int
    model: Any
    metrics: dict[str, float]
    validation: dict[str, float] | None


def fit(
    model: Any,
    task: Task,
    optimizer: OptimizerConfig,
    *,
    steps: int,
    seed: int = 0,
    validate_every: int | None = None,
    devices: Sequence[jax.Device] | None = None,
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
        devices: Those that share out the rows of each batch. By default, all local ones.

    Raises:
        TrainingError: So many steps in a row were not finite that the run is lost.
    """
    if steps < 1:
        raise UsageError(f"steps must be at least 1, got {steps}.")
    stepper = Stepper(task, build_optimizer(optimizer), seed, devices or jax.local_devices())
    alarms = Alarms(task, optimizer.warmup_share * steps)
    state, started = stepper.start(model), time.monotonic()
    batches = prefetch((batch.ids_by_row, stepper.place(batch)) for batch in task.batches())
    for number in range(1, steps + 1):
        ids, placed = next(batches, (None, None))
        if ids is None:
            raise UsageError(f"The task's batches ended before step {number} of {steps}.")
        rate = learning_rate(optimizer, number, steps)
        state, terms = stepper(state, placed, number, rate)
        metrics = {name: value.item() for name, value in jax.device_get(terms).items()}
        alarms.watch(number, metrics, [name for row in ids for name in row])
        metrics |= {"learning_rate": rate, "seconds": round(time.monotonic() - started, 3)}
        validation = None
        if number == steps or (validate_every and number % validate_every == 0):
            on_one_device = jax.tree.map(lambda leaf: leaf.addressable_data(0), state.model)
            validation = dict(task.validate(stepper.model(on_one_device)))
        yield Step(number, stepper.model(state.model), metrics, validation)
