"""What the commands that train have in common: their options, and how a run is made and told."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

import sonant
from sonant.cli import process, terminal
from sonant.errors import UsageError


def count(help: str, least: int = 1) -> Any:
    return typer.Option(metavar="N", min=least, help=help)


Out = Annotated[Path, typer.Option(metavar="RUN", help="A new folder, or a run to resume.")]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change the recipe: model.size=144."),
]
Valid = Annotated[
    Path | None, typer.Option(metavar="CORPUS", help="Validate on this, and hold out nothing.")
]
Steps = Annotated[int | None, count("By default it follows the size of the corpus.")]
Seed = Annotated[int | None, count("For weights, data order and noise.", 0)]
Accumulate = Annotated[int | None, count("Compute each batch in N parts.")]
Pack = Annotated[bool, typer.Option("--pack", help="Put several utterances in a row.")]
Mesh = Annotated[
    str | None, typer.Option(metavar="REPLICA,DATA,MODEL", help="The mesh of devices.")
]
CheckpointEvery = Annotated[int | None, count("Steps between checkpoints.")]
Coordinator = Annotated[
    str | None, typer.Option(metavar="HOST:PORT", help="With several processes: the first's.")
]
NumProcesses = Annotated[int | None, count("The number of processes.")]
ProcessId = Annotated[int | None, count("This one's number, from 0.", 0)]


def run(
    call: Callable[..., "sonant.TrainingResult"],
    cluster: tuple[str | None, int | None, int | None],
) -> None:
    """Make `call(progress=...)` on this job's devices, print its result and exit.

    Args:
        cluster: The coordinator, the number of processes and this one's id.
    """
    process.keep_freed_memory()
    process.quiet_checkpoint_logs()
    with process.training_devices(*cluster):
        with terminal.progress_bar() as progress:
            result = call(progress=progress)
        print(_summary(result))
    raise typer.Exit(int(bool(result.failed)))


def _summary(result: "sonant.TrainingResult") -> str:
    from sonant.reports.training import describe_scores

    lines = [f"{result.summary}: {result.steps:,} steps."]
    if result.resumed_from == result.steps:
        lines.append("The run had finished already. To train on, raise --steps.")
    elif result.resumed_from:
        lines.append(f"It was resumed after step {result.resumed_from:,}.")
    if result.validation:
        lines.append(f"Validation data: {result.validation_data}.")
    if result.initial_validation:
        lines.append(f"Before training: {describe_scores(result.initial_validation)}.")
    if result.best_step == 0:
        lines.append(
            f"After training: {describe_scores(result.final_validation)}. No step beat --init, so "
            "that is kept, untrained. More speech or a lower optimizer.learning_rate may help."
        )
    elif result.validation:
        rates = describe_scores(result.validation)
        lines.append(f"Validation: {rates}, at step {result.best_step:,}, which was the best.")
    else:
        lines.append(
            "It was not validated: nothing to score was held out, and there is no --valid."
        )
    model, report = map(terminal.plain, (result.model, result.model.with_name("report.html")))
    return "\n".join([*lines, f"The model is in {model}, and the report in {report}"])


def parse_mesh(mesh: str | None) -> list[int] | None:
    try:
        return None if mesh is None else [int(size) for size in mesh.split(",")]
    except ValueError:
        raise UsageError(f"--mesh takes REPLICA,DATA,MODEL, such as 1,4,2, not {mesh!r}.") from None


def parse_settings(settings: list[str] | None) -> dict[str, Any]:
    return dict(map(_parse_setting, settings or []))


def _parse_setting(setting: str) -> tuple[str, Any]:
    """The value is TOML, or else a bare string, since a shell takes the quotes away."""
    import tomllib

    key, equals, value = (part.strip() for part in setting.partition("="))
    if not (key and equals):
        raise UsageError(f"--set takes KEY=VALUE, such as model.size=144, not {setting!r}.")
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except (ValueError, RecursionError):
        return key, value
