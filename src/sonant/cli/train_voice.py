"""`sonant train-voice`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import sonant
from sonant.cli import options, runs


def train_voice(
    corpus: options.Corpus,
    out: runs.Out,
    lexicon: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Pronunciations, as the CMU dictionary has them.", readable=False
        ),
    ] = None,
    init: Annotated[
        str | None,
        typer.Option(metavar="VOICE", help="Go on from this voice."),
    ] = None,
    recipe: Annotated[
        str | None,
        typer.Option(metavar="NAME|FILE.toml", help="The default is voice-small."),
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
    """Train text-to-speech on one speaker's sentences. Run it again to resume."""
    changes, shape = runs.parse_settings(settings), runs.parse_mesh(mesh)
    call = partial(
        sonant.train_voice,
        corpus,
        out,
        lexicon=lexicon,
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
