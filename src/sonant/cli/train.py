"""`sonant train`, `sonant pretrain` and `sonant train-voice`, and `sonant export` of a model."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

import sonant
from sonant.cli import options, process, terminal
from sonant.cli.options import count, option
from sonant.errors import UsageError


@dataclass(kw_only=True)
class TrainingOptions:
    """Each field is the argument of that name of `sonant.train` and its two relatives."""

    out: Annotated[Path, option("RUN", "A new folder, or a run to resume.")]
    settings: Annotated[
        list[str] | None, option("KEY=VALUE", "Change the recipe: model.size=144.", name="--set")
    ] = None
    valid: Annotated[Path | None, option("CORPUS", "Validate on this, and hold out nothing.")] = (
        None
    )
    steps: Annotated[int | None, count("By default it follows the size of the corpus.")] = None
    seed: Annotated[int | None, count("For weights, data order and noise.", minimum=0)] = None
    batch_seconds: options.BatchSeconds = None
    accumulate: Annotated[int | None, count("Compute each batch in N parts.")] = None
    pack: Annotated[bool, typer.Option("--pack", help="Put several utterances in a row.")] = False
    mesh: Annotated[str | None, option("REPLICA,DATA,MODEL", "The mesh of devices.")] = None
    checkpoint_every: Annotated[int | None, count("Steps between checkpoints.")] = None

    def parse(self) -> dict[str, Any]:
        """The checked values, as arguments of the Python API."""
        return vars(self) | {
            "settings": dict(map(_parse_setting, self.settings or [])),
            "mesh": None if self.mesh is None else _parse_mesh(self.mesh),
            "pack": self.pack or None,  # Without the flag, the recipe decides.
        }


@dataclass(kw_only=True)
class ClusterOptions:
    """How the processes of one job find each other."""

    coordinator: Annotated[
        str | None, option("HOST:PORT", "With several processes: the first's.")
    ] = None
    num_processes: Annotated[int | None, count("The number of processes.")] = None
    process_id: Annotated[int | None, count("This one's number, from 0.", minimum=0)] = None


def train(
    corpus: options.Corpora,
    *,
    weight: Annotated[
        list[float] | None, option("W", "One for each corpus: its share of the utterances drawn.")
    ] = None,
    init: Annotated[str | None, option("MODEL", "Adapt or fine-tune this model or hub id.")] = None,
    recipe: Annotated[
        str | None,
        option(
            "NAME|FILE.toml",
            "By default conformer-small; adapt for Parakeet and Whisper; finetune-cpu or finetune "
            "for wav2vec 2.0. For live recognition, conformer-streaming or lstm-streaming.",
        ),
    ] = None,
    subwords: Annotated[int | None, count("Write N SentencePiece tokens, not characters.")] = None,
    minutes: Annotated[float | None, option("N", "Fit the number of steps to this time.")] = None,
    noise: Annotated[Path | None, option("DIR", "Add these noises to the speech.")] = None,
    impulses: Annotated[Path | None, option("DIR", "Add these rooms' reverberation.")] = None,
    language: Annotated[
        str | None, option("CODE", "For adapt: that of the utterances that name none.")
    ] = None,
    training: TrainingOptions,
    cluster: ClusterOptions,
) -> None:
    """Train a recogniser, from scratch or from a model. Run it again to resume."""
    arguments = training.parse()
    arguments |= {"minutes": minutes, "noise": noise, "impulses": impulses, "language": language}
    arguments["weight"] = weight or None
    if subwords:
        arguments["settings"]["data.subwords"] = subwords
    _run(sonant.train, cluster, corpus=corpus, init=init, recipe=recipe, **arguments)


def pretrain(
    corpus: Annotated[
        Path,
        typer.Argument(metavar="CORPUS", help="A folder of recordings of any length, or a corpus."),
    ],
    *,
    init: Annotated[
        str | None, option("MODEL", "Start from this wav2vec 2.0 model or hub id.")
    ] = None,
    recipe: Annotated[
        str | None, option("NAME|FILE.toml", "pretrain-small, the default, or pretrain-base.")
    ] = None,
    training: TrainingOptions,
    cluster: ClusterOptions,
) -> None:
    """Pretrain wav2vec 2.0 on audio that has no transcripts. Run it again to resume."""
    _run(sonant.pretrain, cluster, corpus=corpus, init=init, recipe=recipe, **training.parse())


def train_voice(
    corpus: options.Corpus,
    *,
    language: Annotated[
        str | None, option("CODE", "For eSpeak NG's phonemes. By default, that of the corpus.")
    ] = None,
    letters: Annotated[
        bool, typer.Option("--letters", help="Read letters, which needs no eSpeak NG.")
    ] = False,
    lexicon: Annotated[
        Path | None,
        option("FILE", "Pronunciations, as the CMU dictionary has them.", readable=False),
    ] = None,
    init: Annotated[str | None, option("VOICE", "Start from this voice.")] = None,
    recipe: Annotated[str | None, option("NAME|FILE.toml", "The default is voice-small.")] = None,
    training: TrainingOptions,
    cluster: ClusterOptions,
) -> None:
    """Train text-to-speech on one speaker's sentences. Run it again to resume."""
    arguments = training.parse() | {"language": language, "letters": letters, "lexicon": lexicon}
    _run(sonant.train_voice, cluster, corpus=corpus, init=init, recipe=recipe, **arguments)


def export(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="A wav2vec 2.0, Parakeet or Whisper, or a run.")
    ],
    output: Annotated[Path, option("DIR", "A new or empty folder.")],
) -> None:
    """Write a model as a folder that Transformers loads."""
    print(f"The Transformers model is in {terminal.plain(sonant.export(model, output))}")


def _run(
    function: Callable[..., "sonant.TrainingResult"], cluster: ClusterOptions, **arguments: Any
) -> None:
    """Call a training function on the job's devices, print its result, and exit."""
    process.keep_freed_memory()
    process.quiet_checkpoint_logs()
    with process.training_devices(**vars(cluster)):
        with terminal.progress_bar() as progress:
            result = function(**arguments, progress=progress)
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


def _parse_mesh(mesh: str) -> list[int]:
    try:
        return [int(size) for size in mesh.split(",")]
    except ValueError:
        raise UsageError(f"--mesh takes REPLICA,DATA,MODEL, such as 1,4,2, not {mesh!r}.") from None


def _parse_setting(setting: str) -> tuple[str, Any]:
    """The value is read as TOML, or else as a bare string, since a shell removes quotes."""
    import tomllib

    key, equals, value = (part.strip() for part in setting.partition("="))
    if not (key and equals):
        raise UsageError(f"--set takes KEY=VALUE, such as model.size=144, not {setting!r}.")
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except (ValueError, RecursionError):
        return key, value
