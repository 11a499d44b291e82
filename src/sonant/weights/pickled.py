"""The tensors of a PyTorch checkpoint, such as pytorch_model.bin, found without unpickling it.

A pickle is a program. Its instructions are only read here, into plain data: no name in it is
imported, and nothing is called. A file that asks for anything but a dict of tensors is refused.
"""

import io
import math
import pickletools
import struct
import warnings
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from sonant.errors import ModelError

MAX_PICKLE_BYTES = 16_000_000  # Without the tensors' values. A tensor takes about 150.
_DTYPES = {
    f"torch {name}Storage": np.dtype(dtype)
    for name, dtype in {
        "Double": "<f8", "Float": "<f4", "Half": "<f2", "BFloat16": ml_dtypes.bfloat16,
        "Long": "<i8", "Int": "<i4", "Short": "<i2", "Char": "i1", "Byte": "u1", "Bool": "?",
    }.items()
}  # fmt: skip
_DICT = "collections OrderedDict"
_TENSOR, _PARAMETER = "torch._utils _rebuild_tensor_v2", "torch._utils _rebuild_parameter"
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_LITERALS = {"BININT", "BININT1", "BININT2", "LONG1", "BINFLOAT", "BINUNICODE", "SHORT_BINUNICODE"}
_DAMAGE = (ValueError, TypeError, LookupError, OverflowError, NotImplementedError, struct.error)
_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_ZIP_HEADER = struct.Struct("<26xHH")  # It ends with the lengths of the two fields that follow it.


class _Name(NamedTuple):
    """A class or a function that the file names."""

    name: str


class _Storage(NamedTuple):
    key: str
    dtype: np.dtype
    size: int


class _View(NamedTuple):
    storage: _Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class PickledTensor(NamedTuple):
    """Where a tensor lies in its file: `size` values from byte `start` on, at these strides."""

    path: Path
    start: int
    size: int
    dtype: np.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def read(self) -> np.ndarray:
        values = np.fromfile(self.path, self.dtype, self.size, offset=self.start)
        strides = [stride * self.dtype.itemsize for stride in self.strides]
        return np.ndarray(self.shape, self.dtype, values, strides=strides)


class CutShortError(ModelError):
    """The file lacks its end."""


def find_tensors(path: Path) -> dict[str, PickledTensor]:
    """Those of a file that `torch.save` wrote from a state dict, in either of its two formats."""
    try:
        # The parser warns of a damaged name, which is then refused like any unknown one.
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            is_zip, size = file.read(2) == b"PK", path.stat().st_size
            file.seek(0)
            views, starts = _read_zip(file) if is_zip else _read_legacy(file)
        return {name: _placed(view, starts[view.storage.key], path, size) for name, view in views}
    except OSError as error:
        raise ModelError(f"Cannot read the weights in {path}: {error.strerror}.") from error
    except _Refused as refused:
        raise ModelError(
            f"{path} holds {refused}, and Sonant reads only a dict of tensors from a pickle. "
            "Nothing in it was run. If you trust it, save its state dict as safetensors."
        ) from None
    except (EOFError, zipfile.BadZipFile) as error:
        raise CutShortError(
            f"Cannot read the weights in {path}: the file is cut short or damaged. Copy or "
            "download the model again."
        ) from error
    except _DAMAGE as error:
        raise ModelError(
            f"{path} is damaged, or is not a PyTorch checkpoint. Copy or download the model again."
        ) from error


class _Refused(Exception):
    """It says what the file holds."""


_Contents = tuple[list[tuple[str, _View]], dict[str, range]]  # And the bytes of each storage.


def _read_zip(file: io.BufferedReader) -> _Contents:
    with zipfile.ZipFile(file) as archive:
        members = {each.filename.partition("/")[2]: each for each in archive.infolist()}

    def place(name: str) -> range:
        if (member := members[name]).compress_type != zipfile.ZIP_STORED:
            raise _Refused("compressed data")
        file.seek(member.header_offset)
        lengths = _ZIP_HEADER.unpack(file.read(_ZIP_HEADER.size))
        start = member.header_offset + _ZIP_HEADER.size + sum(lengths)
        return range(start, start + member.file_size)

    def read(name: str) -> bytes:
        if len(where := place(name)) > MAX_PICKLE_BYTES:
            raise _Refused(f"more than {MAX_PICKLE_BYTES:,} bytes beside its tensors")
        file.seek(where.start)
        return file.read(len(where))

    if "byteorder" in members and read("byteorder") != b"little":
        raise _Refused("big-endian numbers")
    views = _views(_interpret(io.BytesIO(read("data.pkl"))))
    return views, {view.storage.key: place(f"data/{view.storage.key}") for _, view in views}


