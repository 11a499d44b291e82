"""`sonant train`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import sonant
from sonant.cli import options, process, terminal
from sonant.errors import UsageError
from sonant.pipelines.defaults import DEFAULT_RECIPE


def train(
    corpus: options.Corpus,
    out: Annotated[Path, typer.Option(metavar="RUN", help="A new folder for the run.")],
    recipe: Annotated[
        str, typer.Option(metavar="NAME|FILE.toml", help="A built-in recipe, or your own.")
    ] = DEFAULT_RECIPE,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change the recipe: model.size=144."),
    ] = None,
    valid: Annotated[
        Path | None,
        typer.Option(metavar="CORPUS", help="Validate on this, and hold out nothing."),
    ] = None,
    steps: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="By default it follows the size of the corpus."),
    ] = None,
    seed: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="For weights, data order and noise.")
    ] = None,
    batch_seconds: options.BatchSeconds = None,
) -> None:
    """Train a CTC recogniser from scratch."""
    process.keep_freed_memory()
    process.make_cores_devices()
    with terminal.progress_bar() as progress:
        result = sonant.train(
            corpus,
            out,
            recipe=recipe,
            settings=dict(_parse_setting(setting) for setting in settings or []),
            valid=valid,
            steps=steps,
            seed=seed,
            batch_seconds=batch_seconds,
            progress=progress,
        )
    print(f"Trained for {result.steps:,} steps. The model is in {terminal.plain(result.model)}")
    if result.validation:
        print(f"Validation: WER {result.validation['wer']:.2%}  CER {result.validation['cer']:.2%}")
    else:
        print("It was not validated: nothing with words was held out, and there is no --valid.")
    raise typer.Exit(int(bool(result.failed)))


def _parse_setting(setting: str) -> tuple[str, Any]:
    """The value is TOML, or else a bare string, since a shell takes the quotes away."""
    import tomllib

    key, equals, value = (part.strip() for part in setting.partition("="))
    if not (key and equals):
        raise UsageError(f"--set takes KEY=VALUE, such as model.size=144, not {setting!r}.")
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key, value
