"""`sonant pretrain`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import sonant
from sonant.cli import options, runs


def pretrain(
    corpus: Annotated[
        Path,
        typer.Argument(metavar="CORPUS", help="A folder of recordings of any length, or a corpus."),
    ],
    out: runs.Out,
    init: Annotated[
        str | None,
        typer.Option(metavar="MODEL", help="Go on from this wav2vec 2.0 model or hub id."),
    ] = None,
    recipe: Annotated[
        str | None,
        typer.Option(
            metavar="NAME|FILE.toml", help="pretrain-small, the default, or pretrain-base."
        ),
    ] = None,
    settings: runs.Settings = None,
    valid: runs.Valid = None,
    steps: runs.Steps = None,
    seed: runs.Seed = None,
    batch_seconds: options.BatchSeconds = None,
    accumulate: runs.Accumulate = None,
    pack: runs.Pack = False,
    mesh: runs.Mesh = None,
    checkpoint_every: runs.CheckpointEvery = None,
    coordinator: runs.Coordinator = None,
    num_processes: runs.NumProcesses = None,
    process_id: runs.ProcessId = None,
) -> None:
    """Pretrain wav2vec 2.0 on audio that has no transcripts. Run it again to resume."""
    changes, shape = runs.parse_settings(settings), runs.parse_mesh(mesh)
    call = partial(
        sonant.pretrain,
        corpus,
        out,
        init=init,
        recipe=recipe,
        settings=changes,
        valid=valid,
        steps=steps,
        seed=seed,
        batch_seconds=batch_seconds,
        accumulate=accumulate,
        pack=pack or None,
        mesh=shape,
        checkpoint_every=checkpoint_every,
    )
    runs.run(call, (coordinator, num_processes, process_id))
