"""From a corpus to a trained recogniser."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sonant.pipelines.job import Sources
from sonant.pipelines.preparation import prepare
from sonant.pipelines.recordings import Progress, no_progress
from sonant.pipelines.running import TrainingResult, run_job, with_options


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
    options = steps, seed, batch_seconds, accumulate, pack, mesh, checkpoint_every
    sources = Sources(corpus, valid, init, recipe, with_options(settings, *options))
    return run_job(lambda run: prepare(sources, run, progress), Path(out), progress)
