"""Timing a few steps of a run, to find how many fit a budget of time."""

import time
from collections.abc import Callable
from statistics import fmean, median
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from sonant.tasks import Task
from sonant.training.cluster import in_any_process
from sonant.training.mesh import shard_batch
from sonant.training.step import TrainStep

_FEWEST_STEPS, _MOST_STEPS = 2, 200


class Pace(NamedTuple):
    """Each is in seconds.

    Attributes:
        step: With the loading of its batch.
        first_load: What a batch takes more while its features are not yet cached.
        first_call: What a step takes more when its shape is new.
    """

    step: float
    first_load: float
    first_call: float
    validation: float


def measure_pace(
    train_step: TrainStep, model: Any, task: Task, *, mesh: Mesh, accumulate: int, seconds: float
) -> Pace:
    """Make steps for about `seconds`, beside compiling, and throw their result away."""
    state, shapes = train_step.initial_state(model), set[tuple[Any, ...]]()
    steps, loads, calls = list[float](), list[float](), list[float]()

    def step(batches: list[Any]) -> Any:
        nonlocal state
        factors = [1.0] * len(train_step.names)
        state, _ = train_step(state, batches, step=1, rate=0.0, factors=factors)
        return state

    for batch in task.batches():
        cold, _ = _timed(shard_batch, batch, mesh, accumulate)
        warm, batches = _timed(shard_batch, batch, mesh, accumulate)
        shape = tuple(leaf.shape for leaf in jax.tree.leaves(batches))
        first = None if shape in shapes else _timed(step, batches)[0]
        shapes.add(shape)
        own = _timed(step, batches)[0]
        steps.append(own + warm)
        loads.append(max(cold - warm, 0))
        calls += [] if first is None else [max(first - own, 0)]
        is_enough = len(steps) >= _FEWEST_STEPS and sum(steps) > seconds
        if in_any_process(is_enough or len(steps) == _MOST_STEPS):
            break
    model = train_step.local_model(state)
    validation, _ = _timed(task.validate, model)
    # The first compiles and fills a cache, so a second is a better guide, if there is time for one.
    if in_any_process(validation < seconds):
        validation, _ = _timed(task.validate, model)
    # Some of the first loads compile too.
    return Pace(fmean(steps), median(loads), median(calls), validation)


def steps_within(
    seconds: float, pace: Pace, *, per_epoch: int, shapes: int, validations: int
) -> int:
    """How many steps fit, with their validations. It may be 0."""
    left = seconds - shapes * pace.first_call - validations * pace.validation
    in_first_epoch = left / (pace.step + pace.first_load)
    return int(np.max([0, in_first_epoch, (left - per_epoch * pace.first_load) / pace.step]))


def _timed(function: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    started = time.monotonic()
    result = jax.block_until_ready(function(*arguments))
    return time.monotonic() - started, result