def _read_legacy(file: io.BufferedReader) -> _Contents:
    """Before PyTorch 1.6: five pickles, and then each storage after 8 bytes for its size."""
    head = io.BytesIO(file.read(MAX_PICKLE_BYTES))
    if head.getbuffer()[:1] != b"\x80":
        raise ValueError("no pickle")
    if _interpret(head) != _LEGACY_MAGIC:
        raise _Refused("a pickle that torch.save did not write")
    _, _, state, keys = (_interpret(head) for _ in range(4))
    views, position, places = _views(state), head.tell(), {}
    storages = {view.storage.key: view.storage for _, view in views}
    for key in map(_text, keys):
        size = storages[key].size * storages[key].dtype.itemsize
        places[key] = range(position + 8, position := position + 8 + size)
    return views, places


def _views(state: Any) -> list[tuple[str, _View]]:
    if not isinstance(state, dict):
        raise _Refused("something other than a dict")
    for name, value in state.items():
        if not isinstance(value, _View):
            raise _Refused(f"{name[:100]!r}, which is not a tensor")
    return list(state.items())


def _placed(view: _View, place: range, path: Path, file_size: int) -> PickledTensor:
    storage, offset, shape, strides = view
    reach = sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    size, width = 1 + reach if math.prod(shape) else 0, storage.dtype.itemsize
    if place.stop > file_size:
        raise EOFError
    if (offset + size) * width > len(place):
        raise ValueError("a tensor reaches past its storage")
    return PickledTensor(path, place.start + offset * width, size, storage.dtype, shape, strides)


def _interpret(source: io.BytesIO) -> Any:
    """The data that the next pickle describes, with a `_View` for each tensor."""
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[Any, Any] = {}

    def take(count: int | None = None) -> list[Any]:
        """The last so many items, or those since the last mark."""
        start = marks.pop() if count is None else len(stack) - count
        items, stack[start:] = stack[start:], []
        return items

    for opcode, argument, _ in pickletools.genops(source):
        match name := opcode.name:
            case "PROTO" | "FRAME" | "STOP":
                pass
            case "MARK":
                marks.append(len(stack))
            case "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                memo[len(memo) if argument is None else argument] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                stack.append(memo[argument])
            case "EMPTY_DICT" | "EMPTY_LIST":
                stack.append({} if name == "EMPTY_DICT" else [])
            case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(take(int(name[5:]) if name[5:] else None)))
            case "APPEND" | "APPENDS":
                items = take(1 if name == "APPEND" else None)
                list.extend(stack[-1], items)
            case "SETITEM" | "SETITEMS":
                items = take(2 if name == "SETITEM" else None)
                dict.update(stack[-1], zip(map(_text, items[::2]), items[1::2], strict=True))
            case "GLOBAL" | "STACK_GLOBAL":
                stack.append(_known_name(argument or " ".join(take(2))))
            case "BINPERSID":
                _, kind, key, _, size, *_ = stack.pop()
                stack.append(_Storage(_text(key), _DTYPES[_name_of(kind)], *_counts([size])))
            case "REDUCE":
                stack.append(_result_of(*take(2)))
            case "BUILD":  # The attributes of a state dict, which give its modules' versions.
                stack.pop()
            case _ if name in _LITERALS or name in _CONSTANTS:
                stack.append(_CONSTANTS.get(name, argument))
            case _:
                raise _Refused(f"the instruction {name}")
    return stack.pop()


def _known_name(name: str) -> _Name:
    if name not in (_DICT, _TENSOR, _PARAMETER, *_DTYPES):
        raise _Refused(f"the object {name.replace(' ', '.')[:100]!r}")
    return _Name(name)


def _result_of(function: Any, arguments: Any) -> Any:
    """What stands for the result of a call."""
    name = _name_of(function)
    if name == _DICT and not arguments:
        return {}
    if name == _PARAMETER:
        return arguments[0]
    if name == _TENSOR and isinstance(arguments[0], _Storage):
        storage, offset, shape, strides, *_ = arguments
        return _View(storage, _counts([offset])[0], _counts(shape), _counts(strides))
    raise _Refused(f"a call of {name.replace(' ', '.')}")


def _name_of(value: Any) -> str:
    if not isinstance(value, _Name):
        raise TypeError("not a name")
    return value.name


def _text(key: Any) -> str:
    if not isinstance(key, str):
        raise _Refused("a key that is not text")
    return key


def _counts(values: Any) -> tuple[int, ...]:
    if len(values) > 32 or not all(type(each) is int and 0 <= each < 2**48 for each in values):
        raise ValueError("not sizes")
    return tuple(values)
