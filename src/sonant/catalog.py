"""How models are named: the defaults, the short names, folders and hub ids. It needs no JAX."""

import difflib
import os
import re
from pathlib import Path
from typing import NamedTuple, TypeVar

from sonant.errors import IsVoiceError, ModelError

MODEL_VARIABLE = "SONANT_MODEL"
DEFAULT_RECOGNIZER, DEFAULT_ALIGNER = "parakeet", "wav2vec2"
DEFAULT_VOICE = "piper:en_US-ljspeech-medium"
PIPER_PREFIX, PIPER_REPOSITORY = "piper:", "rhasspy/piper-voices"

ModelName = str | os.PathLike[str]
_Name = TypeVar("_Name", bound=ModelName)


class KnownModel(NamedTuple):
    """A hub model with a short name: its download to the nearest MB, and its ISO 639 codes.

    Attributes:
        prompt, translate: Whether it takes a prompt, and whether it was trained to translate.
    """

    hub_id: str
    size_bytes: int
    languages: tuple[str, ...]
    licence: str
    prompt: bool = False
    translate: bool = False


_EUROPEAN = "bg cs da de el en es et fi fr hr hu it lt lv mt nl pl pt ro ru sk sl sv uk"
_WHISPER = """
    af am ar as az ba be bg bn bo br bs ca cs cy da de el en es et eu fa fi fo fr gl gu ha haw he hi
    hr ht hu hy id is it ja jv ka kk km kn ko la lb ln lo lt lv mg mi mk ml mn mr ms mt my ne nl nn
    no oc pa pl ps pt ro ru sa sd si sk sl sn so sq sr su sv sw ta te tg th tk tl tr tt uk ur uz vi
    yi yo zh
"""


def _whisper(size: str, megabytes: int) -> KnownModel:
    hub_id, languages = f"openai/whisper-{size}", tuple(_WHISPER.split())
    return KnownModel(
        hub_id, megabytes * 10**6, languages, "Apache 2.0", prompt=True, translate=True
    )


SHORT_NAMES = {
    "parakeet": KnownModel(
        "nvidia/parakeet-tdt-0.6b-v3", 2_509_000_000, tuple(_EUROPEAN.split()), "CC BY 4.0"
    ),
    "parakeet-ctc": KnownModel("nvidia/parakeet-ctc-0.6b", 2_436_000_000, ("en",), "CC BY 4.0"),
    "whisper": _whisper("large-v3-turbo", 1_622)._replace(
        languages=tuple(sorted([*_WHISPER.split(), "yue"])), licence="MIT", translate=False
    ),
    "whisper-small": _whisper("small", 971),
    "whisper-base": _whisper("base", 294),
    "whisper-tiny": _whisper("tiny", 155),
    "wav2vec2": KnownModel("facebook/wav2vec2-base-960h", 378_000_000, ("en",), "Apache 2.0"),
}

# The repository is under the first licence, and each voice's recordings under their own.
VOICES = {
    PIPER_PREFIX + name: KnownModel(
        PIPER_REPOSITORY, megabytes * 10**6, ("en",), "MIT; public-domain recordings"
    )
    for name, megabytes in (
        ("en_US-ljspeech-medium", 64), ("en_US-john-medium", 64), ("en_GB-cori-high", 114)
    )
}  # fmt: skip

_PIPER_NAME = re.compile(r"([a-zA-Z]{2,3})[_-]([a-zA-Z]{2})-(\w+)-(?i:(x_low|low|medium|high))")
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_REVISION = re.compile(r"\w[\w.+-]*(/\w[\w.+-]*)*")


class HubModel(NamedTuple):
    """A model on the Hugging Face hub, at a branch, a tag or a commit."""

    hub_id: str
    revision: str = "main"


def choose_model(model: _Name | None, default: str = DEFAULT_RECOGNIZER) -> _Name | str:
    """The model that was named, or else `$SONANT_MODEL`, or else the short name `default`."""
    if model is not None:
        return model
    if named := os.environ.get(MODEL_VARIABLE):
        return named
    # Nobody named it, so a folder of other things that happens to have this name is no mistake.
    is_hidden = os.path.isdir(default) and not _model_in(Path(default))  # noqa: PTH112
    return SHORT_NAMES[default].hub_id if is_hidden else default


