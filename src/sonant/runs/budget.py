"""Fitting the number of a run's steps to `--minutes`.

It is chosen once, before the first step, and recorded. So the schedule never depends on the clock,
and the run resumes exactly.
"""

import time

import numpy as np
from jax.sharding import Mesh

from sonant.errors import note, warn
from sonant.records import Progress
from sonant.runs.folder import RunFolder
from sonant.runs.prepared import PreparedRun
from sonant.training.cluster import is_first_process, sum_over_processes
from sonant.training.mesh import partition_matrices
from sonant.training.optimizer import build_optimizer
from sonant.training.pace import measure_pace, steps_within
from sonant.training.step import TrainStep

_TIMED_SHARE, _MOST_TIMED_SECONDS = 0.02, 60
# The rest is for checkpoints and the report, and for a machine that slows down.
_PLANNED_SHARE = 0.93
_FEWEST_STEPS, _MOST_STEPS = 10, 2**31 - 1


def fit_to_deadline(
    run: PreparedRun, folder: RunFolder, *, mesh: Mesh, deadline: float, progress: Progress
) -> PreparedRun:
    """The run with as many steps as end by `deadline`, a time of `time.monotonic`."""
    config, batches = run.config, run.batches
    assert batches is not None
    progress("Timing a few steps", 0, 1)
    train_step = TrainStep(
        run.model,
        run.task,
        build_optimizer(config.optimizer),
        seed=config.seed,
        mesh=mesh,
        partition=partition_matrices,
        trainable=run.trainable,
        matmul_precision=config.matmul_precision,
    )
    pace = measure_pace(
        train_step,
        run.model,
        run.task,
        mesh=mesh,
        accumulate=config.layout.accumulate,
        seconds=min(_TIMED_SHARE * (deadline - time.monotonic()), _MOST_TIMED_SECONDS),
    )
    steps = steps_within(
        _PLANNED_SHARE * (deadline - time.monotonic()),
        pace,
        per_epoch=batches.per_epoch,
        shapes=len(batches.lengths),
        validations=config.length.validations,
    )
    # Every process takes the first one's count.
    own = np.array([min(steps, _MOST_STEPS) * is_first_process()], np.int32)
    if (steps := int(sum_over_processes(own)[0])) < _FEWEST_STEPS:
        steps = _FEWEST_STEPS
        warn(
            f"--minutes leaves too little time to train. The run makes {steps} steps, and is late."
        )
    else:
        note(f"At {pace.step:.2g} s a step, --minutes has room for {steps:,} steps.")
    folder.set_steps(steps, config)
    run.facts["Steps"] = f"{steps:,}"  # The model's card reads the same facts.
    return run._replace(steps=steps)
