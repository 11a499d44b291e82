"""`sonant train`."""

from functools import partial
from typing import Annotated

import typer

import sonant
from sonant.cli import options, runs


def train(
    corpus: options.Corpus,
    out: runs.Out,
    init: Annotated[
        str | None, typer.Option(metavar="MODEL", help="Fine-tune this model or hub id.")
    ] = None,
    recipe: Annotated[
        str | None,
        typer.Option(
            metavar="NAME|FILE.toml",
            help="By default conformer-small or, with --init, finetune-cpu or finetune by device. "
            "For live recognition, conformer-streaming or lstm-streaming.",
        ),
    ] = None,
    settings: runs.Settings = None,
    valid: runs.Valid = None,
    steps: runs.Steps = None,
    seed: runs.Seed = None,
    subwords: Annotated[
        int | None, runs.count("Write N SentencePiece tokens, not characters.")
    ] = None,
    batch_seconds: options.BatchSeconds = None,
    accumulate: runs.Accumulate = None,
    pack: runs.Pack = False,
    mesh: runs.Mesh = None,
    checkpoint_every: runs.CheckpointEvery = None,
    coordinator: runs.Coordinator = None,
    num_processes: runs.NumProcesses = None,
    process_id: runs.ProcessId = None,
) -> None:
    """Train a CTC recogniser, from scratch or from a model. Run it again to resume."""
    changes, shape = runs.parse_settings(settings), runs.parse_mesh(mesh)
    call = partial(
        sonant.train,
        corpus,
        out,
        init=init,
        recipe=recipe,
        settings=changes | ({"data.subwords": subwords} if subwords else {}),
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
