"""Reading a model's JSON files and tensors, with errors that name what is wrong."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import jax
import msgspec
import numpy as np
import safetensors

from sonant.errors import ModelError
from sonant.models import Network, NetworkConfig, build_network
from sonant.models.sizes import weight_shapes

MAX_JSON_BYTES = 16_000_000  # A vocabulary of 250,000 tokens has about 6 MB.
_COPY_AGAIN = "Copy or download the model again."

T = TypeVar("T")
_Read = Callable[[str, tuple[int, ...], int | None], np.ndarray]
Convert = Callable[[Any], Any] | None
"""Changes a network before its weights are read, so that they are never in memory in two forms."""


def read_json(path: Path, schema: type[T]) -> T:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_JSON_BYTES + 1)
        if len(content) > MAX_JSON_BYTES:
            raise ModelError(f"{path} has more than {MAX_JSON_BYTES:,} bytes. {_COPY_AGAIN}")
        return msgspec.json.decode(content.decode("utf-8-sig"), type=schema)
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise ModelError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except (ValueError, RecursionError, msgspec.MsgspecError) as error:
        raise ModelError(f"{path} is not valid: {error}.") from error


class Tensors:
    """The tensors of some safetensors files, by name, or by what `rename` makes of it."""

    def __init__(self, paths: list[Path], rename: Callable[[str], str] = str) -> None:
        self._folder = paths[0].parent
        self._paths: dict[str, Path] = {}
        self._keys: dict[str, str] = {}
        self._read: set[str] = set()
        for path in paths:
            _check_header(path)
            with _open(path) as file:
                keys = {rename(key): key for key in file.keys()}  # noqa: SIM118 (not a dict)
            self._keys |= keys
            self._paths |= dict.fromkeys(keys, path)

    def __contains__(self, name: str) -> bool:
        return name in self._paths

    def read(self, name: str, shape: tuple[int, ...], layer: int | None = None) -> np.ndarray:
        """A tensor of the shape that the config implies, or one layer of it, as float32."""
        if name not in self:
            raise ModelError(f"The weights in {self._folder} lack the tensor {name}.")
        self._read.add(name)
        # Mapped anew each time, so that the pages of earlier tensors leave memory.
        with _open(self._paths[name]) as file:
            stored = file.get_slice(self._keys[name])
            if (kind := stored.get_dtype()) not in ("F64", "F32", "F16", "BF16"):
                raise ModelError(
                    f"The tensor {name} in {self._paths[name]} is quantised, as {kind}."
                )
            if (found := tuple(stored.get_shape())) != shape:
                raise ModelError(
                    f"The tensor {name} in {self._paths[name]} has shape {found}, "
                    f"but the model's config and vocabulary need {shape}."
                )
            tensor = file.get_tensor(self._keys[name]) if layer is None else stored[layer]
        tensor = tensor.astype(np.float32, copy=False)
        if not np.isfinite(tensor).all():
            raise ModelError(f"The tensor {name} in {self._paths[name]} holds NaN or infinity.")
        return tensor

    def ignore(self, is_idle: Callable[[str], bool]) -> None:
        """Count as read the tensors that change no output."""
        self._read.update(filter(is_idle, self._paths))

    def check_all_read(self, prefix: str | tuple[str, ...] = "") -> None:
        """Refuse weights that the config has no place for: without them the model is another."""
        if unused := sorted(
            name for name in self._paths.keys() - self._read if name.startswith(prefix)
        ):
            raise ModelError(
                f"The weights in {self._folder} have a tensor {unused[0]} that the model's config "
                "has no place for."
            )


@dataclass(frozen=True)
class _Unread:
    """A weight that is still on disk. NumPy can read it whole, or a layer at a time."""

    read: _Read
    name: str
    shape: tuple[int, ...]

    def __getitem__(self, layer: int) -> np.ndarray:
        return self.read(self.name, self.shape, layer)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return self.read(self.name, self.shape, None)


def fill_network(
    config: NetworkConfig, num_tokens: int, read: _Read, config_path: Path, convert: Convert = None
) -> Network:
    """A network whose every weight is `read(name, shape, None)`."""
    return fill(partial(build_network, config, num_tokens), read, config_path, convert)


def fill(
    build: Callable[..., T], read: _Read, config_path: Path, convert: Callable[[T], T] | None = None
) -> T:
    """What `build(key=...)` makes, with weights that are read. None is ever initialised."""
    try:
        shapes = weight_shapes(build)
    except ValueError as error:
        raise ModelError(f"{config_path} describes an impossible model: {error}.") from error
    unread = jax.tree.map_with_path(
        lambda at, leaf: _Unread(read, weight_name(at), leaf.shape), shapes
    )
    return jax.tree.map(
        lambda leaf: leaf if isinstance(leaf, jax.Array) else jax.device_put(np.asarray(leaf)),
        convert(unread) if convert else unread,
    )


def weight_name(path: tuple[Any, ...]) -> str:
    """A weight's place in its network, such as `layers.3.attention.query.bias`."""
    return jax.tree_util.keystr(path, simple=True, separator=".")


def _check_header(path: Path) -> None:
    """It is parsed again for each tensor. What else may be wrong with the file, `_open` names."""
    with contextlib.suppress(OSError, ValueError), path.open("rb") as file:
        if MAX_JSON_BYTES < int.from_bytes(file.read(8), "little") < path.stat().st_size:
            raise ModelError(
                f"The header of {path} has more than {MAX_JSON_BYTES:,} bytes. {_COPY_AGAIN}"
            )


def _open(path: Path) -> Any:
    try:
        return safetensors.safe_open(path, framework="numpy")
    except (OSError, safetensors.SafetensorError) as error:
        raise ModelError(f"Cannot read the weights in {path}: {error}.") from error
