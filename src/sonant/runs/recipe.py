"""Recipes: everything that decides a training run, as TOML.

A run's recipe is merged from layers, each on top of those before: the built-in defaults, the model
of `--init`, the recipe that the user names, and single settings such as `model.size=144`.
"""

import difflib
import os
import re
import tomllib
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Generic, TypeVar

import msgspec
from msgspec import Meta

from sonant import checks
from sonant.errors import UsageError
from sonant.kernels.matmul import Precision
from sonant.models.dctts.model import DCTTSConfig
from sonant.models.family import NetworkConfig, config_class, family_of, head_of
from sonant.models.fastpitch.model import FastPitchConfig, FastPitchLayers
from sonant.models.sizes import Count
from sonant.models.wav2vec2.fine_tuning import FineTuningConfig
from sonant.models.wav2vec2.pretraining import QuantizerConfig
from sonant.store.voice import StoredVoice
from sonant.tasks.pretraining import ObjectiveConfig
from sonant.tasks.voice import VoiceLossConfig
from sonant.text import Normalizer
from sonant.training import OptimizerConfig
from sonant.training.step import MatmulPrecision

_BUILT_IN = Path(__file__).parent / "recipes"
_FROM_SCRATCH, _PRETRAINING, _VOICE = "conformer-small", "pretrain-small", "voice-small"
_ADAPT = "adapt"
_ONLY_WITH_FIT = "The family {} has no recipe for this. Train it in Python, with fit."
# A built-in recipe that holds only what it changes in another.
_BASES = {"finetune-small": ("finetune-cpu",)}

_MAX_CHARACTERS = 100_000
_MAX_LINE_CHARACTERS = 2_000  # tomllib needs memory by the square of a dotted key's length.

_Model = TypeVar("_Model", bound=NetworkConfig)
_Name = str | os.PathLike[str] | None
_Tables = dict[str, Any]
_Steps = Annotated[int, Meta(ge=1, lt=2**31)]
_Share = Annotated[float, Meta(ge=0, le=1)]
_Factor = Annotated[float, Meta(gt=0, le=1_000)]
_Decibels = Annotated[float, Meta(ge=-30, le=100)]


class BatchConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    batch_seconds: Annotated[float, Meta(gt=0, le=100_000)]
    num_shapes: Annotated[int, Meta(ge=1, le=32)]
    max_seconds: Annotated[float, Meta(gt=0, le=600)]
    valid_share: Annotated[float, Meta(ge=0, le=0.5)]


class DataConfig(BatchConfig, frozen=True):
    speeds: Annotated[
        tuple[Annotated[float, Meta(ge=0.5, le=2)], ...], Meta(min_length=1, max_length=16)
    ]
    cache: bool


class TextDataConfig(DataConfig, frozen=True):
    subwords: Annotated[int, Meta(ge=0, le=32_768)]
    edge_share: _Share = 0
    noise_share: _Share = 0
    noise_snr: tuple[_Decibels, _Decibels] = (0, 20)
    impulse_share: _Share = 0

    def __post_init__(self) -> None:
        checks.at_most("the first of data.noise_snr", *self.noise_snr, other_name="the second")


class AdaptConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """The recipe `adapt` explains each field."""

    rank: Annotated[int, Meta(ge=0, le=1_024)]
    frozen_share: _Share
    decoder: bool
    strength: Annotated[float, Meta(gt=0, le=1)]
    precision: Precision
    restyle: bool
    language: str
    time_mask_rate: _Share
    time_mask_span: Count
    channel_mask_rate: _Share
    channel_mask_span: Count
    seq2seq_length_scale: _Factor
    seq2seq_strength: Annotated[float, Meta(gt=0, le=1)]
    new_head_kept_share: _Share
    new_head_frozen_share: _Share
    new_head_rate_scale: _Factor
    head_rate_factor: _Factor
    new_head_length_scale: _Factor
    new_head: bool | None = None


class CropConfig(DataConfig, frozen=True):
    min_seconds: Annotated[float, Meta(ge=0.1, le=300)]
    skip_silence: bool

    def __post_init__(self) -> None:
        checks.at_most("data.min_seconds", self.min_seconds, self.max_seconds / 2)


class WarmUpConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    frozen_share: Annotated[float, Meta(ge=0, le=1)]
    thaw_share: Annotated[float, Meta(ge=0, le=1)]
    rate_factor: Annotated[float, Meta(gt=0, le=1_000)]


class LayoutConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    mesh: tuple[int, ...]
    accumulate: Annotated[int, Meta(ge=1, le=4_096)]
    pack: bool
    checkpoint_every: _Steps
    keep_checkpoints: _Steps


class LengthConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    epochs_per_minute: Annotated[float, Meta(gt=0, le=1e6)]
    max_epochs: Annotated[float, Meta(gt=0, le=1e6)]
    min_steps: _Steps
    max_steps: _Steps
    validations: _Steps
    steps: _Steps | None = None

    def total_steps(self, minutes: float, steps_per_epoch: int, scale: float = 1.0) -> int:
        epochs = min(self.epochs_per_minute * minutes, self.max_epochs)
        wanted = max(self.min_steps, round(epochs * steps_per_epoch))
        return self.steps or min(max(1, round(scale * wanted)), self.max_steps)


class Recipe(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """What the recipe of every task has. The built-in recipes explain each key."""

    seed: Annotated[int, Meta(ge=0, lt=2**32)]
    length: LengthConfig
    layout: LayoutConfig
    optimizer: OptimizerConfig
    matmul_precision: MatmulPrecision


class RecognitionRecipe(Recipe, Generic[_Model], frozen=True):
    data: TextDataConfig
    text: Normalizer
    model: _Model
    finetune: FineTuningConfig | None = None
    adapt: AdaptConfig | None = None


class PretrainingRecipe(Recipe, Generic[_Model], frozen=True):
    data: CropConfig
    model: _Model
    quantizer: QuantizerConfig
    objective: ObjectiveConfig
    warm_up: WarmUpConfig


class VoiceTextConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    english_numbers: bool
    letters: bool
    language: str


class StudentConfig(FastPitchLayers, frozen=True):
    """The recipe `voice-small` explains each field."""

    teacher_share: Annotated[float, Meta(gt=0, le=100)]
    cut_share: _Share


class VoiceRecipe(Recipe, frozen=True):
    data: BatchConfig
    text: VoiceTextConfig
    loss: VoiceLossConfig
    model: DCTTSConfig
    student: StudentConfig | None = None

    @property
    def student_model(self) -> FastPitchConfig:
        """Its mel frames and its vocoder are those of [model]."""
        assert self.student is not None
        fields = msgspec.structs.asdict(self.model) | msgspec.structs.asdict(self.student)
        return FastPitchConfig(**{key: fields[key] for key in FastPitchConfig.__struct_fields__})


def load_recipe(
    name: _Name,
    settings: Mapping[str, Any],
    init: NetworkConfig | None = None,
    *,
    window_seconds: float | None = None,
) -> RecognitionRecipe:
    """A built-in recipe or a TOML file, with `settings` such as `{"model.size": 144}` on top.

    What a file leaves out comes from the default recipe. That is the one for training from scratch
    or, given the config of `--init`, the one that its family names. A file with the table [adapt]
    builds on `adapt`, for any family. `window_seconds` is the most audio that `--init` takes.
    """
    own = _read_named(name, command="train", default=_FROM_SCRATCH)
    tables, defaults = _read_tables(_find(_FROM_SCRATCH)), [_FROM_SCRATCH]
    if init is not None:
        tables["model"] = msgspec.to_builtins(init)
        if (recipe_for := family_of(init).recipe) is None:
            raise UsageError(_ONLY_WITH_FIT.format(family_of(init).name))
        default = _ADAPT if "adapt" in own else recipe_for(init)
        for each in (*_BASES.get(default, ()), default):
            changes = _read_tables(_find(each))
            if "type" in changes.get("model", {}):  # A whole new model, which `init` replaces.
                del changes["model"]
            _merge(tables, changes)
            defaults.append(each)
    _check_tables({*own, *(key.partition(".")[0] for key in settings)}, tables, defaults[-1])
    if name and _find(name) == _find(_FROM_SCRATCH) and tables.keys() & {"finetune", "adapt"}:
        raise UsageError(f"{name} is for a Conformer. With this --init, use {defaults[-1]}.")
    if window_seconds:
        tables["data"]["max_seconds"] = min(tables["data"]["max_seconds"], window_seconds)
    _merge(tables, own)
    recipe = _with_settings(tables, settings, kind=RecognitionRecipe, name=name, defaults=defaults)
    if init is not None and type(recipe.model) is not type(init):
        raise UsageError("model.type must stay that of --init.")
    if head_of(recipe.model).kind == "attention":
        raise UsageError(_ONLY_WITH_FIT.format(family_of(recipe.model).name))
    if init is None and head_of(recipe.model).kind == "seq2seq":
        family = family_of(recipe.model).name
        raise UsageError(f"A {family} cannot be trained from scratch. Give one as --init.")
    if window_seconds and recipe.data.max_seconds > window_seconds:
        raise UsageError(
            f"--init takes at most {window_seconds:g} s at once, so data.max_seconds cannot be "
            f"{recipe.data.max_seconds:g}. Cut longer recordings up with `sonant align --clips`."
        )
    return recipe


def _check_tables(given: Container[str], tables: _Tables, default: str) -> None:
    """Refuse a table of the user's that belongs to another kind of run."""
    if "finetune" in given and "adapt" in tables:
        raise UsageError(
            f"[finetune] is for wav2vec 2.0, and this run has the recipe {_ADAPT}. To train every "
            "weight, give --recipe finetune-full."
        )
    if "finetune" in given and "finetune" not in tables:
        raise UsageError("Fine-tuning needs a wav2vec 2.0 model to start from. Give one as --init.")
    if "adapt" in given and "adapt" not in tables:
        raise UsageError(
            f"[adapt] and --language are for the recipe {_ADAPT}, and this run has {default}. Give "
            f"a model as --init, and --recipe {_ADAPT}."
        )


def load_pretraining_recipe(
    name: _Name, settings: Mapping[str, Any], init: tuple[Any, QuantizerConfig | None] | None = None
) -> PretrainingRecipe:
    """As `load_recipe`. `init` has the configs of the initial model and of its quantiser, if any.

    What a file leaves out comes from `pretrain-small`. Its learning rates would wreck a large
    model, so one with a learned front end gets those of `pretrain-further`.
    """
    own = _read_named(name, command="pretrain", default=_PRETRAINING)
    tables = _read_tables(_find(_PRETRAINING))
    if init is not None:
        network, quantizer = init
        if not network.filterbank:
            _merge(tables, _read_tables(_find("pretrain-further")))
        if name and _find(name).parent == _BUILT_IN:  # It gives `init` its dropouts, not its shape.
            _merge(tables, own)
            own = {}
        dropouts = {key: rate for key, rate in tables["model"].items() if key.endswith("dropout")}
        tables["model"] = msgspec.to_builtins(network) | dropouts
        tables["quantizer"] = msgspec.to_builtins(quantizer) or tables["quantizer"]
    _merge(tables, own)
    recipe = _with_settings(
        tables, settings, kind=PretrainingRecipe, name=name, defaults=[_PRETRAINING]
    )
    if (family := family_of(recipe.model)).pretraining is None:
        raise UsageError(f"A {family.name} cannot be pretrained. Change the recipe's model.type.")
    return recipe


def load_voice_recipe(
    name: _Name, settings: Mapping[str, Any], init: StoredVoice | None, *, has_student: bool = True
) -> VoiceRecipe:
    """As `load_recipe`. What a file leaves out comes from `init`, and else from `voice-small`.

    Without `has_student`, the teacher is the voice.
    """
    own = _read_named(name, command="train-voice", default=_VOICE)
    tables = _read_tables(_find(_VOICE))
    fixed = {} if init is None else _fixed_by(init)
    if not has_student:
        del tables["student"]
        if any(key.startswith("student") for key in settings):
            raise UsageError("This voice is a DC-TTS, and has no [student]. Train a new one.")
        own.pop("student", None)
    _merge(tables, fixed)
    _merge(tables, own)
    recipe = _with_settings(tables, settings, kind=VoiceRecipe, name=name, defaults=[_VOICE])
    for table, keys in fixed.items():
        if changed := [key for key, value in keys.items() if tables[table][key] != value]:
            is_option = changed[0] in ("language", "letters")
            key = f"--{changed[0]}" if is_option else f"{table}.{changed[0]}"
            raise UsageError(f"{key} must stay that of --init.")
    return recipe


def _fixed_by(init: StoredVoice) -> _Tables:
    """The keys that follow from a voice's weights and symbols."""
    symbols, config = init.symbols, init.network.config
    text = {"english_numbers": symbols.english_numbers, "language": symbols.language or ""}
    fixed = {"text": text | {"letters": not (symbols.language or symbols.lexicon)}}
    for key, value in msgspec.to_builtins(config).items():
        is_students = (
            isinstance(config, FastPitchConfig) and key in FastPitchLayers.__struct_fields__
        )
        if "dropout" not in key:
            fixed.setdefault("student" if is_students else "model", {})[key] = value
    return fixed


def command_of(tables: Container[str]) -> str | None:
    """The command that a recipe is for, if it has a table that only those of one command have."""
    commands = {
        "objective": "pretrain",
        "loss": "train-voice",
        "finetune": "train",
        "adapt": "train",
    }
    return next((command for table, command in commands.items() if table in tables), None)


@contextmanager
def refusing_impossible(table: str) -> Iterator[None]:
    """Blame a table of the recipe for a `ValueError` from the layers that it describes."""
    try:
        yield
    except ValueError as error:
        raise UsageError(f"The recipe's {table} is impossible: {error}.") from error


def _read_named(name: _Name, *, command: str, default: str) -> _Tables:
    """The tables of the recipe that the user names. Naming the command's default adds none."""
    if not name or (path := _find(name)) == _find(default):
        return {}
    tables = _read_tables(path)
    found, text = command_of(tables), tables.get("text")
    if found is None and isinstance(text, dict):
        found = "train-voice" if "english_numbers" in text else "train"
    if found not in (None, command):
        raise UsageError(f"{name} is a recipe for `sonant {found}`.")
    return tables


def _with_settings(
    tables: _Tables, settings: Mapping[str, Any], *, kind: Any, name: _Name, defaults: list[str]
) -> Any:
    """A recipe of that kind. Validating it without `settings` first shows where a fault is."""

    def validated(source: str) -> Any:
        try:
            schema = kind if kind is VoiceRecipe else kind[config_class(tables, "model")]
            return msgspec.convert(tables, schema)
        except msgspec.ValidationError as error:
            fault = str(error).replace("`$.", "`")
            raise UsageError(f"In {source}: {fault}. {_advice(fault, defaults)}") from error

    validated(f"the recipe {name}")
    for key, value in settings.items():
        for part in reversed(key.split(".", 1)):
            value = {part: value}
        _merge(tables, value)
    return validated("the options")


def _find(name: str | os.PathLike[str]) -> Path:
    built_in = {path.stem: path for path in sorted(_BUILT_IN.glob("*.toml"))}
    path = built_in.get(str(name), Path(name))
    if not path.is_file():
        raise UsageError(
            f"There is no recipe {name}. Give a TOML file, or one of: {', '.join(built_in)}."
        )
    return path


def _merge(tables: _Tables, changes: Mapping[str, Any]) -> None:
    for key, value in changes.items():
        current = tables.get(key)
        if isinstance(current, dict) and isinstance(value, Mapping):
            # Another type of model has other keys, so it inherits none.
            has_type = key == "model" and "type" in current
            if has_type and value.get("type") not in (None, current["type"]):
                current.clear()
            _merge(current, value)
        else:
            tables[key] = value


def _advice(fault: str, defaults: Sequence[str]) -> str:
    if "got `str`" in fault:
        return "Values are TOML, such as 0.001, false or [0.9, 1.0]."
    if unknown := re.search(r"unknown field `(.*?)`", fault):
        both: dict[str, Any] = {}
        for each in defaults:
            _merge(both, _read_tables(_find(each)))
        tables = {name: keys for name, keys in both.items() if isinstance(keys, dict)}
        known = {key: f"{name}.{key}" for name, keys in tables.items() for key in keys}
        known |= {name: name for name in tables}
        for nearest in difflib.get_close_matches(unknown[1].lower(), known, 1, cutoff=0.7):
            return f"Did you mean {known[nearest]}?"
    return f"{_find(defaults[-1])} explains the keys."


def _read_tables(path: Path) -> _Tables:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(_MAX_CHARACTERS + 1)
        _check_text(path, text)
        # Joining files leaves their byte-order marks at the starts of lines.
        return tomllib.loads(text.replace("\n\N{BYTE ORDER MARK}", "\n"))
    except UnicodeDecodeError as error:
        raise UsageError(f"The recipe {path} is not UTF-8. Save it as UTF-8.") from error
    except RecursionError as error:
        raise UsageError(f"The recipe {path} is nested too deeply. Give a TOML recipe.") from error
    except tomllib.TOMLDecodeError as error:
        found = re.search(r"at line (\d+)", str(error))
        # Quoted, a line shows what an editor hides, such as a no-break space.
        line = text.split("\n")[int(found[1]) - 1] if found else text.rstrip().rpartition("\n")[2]
        raise UsageError(
            f"The recipe {path} is not TOML: {error}. Correct the line {line[:80]!r}."
        ) from error
    except OSError as error:
        raise UsageError(f"Cannot read the recipe {path}: {error.strerror}.") from error


def _check_text(path: Path, text: str) -> None:
    if "\0" in text:
        raise UsageError(f"The recipe {path} holds NUL characters. Save it as UTF-8.")
    if len(text) > _MAX_CHARACTERS:
        raise UsageError(
            f"The recipe {path} has more than {_MAX_CHARACTERS:,} characters. Give a TOML recipe."
        )
    for number, line in enumerate(text.split("\n"), start=1):
        if len(line) > _MAX_LINE_CHARACTERS:
            raise UsageError(
                f"The recipe {path}, line {number}: longer than {_MAX_LINE_CHARACTERS:,} "
                "characters. Put each key on a line of its own."
            )
