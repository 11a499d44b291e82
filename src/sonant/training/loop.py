"""The training loop."""

import itertools
import time
from collections.abc import Callable, Container, Generator, Sequence
from numbers import Integral
from types import NoneType
from typing import Any, NamedTuple, get_args

import jax
import optax
from jax.sharding import Mesh

from sonant import checks
from sonant.errors import UsageError, warn
from sonant.nn.batch_norm import batch_norms
from sonant.tasks import Batch, Task
from sonant.threads import prefetch
from sonant.training.checkpoints import Checkpoints
from sonant.training.cluster import in_any_process
from sonant.training.mesh import AXES, Partition, make_mesh, partition_matrices, shard_batch
from sonant.training.monitor import Monitor
from sonant.training.optimizer import Optimizer, OptimizerConfig, build_optimizer, learning_rate
from sonant.training.resume import Checkpointer, unknown_score
from sonant.training.step import MatmulPrecision, Trainable, TrainStep, all_weights

RateFactor = Callable[[str, float], float]
"""Given a weight's name and the share of the steps that is done, a factor on its learning rate."""


def same_rate(name: str, done: float) -> float:
    return 1.0


class Step(NamedTuple):
    """A finished optimiser step.

    Attributes:
        number: Counted from 1.
        model: The whole model after it. If it was validated it is on one device, and else sharded.
        metrics: The task's terms, `gradient_norm`, `seconds` of training and, with an
            `OptimizerConfig`, `learning_rate`.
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
    optimizer: Optimizer,
    *,
    steps: int,
    seed: int = 0,
    validate_every: int | None = None,
    validate_at: Container[int] = (),
    trainable: Trainable = all_weights,
    rate_factor: RateFactor = same_rate,
    mesh: Mesh | None = None,
    partition: Partition = partition_matrices,
    accumulate: int = 1,
    matmul_precision: MatmulPrecision = "float32",
    checkpoints: Checkpoints | None = None,
    checkpoint_every: int | None = None,
    best_by: str | None = None,
    should_stop: Callable[[], bool] = lambda: False,
) -> Generator[Step, None, None]:
    """Train `model`, yielding after each step.

    A step whose loss or gradient is not finite changes nothing, and is reported with its
    utterances. The last step is always validated.

    Args:
        model: A pytree, such as an Equinox module. Its float arrays are its weights.
        task: The data and the objective.
        optimizer: An `OptimizerConfig`, or an Optax optimiser such as `optax.adam(1e-3)`.
        steps: The number of optimiser steps.
        seed: Keys the noise, together with the step and each utterance's id.
        validate_every: Steps between validations.
        validate_at: Steps to validate as well.
        trainable: Given a weight's name, whether to train it. The others are frozen: they get no
            gradient and no optimiser state, and checkpoints leave them out.
        rate_factor: Scales a weight's learning rate, given its name and the share of the steps
            that is done. 0 holds it still for that step, against weight decay too.
        mesh: From `make_mesh`. By default, every device is a replica.
        partition: How each weight, and its optimiser state, is split over the mesh.
        accumulate: Compute each batch in up to this many parts, one after another.
        matmul_precision: With "bfloat16", the operands of linear layers are rounded where the
            device multiplies those faster. Weights, sums and updates stay in float32.
        checkpoints: The run resumes from the latest of these. It saves each step that is
            validated, once the caller has dealt with it. Each records `seed` and `optimizer`.
        checkpoint_every: Also save after this many steps.
        best_by: The validation score whose lowest value marks the best checkpoint.
        should_stop: Asked after each step. If it holds in any process, all save and stop.

    Raises:
        TrainingError: So many steps in a row were not finite, or had a fatal symptom, that the
            run is lost; or a checkpoint cannot be written or read.
        UsageError: `trainable` selects no weight; or the checkpoint is of a run with another seed,
            optimiser, `best_by` or frozen weights; or the task has scores and `best_by` is not
            among them, in which case that step is saved first.
    """
    _check_types(**locals())
    if steps < 1:
        raise UsageError(f"steps must be at least 1, got {steps}.")
    checks.count("accumulate", accumulate)
    mesh = make_mesh((jax.device_count(), 1, 1)) if mesh is None else mesh
    checks.equal("the axes of mesh", mesh.axis_names, AXES)
    checks.member("matmul_precision", matmul_precision, get_args(MatmulPrecision))
    if accumulate > 1 and not all(norm.use_running for norm in batch_norms(model)):
        warn("Batch norm sees one part of the batch at a time, so accumulation changes the result.")
    train_step = TrainStep(
        model,
        task,
        build_optimizer(optimizer),
        seed=seed,
        mesh=mesh,
        partition=partition,
        trainable=trainable,
        matmul_precision=matmul_precision,
    )
    config = optimizer if isinstance(optimizer, OptimizerConfig) else None

    def load(batch: Batch) -> tuple[list[Sequence[str]], list[Any]]:
        wrong = f"what task.batches() yields, of type {type(batch).__name__},"
        checks.instance("batch", batch, Batch, description=wrong)
        return batch.ids_by_row, shard_batch(batch, mesh, accumulate)

    # A generator of its own, so that a wrong call is refused before the first step is asked for.
    def make_steps(model: Any) -> Generator[Step, None, None]:
        monitor = Monitor(
            task, warmup_steps=config.warmup_share * steps if config else 0, steps=steps
        )
        saver = checkpoints and Checkpointer(
            checkpoints, train_step, seed=seed, optimizer=optimizer, best_by=best_by
        )
        state, done, seconds = (saver and saver.resume()) or (train_step.initial_state(model), 0, 0)
        del model
        started = time.monotonic() - seconds
        ahead = itertools.islice(task.batches(), done, max(done, steps))
        batches = prefetch(map(load, ahead))

        for number in range(done + 1, steps + 1):
            ids, micro_batches = next(batches, (None, []))
            if ids is None:
                raise UsageError(f"The task's batches ended before step {number} of {steps}.")
            rate = learning_rate(config, number, steps) if config else 1.0
            factors = [rate_factor(name, number / steps) for name in train_step.names]
            state, terms = train_step(state, micro_batches, step=number, rate=rate, factors=factors)
            metrics = {name: value.item() for name, value in jax.device_get(terms).items()}
            alarm = monitor.check(number, metrics, [name for row in ids for name in row if name])
            seconds = round(time.monotonic() - started, 3)
            metrics |= ({"learning_rate": rate} if config else {}) | {"seconds": seconds}

            healthy = not monitor.fatal_in_a_row
            is_due = number == steps or number in validate_at or _is_due(number, validate_every)
            validated = healthy and is_due
            trained = train_step.local_model(state) if validated else train_step.model(state)
            validation = dict(task.validate(trained)) if validated else None
            yield Step(number, trained, metrics, validation, alarm)

            stopping = in_any_process(should_stop())
            if saver and healthy and (validated or stopping or _is_due(number, checkpoint_every)):
                saver.save(state, step=number, seconds=seconds, validation=validation)
            if validation and best_by and best_by not in validation:
                if checkpoints:
                    checkpoints.wait()
                raise unknown_score(best_by, validation, saved_step=number if checkpoints else None)
            if stopping:
                break
        if checkpoints:
            checkpoints.wait()

    return make_steps(model)


def _check_types(**arguments: Any) -> None:
    kinds: dict[str, Any] = {
        "optimizer": (OptimizerConfig, optax.GradientTransformation),
        **dict.fromkeys(("steps", "seed"), Integral),
        **dict.fromkeys(("validate_every", "checkpoint_every"), (Integral, NoneType)),
        **dict.fromkeys(("rate_factor", "partition", "should_stop"), Callable),
        "validate_at": Container,
        "mesh": (Mesh, NoneType),
        "checkpoints": (Checkpoints, NoneType),
        "best_by": (str, NoneType),
    }
    for name, kind in kinds.items():
        checks.instance(name, arguments[name], kind, error=UsageError)
    task = arguments["task"]
    methods = (getattr(task, name, None) for name in ("batches", "loss", "validate", "diagnose"))
    if isinstance(task, type) or not all(map(callable, methods)):
        given = f"the class {task.__name__}" if isinstance(task, type) else type(task).__name__
        raise UsageError(f"task must be an instance of a subclass of Task, not {given}.")


def _is_due(number: int, every: int | None) -> bool:
    return bool(every and number % every == 0)
