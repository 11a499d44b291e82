"""Reading a model's JSON files and tensors, with errors that name what is wrong."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import jax
import msgspec
import numpy as np
import safetensors

from sonant.errors import ModelError
from sonant.models import Network, NetworkConfig, build_network

T = TypeVar("T")


def read_json(path: Path, schema: type[T]) -> T:
    try:
        return msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=schema)
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror}.") from error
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
            with _open(path) as file:
                keys = {rename(key): key for key in file.keys()}  # noqa: SIM118 (not a dict)
            self._keys |= keys
            self._paths |= dict.fromkeys(keys, path)

    def __contains__(self, name: str) -> bool:
        return name in self._paths

    def read(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        """A tensor as float32, which must have the shape that the config implies."""
        if name not in self:
            raise ModelError(f"The weights in {self._folder} lack the tensor {name}.")
        self._read.add(name)
        # Opened anew each time, so that the pages of earlier tensors leave memory.
        with _open(self._paths[name]) as file:
            if (kind := file.get_slice(self._keys[name]).get_dtype()) not in (
                "F64",
                "F32",
                "F16",
                "BF16",
            ):
                raise ModelError(
                    f"The tensor {name} in {self._paths[name]} is quantised, as {kind}."
                )
            tensor = file.get_tensor(self._keys[name]).astype(np.float32, copy=False)
        if tensor.shape != shape:
            raise ModelError(
                f"The tensor {name} in {self._paths[name]} has shape {tensor.shape}, "
                f"but the model's config and vocabulary need {shape}."
            )
        if not np.isfinite(tensor).all():
            raise ModelError(f"The tensor {name} in {self._paths[name]} holds NaN or infinity.")
        return tensor

    def check_all_read(self, prefix: str | tuple[str, ...] = "") -> None:
        """Refuse weights that the config has no place for: without them the model is another."""
        if unused := sorted(
            name for name in self._paths.keys() - self._read if name.startswith(prefix)
        ):
            raise ModelError(
                f"The weights in {self._folder} have a tensor {unused[0]} that the model's config "
                "has no place for."
            )


def fill_network(
    config: NetworkConfig,
    num_tokens: int,
    read: Callable[[str, tuple[int, ...]], np.ndarray],
    config_path: Path,
) -> Network:
    """A network whose every weight is `read(name, shape)`. None is ever initialised."""
    try:
        shapes = jax.eval_shape(lambda: build_network(config, num_tokens, key=jax.random.key(0)))
    except ValueError as error:
        raise ModelError(f"{config_path} describes an impossible model: {error}.") from error
    return jax.tree.map_with_path(
        lambda path, leaf: jax.device_put(read(weight_name(path), leaf.shape)), shapes
    )


def weight_name(path: tuple[Any, ...]) -> str:
    """A weight's place in its network, such as `layers.3.attention.query.bias`."""
    return jax.tree_util.keystr(path, simple=True, separator=".")


def _open(path: Path) -> Any:
    try:
        return safetensors.safe_open(path, framework="numpy")
    except (OSError, safetensors.SafetensorError) as error:
        raise ModelError(f"Cannot read the weights in {path}: {error}.") from error
