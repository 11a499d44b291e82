"""From a corpus to a trained recogniser."""

import os
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import jax
import msgspec
from jax.sharding import Mesh

from sonant.core.compiler import keep_compiled_programs
from sonant.errors import TrainingError, warn
from sonant.files import read_records
from sonant.pipelines.journal import BEST_BY, Journal, best_validation
from sonant.pipelines.preparation import Prepared, Sources, prepare
from sonant.pipelines.recordings import Progress, no_progress
from sonant.pipelines.run_folder import RunFolder
from sonant.store import StoredModel, save_model
from sonant.store.card import model_card
from sonant.training import Checkpoints, Step, fit, make_mesh
from sonant.training.cluster import explaining_lost_processes, is_first_process, together
from sonant.training.signals import StopSignals

# Up to this many trained weights, every device holds them all unless a mesh is given.
_REPLICATED_WEIGHTS = 10_000_000
_MAX_STEPS_WITHOUT_AUDIO = 25


class TrainingResult(msgspec.Struct, frozen=True):
    """A finished run.

    Attributes:
        model: The model folder, for `sonant.load`.
        steps: The number of optimiser steps.
        validation: That model's `wer` and `cer` on the validation utterances, if there were any.
        failed: The ids of utterances whose audio could not be read.
        best_step: The step that the model is from.
        resumed_from: The number of steps that had been made before this call.
        summary: One line on what was trained.
    """

    model: Path
    steps: int
    validation: dict[str, float]
    failed: tuple[str, ...]
    best_step: int
    resumed_from: int
    summary: str


def train(
    corpus: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    init: str | os.PathLike[str] | None = None,
    recipe: str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    valid: str | os.PathLike[str] | None = None,
    steps: int | None = None,
    seed: int | None = None,
    batch_seconds: float | None = None,
    accumulate: int | None = None,
    pack: bool | None = None,
    mesh: Sequence[int] | None = None,
    checkpoint_every: int | None = None,
    progress: Progress = no_progress,
) -> TrainingResult:
    """Train a CTC recogniser. The same call again resumes it.

    On Ctrl-C or SIGTERM it saves, and then raises `KeyboardInterrupt` or `SystemExit`.

    Args:
        corpus: Recordings with transcripts.
        out: The run folder: new, empty, or that of the run to resume.
        init: A model to fine-tune: what `sonant.load` takes, or a wav2vec 2.0 with no CTC head.
        recipe: The name of a built-in recipe, or a TOML file. The default follows `init` and the
            device.
        settings: Changes to the recipe, such as `{"optimizer.learning_rate": 1e-3}`.
        valid: A corpus to validate on. Without one, a share of `corpus` is held out.
        steps: The number of optimiser steps. By default it follows the size of the corpus.
        seed: Decides the initial weights, the order of the data and the noise.
        batch_seconds: The audio in a logical batch, padding included.
        accumulate: Compute each batch in this many parts.
        pack: Put several utterances in each row.
        mesh: The (replica, data, model) sizes of the mesh of devices.
        checkpoint_every: Steps between checkpoints, beside those at each validation.
        progress: Called with the stage, how much of it is done, and its total.
    """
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
    sources = Sources(corpus, valid, init, recipe, {**(settings or {}), **given})
    keep_compiled_programs()
    with explaining_lost_processes(), RunFolder(Path(out)) as run:
        job = prepare(sources, run, progress)
        resumed_from = _run(job, run, progress)
        with together():
            if is_first_process():
                run.cache().clear()
        best_step, scores = best_validation(read_records(run.metrics))
    failed, summary = tuple(job.problems.failed), job.start.summary
    best_step = best_step or job.steps
    return TrainingResult(
        run.path / "model", job.steps, scores, failed, best_step, resumed_from, summary
    )


def _run(job: Prepared, run: RunFolder, progress: Progress) -> int:
    """Make and record the steps that remain. Returns the number that had been made before."""
    mesh, first, done, without_audio, status = default_mesh(job), None, 0, 0, ""
    facts = job.facts | {"Mesh": ",".join(map(str, mesh.devices.shape))}
    journal = Journal(
        run.path, lambda step: _save_model(job, step, run.path / "model"), facts, job.problems
    )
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
                    journal.record(step, job.task.heard)
                if step.validation:
                    status = f", valid CER {step.validation['cer']:.1%}"
                progress(f"Training: loss {step.metrics['loss']:.3f}{status}", done, job.steps)
        except TrainingError:
            if is_first_process():  # The report helps to find out why, if the disk can take it.
                with suppress(OSError):
                    run.write_problems(job.problems.found.copy())
                    journal.report()
            raise
        with together():
            run.write_problems(job.problems.found)
            if is_first_process():
                journal.report()
    if first and done < job.steps:
        warn(f"Stopped and saved after {done:,} of {job.steps:,} steps. The same command resumes.")
        raise stop.exception()
    return first - 1 if first else job.steps


def _steps(
    job: Prepared, mesh: Mesh, checkpoints: Checkpoints, stop: StopSignals
) -> Generator[Step, None, None]:
    config = job.config
    rate = config.optimizer.learning_rate * job.start.rate_share
    yield from fit(
        job.start.split.upper,
        job.task,
        msgspec.structs.replace(config.optimizer, learning_rate=rate),
        steps=job.steps,
        seed=config.seed,
        validate_every=-(-job.steps // config.length.validations),
        rate_factor=job.start.rate_factor,
        mesh=mesh,
        accumulate=config.layout.accumulate,
        checkpoints=checkpoints,
        checkpoint_every=config.layout.checkpoint_every,
        best_by=BEST_BY,
        should_stop=stop,
    )


def default_mesh(job: Prepared) -> Mesh:
    if job.config.layout.mesh:
        return make_mesh(job.config.layout.mesh)
    if sum(leaf.size for leaf in jax.tree.leaves(job.start.split.upper)) <= _REPLICATED_WEIGHTS:
        return make_mesh((jax.device_count(), 1, 1))
    if jax.default_backend() == "cpu" and jax.process_count() == 1:
        return make_mesh((1, 1, 1))  # XLA spreads products of this size over the cores itself.
    # Weights are split among the devices of a host, whose links are the fastest.
    return make_mesh((jax.process_count(), jax.local_device_count(), 1))


def _save_model(job: Prepared, step: Step, folder: Path) -> None:
    network = job.start.split.join(step.model)
    weights = sum(leaf.size for leaf in jax.tree.leaves(network))
    rows = {
        "Network": f"{type(network).__name__}, {weights:,} weights",
        "Sample rate": f"{network.config.sample_rate:,} Hz",
        **job.facts,
        "Steps": f"{step.number:,} of {job.steps:,}",
    } | {f"Validation {k.upper()}": f"{v:.2%}" for k, v in (step.validation or {}).items()}
    save_model(
        StoredModel(network, job.start.vocabulary, job.start.normalizer), folder, model_card(rows)
    )
