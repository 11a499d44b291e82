"""A whole pytree as data: JSON for its structure, static fields included, and bytes for its arrays.

Classes and functions are stored by name. Unlike a pickle, decoding calls no function that the data
names: it only fills in Sonant's own records.
"""

import dataclasses
import pkgutil
from typing import Any

import jax
import jax.numpy as jnp
import msgspec
import numpy as np

_ALIGNMENT = 64  # JAX uses such an array in place.


def encode(tree: object) -> tuple[bytes, list[memoryview]]:
    """The structure, and the buffers that `decode` takes as one. No array is copied.

    Raises:
        TypeError: Some node is not data, as a lambda is not.
    """
    buffers: list[memoryview] = []
    records: dict[int, int] = {}  # The place of each in the order of completion, by its `id`.

    def describe(node: Any) -> Any:
        if node is None or type(node) in (bool, int, float, str):
            return node
        if node is msgspec.UNSET:
            return ["unset"]
        if isinstance(node, jax.Array | np.ndarray):
            offset, values = sum(map(len, buffers)), np.asarray(node).reshape(-1).view(np.uint8)
            buffers.extend([values.data, memoryview(bytes(-len(values) % _ALIGNMENT))])
            kind = "jax" if isinstance(node, jax.Array) else "numpy"
            return [kind, offset, node.dtype.name, node.shape]
        if type(node) in (tuple, list):
            return [type(node).__name__, *map(describe, node)]
        if id(node) in records:
            return ["same", records[id(node)]]
        if (names := _field_names(type(node))) is not None:
            fields = {name: describe(getattr(node, name)) for name in names}
            records[id(node)] = len(records)
            return ["record", _name(type(node)), fields]
        return ["named", _name(node)]

    return msgspec.json.encode(describe(tree)), buffers


def decode(structure: bytes, buffer: Any) -> Any:
    """The tree again. On a CPU its arrays are views of `buffer`."""
    records: list[Any] = []

    def build(node: Any) -> Any:
        if not isinstance(node, list):
            return node
        kind, *parts = node
        if kind in ("jax", "numpy"):
            offset, dtype, shape = parts
            array = np.ndarray(shape, jnp.dtype(dtype), buffer, offset)
            return jax.device_put(array) if kind == "jax" else array
        if kind == "unset":
            return msgspec.UNSET
        if kind in ("tuple", "list"):
            return (tuple if kind == "tuple" else list)(map(build, parts))
        if kind == "record":
            fields = {name: build(each) for name, each in parts[1].items()}
            records.append(_record(_find(parts[0]), fields))
            return records[-1]
        return records[parts[0]] if kind == "same" else _find(parts[0])

    return build(msgspec.json.decode(structure))


def _field_names(kind: Any) -> tuple[str, ...] | None:
    """Those of a dataclass, which an Equinox module is, or of a `Struct` or a named tuple."""
    if dataclasses.is_dataclass(kind):
        return tuple(field.name for field in dataclasses.fields(kind))
    return getattr(kind, "__struct_fields__", getattr(kind, "_fields", None))


def _record(kind: Any, fields: dict[str, Any]) -> Any:
    if not isinstance(kind, type) or _field_names(kind) != tuple(fields):
        raise TypeError(f"{kind!r} is not a record with the fields {', '.join(fields)}")
    if not dataclasses.is_dataclass(kind):
        return kind(**fields)
    record = object.__new__(kind)  # A module's `__init__` would draw new weights.
    for name, value in fields.items():
        object.__setattr__(record, name, value)
    return record


def _name(value: Any) -> str:
    name = _own_name(value)
    if "<" in name or _find(name) is not value:
        raise TypeError(f"{value!r} is neither data nor defined at the top of a module")
    return name


def _find(name: str) -> Any:
    if not name.startswith(("sonant.", "jax.")):
        raise TypeError(f"{name} is neither Sonant's nor JAX's")
    if _own_name(found := pkgutil.resolve_name(name)) != name:
        raise TypeError(f"{name} is defined elsewhere")
    return found


def _own_name(value: Any) -> str:
    return f"{getattr(value, '__module__', '')}:{getattr(value, '__qualname__', '<unnamed>')}"
