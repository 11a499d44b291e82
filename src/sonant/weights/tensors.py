"""A model's JSON files and tensors, read with errors that name what is wrong."""

import contextlib
import errno
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np
import safetensors.numpy

from sonant.errors import ModelError
from sonant.files import write_atomically
from sonant.weights.pickled import CutShortError, PickledTensor, find_tensors

MAX_JSON_BYTES = 16_000_000  # A vocabulary of 250,000 tokens has about 6 MB.
_FLOATS = ("F64", "F32", "F16", "BF16", "float64", "float32", "float16", "bfloat16")
_COPY_AGAIN = "Copy or download the model again."

T = TypeVar("T")


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_JSON_BYTES + 1)
        if len(content) > MAX_JSON_BYTES:
            raise ModelError(f"{path} has more than {MAX_JSON_BYTES:,} bytes. {_COPY_AGAIN}")
        return content.decode("utf-8-sig")
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise ModelError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except ValueError as error:  # A null byte in the name.
        raise ModelError(f"{path} is not valid: {error}.") from error


def read_json(path: Path, schema: type[T]) -> T:
    try:
        return msgspec.json.decode(read_text(path), type=schema)
    except (ValueError, RecursionError, msgspec.MsgspecError) as error:
        raise ModelError(f"{path} is not valid: {error}.") from error


def read_optional_json(path: Path, schema: type[T]) -> T:
    """A missing file gives the defaults. A broken link, as in a copied cache, is an error."""
    return read_json(path, schema) if os.path.lexists(path) else schema()


def write_json(path: Path, value: object) -> None:
    write_atomically(path, msgspec.json.format(msgspec.json.encode(value)) + b"\n")


class _Index(msgspec.Struct):
    weight_map: dict[str, str]


def weight_files(folder: Path) -> list[Path]:
    """The one file of a folder's weights, or the shards that its index names, or none."""
    for name in ("model.safetensors", "pytorch_model.bin"):
        if (folder / name).exists():
            return [folder / name]
        if (index := folder / f"{name}.index.json").exists():
            shards = set(read_json(index, _Index).weight_map.values())
            return [folder / Path(shard).name for shard in sorted(shards)]
    return []


class Tensors:
    """The tensors of some files of weights, by name, or by what `rename` makes of it."""

    def __init__(self, paths: list[Path], rename: Callable[[str], str] = str) -> None:
        self._folder = paths[0].parent
        # Each tensor's file, and its key or its place there.
        self._places: dict[str, tuple[Path, str | PickledTensor]] = {}
        for path in paths:
            if _is_pickled(path):
                self._places |= {rename(k): (path, x) for k, x in find_tensors(path).items()}
                continue
            _check_header(path)
            with _open(path) as file:
                keys = file.keys()
            self._places |= {rename(key): (path, key) for key in keys}
        self._unread = set(self._places)

    def __contains__(self, name: str) -> bool:
        return name in self._places

    def read(self, name: str, shape: tuple[int, ...], layer: int | None = None) -> np.ndarray:
        """A tensor of the shape that the config implies, or one layer of it, as float32."""
        if name not in self:
            raise ModelError(f"The weights in {self._folder} lack the tensor {name}.")
        self._unread.discard(name)
        path, key = self._places[name]

        def check(kind: str, found: tuple[int, ...]) -> None:
            if kind not in _FLOATS:
                raise ModelError(f"The tensor {name} in {path} is quantised, as {kind}.")
            if found != shape:
                raise ModelError(
                    f"The tensor {name} in {path} has shape {found}, "
                    f"but the model's config and vocabulary need {shape}."
                )

        if isinstance(key, PickledTensor):
            check(key.dtype.name, key.shape)
            tensor = key.read() if layer is None else key.read()[layer]
        else:
            # Mapped anew each time, so that the pages of earlier tensors leave memory.
            with _open(path) as file:
                stored = file.get_slice(key)
                check(stored.get_dtype(), tuple(stored.get_shape()))
                tensor = file.get_tensor(key) if layer is None else stored[layer]
        tensor = tensor.astype(np.float32, copy=False)
        if not np.isfinite(tensor).all():
            raise ModelError(f"The tensor {name} in {path} holds NaN or infinity.")
        return tensor

    def ignore(self, is_unused: Callable[[str], bool]) -> None:
        """Count as read the tensors that change no output."""
        self._unread = {name for name in self._unread if not is_unused(name)}

    def check_all_read(self, prefix: str | tuple[str, ...] = "") -> None:
        """Refuse tensors that the config has no place for. Leaving them out changes results."""
        if unread := [name for name in self._unread if name.startswith(prefix)]:
            raise ModelError(
                f"The weights in {self._folder} have a tensor {min(unread)} that the model's "
                "config has no place for."
            )


