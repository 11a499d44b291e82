"""The JSON files of a Transformers folder, as every family's `Hub` reads and writes them.

"Ours" is Sonant's name for a field, and "theirs" is Transformers'.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from sonant.errors import ModelError
from sonant.weights.tensors import read_optional_json

T = TypeVar("T")


class _Processor(msgspec.Struct):
    feature_extractor: dict[str, Any] | None = None
    audio_processor: dict[str, Any] | None = None


def read_extractor(folder: Path) -> tuple[dict[str, Any], Path]:
    """The settings of the feature extractor, and the file that has them."""
    # Transformers 5 saves the first file, and leaves the second as an earlier version wrote it.
    path = folder / "processor_config.json"
    processor = read_optional_json(path, _Processor)
    for extractor in (processor.feature_extractor, processor.audio_processor):
        if extractor is not None:
            return extractor, path
    path = folder / "preprocessor_config.json"
    return read_optional_json(path, dict[str, Any]), path


def require(theirs: Mapping[str, Any], required: Mapping[str, object], name: object) -> None:
    """Refuse any other value of these keys, which would ask for layers that Sonant lacks."""
    for key, value in required.items():
        if (found := theirs.get(key, value)) != value:
            raise ModelError(f"{name} sets {key} to {found!r}; Sonant runs only {value!r}.")


def our_fields(theirs: Mapping[str, Any], keys: Mapping[str, str]) -> dict[str, Any]:
    return {ours: theirs[key] for key, ours in keys.items() if key in theirs}


def their_fields(config: object, keys: Mapping[str, str]) -> dict[str, Any]:
    return {key: getattr(config, ours) for key, ours in keys.items()}


def validated(
    fields: Mapping[str, Any], kind: type[T], name: object, keys: Mapping[str, str] | None = None
) -> T:
    """A record of our fields. An error spells the key as `keys` says that their file does."""
    try:
        return msgspec.convert(fields, kind)
    except msgspec.ValidationError as error:
        their_names = {ours: key for key, ours in (keys or {}).items()}
        message = re.sub(r"\$\.(\w+)", lambda at: their_names.get(at[1], at[1]), str(error))
        raise ModelError(f"{name} is not valid: {message}.") from error