def default_aligner(language: str | None) -> str:
    """The first of the short names for `align` that has the language."""
    names = (DEFAULT_ALIGNER, DEFAULT_RECOGNIZER, "whisper")
    return next((x for x in names if (language or "en") in SHORT_NAMES[x].languages), names[-1])


def variable_hint(model: object) -> str:
    """The end of a message about a model, for a user who may have forgotten `$SONANT_MODEL`."""
    if model and model == os.environ.get(MODEL_VARIABLE):
        return f" ${MODEL_VARIABLE} names this model: change it, unset it, or give --model."
    return ""


def is_piper(name: ModelName) -> bool:
    """Whether it is `piper:NAME`, or one of a Piper voice's two files. A folder comes first."""
    text = os.fspath(name).lower()
    is_named = isinstance(name, str) and text.startswith(PIPER_PREFIX)
    is_folder = os.path.isdir(os.path.expanduser(name))  # noqa: PTH111, PTH112 (never raise)
    return (is_named or text.endswith((".onnx", ".onnx.json"))) and not is_folder


def piper_path(voice: str) -> str | None:
    """Where the repository has the graph of a voice such as "en_US-john-medium"."""
    if not (parts := _PIPER_NAME.fullmatch(voice)):
        return None
    language, quality = parts[1].lower(), parts[4].lower()
    locale = f"{language}_{parts[2].upper()}"
    # A few speakers have capitals in their names.
    is_listed = f"{PIPER_PREFIX}{locale}-{parts[3].lower()}-{quality}" in VOICES
    speaker = parts[3].lower() if is_listed else parts[3]
    return f"{language}/{locale}/{speaker}/{quality}/{locale}-{speaker}-{quality}.onnx"


def find_model(name: ModelName) -> Path | HubModel:
    """The folder that holds a model's config.json, or where the hub has it. A folder comes first.

    Only a string can be a short name or a hub id.
    """
    path = Path(os.path.expanduser(name))  # noqa: PTH111 (it leaves an unknown ~user as it is)
    is_text = isinstance(name, str)
    model, at, revision = os.fspath(name).partition("@")
    known = SHORT_NAMES.get(model) if is_text else None
    if is_piper(name):
        raise IsVoiceError.of(name)
    if name == "":
        raise ModelError("The model's name is empty. `sonant models` lists the short names.")
    if os.path.isdir(path):  # noqa: PTH112 (never raises)
        if folder := _model_in(path):
            return folder
        fix = f" A folder wins over a short name, so give {known.hub_id}." if known else ""
        raise ModelError(f"{path} holds no model: it has no config.json or model/config.json.{fix}")
    if os.path.exists(path) and not known:  # noqa: PTH110
        raise ModelError(f"{path} is a file. Give the folder that holds the model's config.json.")
    if known or (is_text and _HUB_ID.fullmatch(model)):
        if at and not _REVISION.fullmatch(revision):
            raise ModelError(f"In {name}, the @ must be followed by a branch, a tag or a commit.")
        return HubModel(known.hub_id if known else model, revision or "main")
    suggestion = _suggestion(model) if is_text else ""
    raise ModelError(
        f"There is no folder {path}.{suggestion} Give a model folder, a run folder, a "
        f"short name ({', '.join(SHORT_NAMES)}), or a hub id such as "
        f"{SHORT_NAMES['parakeet'].hub_id}."
    )


def local_folder(name: ModelName) -> Path | None:
    """A model's folder, if that is on this machine. It needs no network."""
    from sonant.weights.download import cached_model

    found = find_model(name)
    return found if isinstance(found, Path) else cached_model(*found)


def _model_in(path: Path) -> Path | None:
    """A run keeps its model in a folder of its own."""
    return next((each for each in (path, path / "model") if (each / "config.json").is_file()), None)


def _suggestion(typed: str) -> str:
    names = {name: name for name in SHORT_NAMES}
    names |= {model.hub_id.partition("/")[2]: name for name, model in SHORT_NAMES.items()}
    # Other tools call a Whisper by its size alone.
    names |= {known.removeprefix("whisper-"): name for known, name in names.items()}
    names |= {voice.removeprefix(PIPER_PREFIX).lower(): voice for voice in VOICES}
    names |= {"turbo": "whisper", "piper": DEFAULT_VOICE}
    close = difflib.get_close_matches(typed.lower(), names, n=1)
    return f" Did you mean {names[close[0]]}?" if close else ""