def open_tensors(folder: Path, rename: Callable[[str], str]) -> Tensors:
    """The tensors of a Transformers folder."""
    if files := weight_files(folder):
        return Tensors(files, rename)
    raise ModelError(
        f"{folder} has no model.safetensors or pytorch_model.bin. If a download was cut short, "
        "run again with a connection."
    )


def contiguous(tensors: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """In C order. safetensors writes an array's memory as it lies, whatever its strides."""
    return {name: np.require(tensor, requirements="C") for name, tensor in tensors.items()}


def write_tensors(path: Path, tensors: Mapping[str, np.ndarray]) -> None:
    """Write a file that Transformers reads. It is not atomic, so write into a `new_folder`."""
    path.touch()
    mode = path.stat().st_mode  # The library would let only the owner read it.
    try:
        safetensors.numpy.save_file(contiguous(tensors), path, {"format": "pt"})
    except safetensors.SafetensorError as error:  # It has the system's error only as text.
        raise OSError(str(error)) from error
    path.chmod(mode)


def weight_name(path: tuple[Any, ...]) -> str:
    """A weight's place in its network, such as `layers.3.attention.query.bias`."""
    import jax  # Finding and downloading a model need the rest of this module, and no JAX.

    return jax.tree_util.keystr(path, simple=True, separator=".")


def named_weights(model: object) -> dict[str, Any]:
    """Every weight of a pytree, by its `weight_name`."""
    import jax

    return {weight_name(path): leaf for path, leaf in jax.tree.leaves_with_path(model)}


class _Extent(msgspec.Struct):
    data_offsets: tuple[int, int] = (0, 0)
    shape: tuple[int, ...] = (0,)  # The header's `__metadata__` has neither.


def is_cut_short(path: Path) -> bool:
    """Whether a file of weights is shorter than its header says."""
    if _is_pickled(path):
        try:
            find_tensors(path)
        except ModelError as error:  # Loading it reports any other fault.
            return isinstance(error, CutShortError)
        return False
    start, extents = _read_header(path)
    end = start + max((each.data_offsets[1] for each in extents), default=0)
    return path.is_file() and path.stat().st_size < end


def count_weights(folder: Path) -> int:
    """Going by the headers alone."""
    headers: Iterator[Iterable[Any]] = (
        find_tensors(path).values() if _is_pickled(path) else _read_header(path)[1]
        for path in weight_files(folder)
    )
    return sum(math.prod(each.shape) for header in headers for each in header)


def _is_pickled(path: Path) -> bool:
    return path.suffix == ".bin"


def _read_header(path: Path) -> tuple[int, list[_Extent]]:
    """Where the tensors start, and each one's place. `_open` reports what cannot be read here."""
    start = 0
    with contextlib.suppress(OSError, ValueError, RecursionError), path.open("rb") as file:
        if (size := int.from_bytes(file.read(8), "little")) <= MAX_JSON_BYTES:
            start = 8 + size
            return start, [*msgspec.json.decode(file.read(size), type=dict[str, _Extent]).values()]
    return start, []


def _check_header(path: Path) -> None:
    """Limit its size, since it is parsed again for each tensor. `_open` reports other faults."""
    if is_cut_short(path):
        raise ModelError(f"Cannot read the weights in {path}: the file is cut short. {_COPY_AGAIN}")
    with contextlib.suppress(OSError, ValueError), path.open("rb") as file:
        if MAX_JSON_BYTES < int.from_bytes(file.read(8), "little") < path.stat().st_size:
            raise ModelError(
                f"The header of {path} has more than {MAX_JSON_BYTES:,} bytes. {_COPY_AGAIN}"
            )


def _open(path: Path) -> Any:
    try:
        return safetensors.safe_open(path, framework="numpy")
    except (OSError, safetensors.SafetensorError) as error:
        if os.strerror(errno.ENOMEM) in str(error):  # By text, since it gives no error number.
            raise MemoryError(f"no memory to map {path}") from error
        raise ModelError(f"Cannot read the weights in {path}: {error}.") from error
