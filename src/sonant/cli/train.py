"""`sonant train`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import sonant
from sonant.cli import options, process, terminal
from sonant.errors import UsageError


def _count(help: str, least: int = 1) -> Any:
    return typer.Option(metavar="N", min=least, help=help)


def train(
    corpus: options.Corpus,
    out: Annotated[Path, typer.Option(metavar="RUN", help="A new folder, or a run to resume.")],
    init: Annotated[
        str | None, typer.Option(metavar="MODEL", help="Fine-tune this model or hub id.")
    ] = None,
    recipe: Annotated[
        str | None,
        typer.Option(
            metavar="NAME|FILE.toml",
            help="conformer-small or, with --init, finetune-cpu or finetune by device.",
        ),
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change the recipe: model.size=144."),
    ] = None,
    valid: Annotated[
        Path | None,
        typer.Option(metavar="CORPUS", help="Validate on this, and hold out nothing."),
    ] = None,
    steps: Annotated[int | None, _count("By default it follows the size of the corpus.")] = None,
    seed: Annotated[int | None, _count("For weights, data order and noise.", 0)] = None,
    subwords: Annotated[int | None, _count("Write N SentencePiece tokens, not characters.")] = None,
    batch_seconds: options.BatchSeconds = None,
    accumulate: Annotated[int | None, _count("Compute each batch in N parts.")] = None,
    pack: Annotated[bool, typer.Option("--pack", help="Put several utterances in a row.")] = False,
    mesh: Annotated[
        str | None, typer.Option(metavar="REPLICA,DATA,MODEL", help="The mesh of devices.")
    ] = None,
    checkpoint_every: Annotated[int | None, _count("Steps between checkpoints.")] = None,
    coordinator: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="With several processes: the first's.")
    ] = None,
    num_processes: Annotated[int | None, _count("The number of processes.")] = None,
    process_id: Annotated[int | None, _count("This one's number, from 0.", 0)] = None,
) -> None:
    """Train a CTC recogniser, from scratch or from a model. Run it again to resume."""
    changes = dict(_parse_setting(setting) for setting in settings or [])
    shape = None if mesh is None else _parse_mesh(mesh)
    process.keep_freed_memory()
    process.quiet_checkpoint_logs()
    with process.training_devices(coordinator, num_processes, process_id):
        with terminal.progress_bar() as progress:
            result = sonant.train(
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
                progress=progress,
            )
        print(_summary(result))
    raise typer.Exit(int(bool(result.failed)))


def _summary(result: "sonant.TrainingResult") -> str:
    lines = [f"{result.summary}: {result.steps:,} steps."]
    if result.resumed_from == result.steps:
        lines.append("The run had finished already. To train on, raise --steps.")
    elif result.resumed_from:
        lines.append(f"It was resumed after step {result.resumed_from:,}.")
    if result.validation:
        rates = f"WER {result.validation['wer']:.2%}  CER {result.validation['cer']:.2%}"
        lines.append(f"Validation: {rates}, at step {result.best_step:,}, which was the best.")
    else:
        lines.append(
            "It was not validated: nothing with words was held out, and there is no --valid."
        )
    model, report = map(terminal.plain, (result.model, result.model.with_name("report.html")))
    return "\n".join([*lines, f"The model is in {model}, and the report in {report}"])


def _parse_mesh(mesh: str) -> list[int]:
    try:
        return [int(size) for size in mesh.split(",")]
    except ValueError:
        raise UsageError(f"--mesh takes REPLICA,DATA,MODEL, such as 1,4,2, not {mesh!r}.") from None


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
