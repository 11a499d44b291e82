"""Arguments and options that several commands share.

A dataclass here is a group of options, with one for each field. A command takes the whole group as
one parameter, so a new field is a new option of every command that has the group.
"""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import sonant
from sonant.errors import UsageError
from sonant.formats import SUFFIXES
from sonant.formats.layout import Layout


def option(metavar: str, help: str, *, name: str | None = None, **settings: Any) -> Any:
    """An option that takes a value.

    It is named after its parameter, unless `name` is given. Give it too if the metavar is that name
    in capitals, which Typer would take as the option's spelling.
    """
    return typer.Option(*filter(None, [name]), metavar=metavar, help=help, **settings)


def count(help: str, minimum: int = 1) -> Any:
    return option("N", help, min=minimum)


def input_path(metavar: str, help: str, **settings: Any) -> Any:
    """An argument that names an input. The code that reads it reports any fault, not Typer."""
    return typer.Argument(metavar=metavar, help=help, readable=False, **settings)


_CORPUS_HELP = (
    "A JSON Lines, NeMo or Lhotse manifest; a CSV or TSV with a header; an LJSpeech, LibriSpeech "
    "or Kaldi folder; Parquet or tar shards; or a folder of audio with .txt or .lab files."
)
Corpus = Annotated[Path, input_path("CORPUS", _CORPUS_HELP)]
Corpora = Annotated[list[Path], input_path("CORPUS...", _CORPUS_HELP)]
_MODEL_HELP = (
    "A short name from `sonant models`, a hub id, or the folder of a model or a run. "
    "By default $SONANT_MODEL, or else parakeet; to align English, wav2vec2."
)
Model = Annotated[str | None, option("MODEL", _MODEL_HELP, name="--model")]
BatchSeconds = Annotated[float | None, option("S", "The audio in a batch, padding included.")]
Formats = Annotated[
    list[str] | None,
    option(
        "|".join(SUFFIXES),
        "Text, JSON with word times, subtitles, CTM or Praat's. Several need --output-dir.",
        name="--format",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
PauseSeconds = Annotated[float, option("S", "The pause that ends a phrase.")]


def parse_formats(given: list[str] | None, default: str) -> list[str]:
    """The values of `--format`, which may be repeated, or list several with commas."""
    names = [name.strip().lower() for each in given or [default] for name in each.split(",")]
    if unknown := [name for name in names if name not in SUFFIXES]:
        raise UsageError(f"--format takes {', '.join(SUFFIXES)}, and not {unknown[0]!r}.")
    return list(dict.fromkeys(names))


@dataclass(kw_only=True)
class InferenceOptions:
    """How a recogniser's network runs. Each field is the argument of that name of `sonant.load`."""

    precision: Annotated[
        Literal["float32", "bfloat16", "int8"] | None,
        typer.Option(help="By default int8 for Parakeet and Whisper on a CPU, or else float32."),
    ] = None
    batch_seconds: BatchSeconds = None

    def given(self) -> dict[str, Any]:
        """The options that are on the command line. The Python API has the others' defaults."""
        return {name: value for name, value in vars(self).items() if value not in (None, [])}

    def load(self, model: str | None, **arguments: Any) -> "sonant.Recognizer":
        """Load a recogniser with these options. Unlike `sonant.load`, it refuses a voice."""
        from sonant.loading import load_recognizer

        return load_recognizer(model, **self.given(), **arguments)


@dataclass(kw_only=True)
class SearchOptions(InferenceOptions):
    """Adds the options of every command that decodes audio to text."""

    language: Annotated[str | None, option("CODE", "The language that is spoken, such as de.")] = (
        None
    )
    vad: Annotated[
        bool | None,
        typer.Option(
            "--vad/--no-vad", help="Skip non-speech, as Parakeet and Whisper do by default."
        ),
    ] = None
    task: Annotated[
        Literal["transcribe", "translate"] | None,
        typer.Option(case_sensitive=False, help="Whisper can translate into English."),
    ] = None
    prompt: Annotated[
        str | None, option("TEXT", "What Whisper takes to come before the speech.")
    ] = None
    fallback: Annotated[
        bool | None,
        typer.Option("--fallback/--no-fallback", help="Whisper tries an unsure window again."),
    ] = None
    lm: Annotated[
        Path | None,
        option("FILE.arpa", "An n-gram language model.", readable=False),
    ] = None
    beam: Annotated[int | None, option("N", "Use beam search, with N hypotheses.")] = None
    hotwords: Annotated[
        list[str] | None,
        option("WORD", "A word or phrase to favour. Repeatable.", name="--hotword"),
    ] = None


@dataclass(kw_only=True)
class RecognitionOptions(SearchOptions):
    """Adds the language model's weights, which all those commands but `check` take."""

    lm_weight: Annotated[float | None, option("W", "The language model's weight.")] = None
    word_bonus: Annotated[float | None, option("B", "Added for each word, with --lm.")] = None
    unknown_penalty: Annotated[
        float | None, option("P", "Charged for each word that --lm lacks.")
    ] = None


@dataclass(kw_only=True)
class AudioOptions:
    """Which channels, of which audio track, are read from a file."""

    channels: Annotated[
        str, option("mix|split|N", "Mix them, keep them apart, or take one, from 0.")
    ] = "mix"
    track: Annotated[
        str | None, option("N|LANGUAGE", "The audio track, from 0. By default, a player's.")
    ] = None

    def parse(self) -> dict[str, Any]:
        """The checked values, as arguments of the Python API."""
        from sonant.audio import parse_channels, parse_track

        return {"channels": parse_channels(self.channels), "track": parse_track(self.track)}


@dataclass(kw_only=True)
class PartOptions:
    """Which part of a recording is read."""

    start: Annotated[str | None, option("TIME", "Start here: seconds, or such as 1:30.")] = None
    end: Annotated[str | None, option("TIME", "Stop here.")] = None

    def parse(self) -> dict[str, Any]:
        """The checked values, as arguments of the Python API."""
        from sonant.audio.options import parse_time
        from sonant.audio.recording import AudioSelection

        AudioSelection.parse("mix", None, self.start, self.end)
        return {name: parse_time(value, f"--{name}") for name, value in vars(self).items()}


@dataclass(kw_only=True)
class OutputOptions:
    """Where results are written, and how subtitles are laid out."""

    output_dir: Annotated[
        Path | None,
        option("DIR", "Write a file for each recording here. Finished ones are skipped."),
    ] = None
    line_width: Annotated[int, option("N", "The columns in a line of subtitles.")] = (
        Layout.line_width
    )
    max_lines: Annotated[int, option("N", "The lines in a subtitle.")] = Layout.max_lines
    cue_seconds: Annotated[float, option("S", "The longest that it lasts.")] = Layout.cue_seconds
    reading_speed: Annotated[float, option("N", "Columns that are read in a second.")] = (
        Layout.reading_speed
    )
    cue_gap: Annotated[float, option("S", "The least time between subtitles.")] = Layout.cue_gap

    def layout(self, *, keep_lines: bool = False) -> Layout:
        limits = {name: value for name, value in vars(self).items() if name != "output_dir"}
        return Layout(keep_lines=keep_lines, **limits)


def expand_groups(command: Callable[..., None]) -> Callable[..., None]:
    """`command` with a parameter for each field of its groups, since Typer knows no groups."""
    groups: dict[str, Any] = {}
    expanded: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        if dataclasses.is_dataclass(parameter.annotation):
            groups[name] = parameter.annotation
            expanded += inspect.signature(groups[name]).parameters.values()
        else:
            expanded.append(parameter)

    @functools.wraps(command)
    def call(**values: Any) -> None:
        for name, group in groups.items():
            fields = {field.name: values.pop(field.name) for field in dataclasses.fields(group)}
            values[name] = group(**fields)
        command(**values)

    call.__signature__ = inspect.Signature(expanded)  # type: ignore[attr-defined]
    call.__annotations__ = {parameter.name: parameter.annotation for parameter in expanded}
    return call
