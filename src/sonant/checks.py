"""Argument checks whose messages name the argument, its value and what was required.

Each returns nothing, or raises `ValueError`. Names are passed in, so a check works where there is
no source to read. Arrays, lists and tuples are compared by value; an order must hold for every
element. The values must be concrete, not traced.

>>> at_most("window", 9, 4, other_name="length")
Traceback (most recent call last):
ValueError: window (9) must be at most length (4)
"""

import contextlib
import operator
import reprlib
from collections.abc import Callable, Iterable
from typing import Any, TypedDict, Unpack

import numpy as np

__all__ = [
    "Overrides",
    "at_least",
    "at_most",
    "between",
    "count",
    "divides",
    "equal",
    "greater",
    "instance",
    "is_none",
    "less",
    "member",
    "not_equal",
    "not_none",
]

_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 120
_SHORT.maxlist = _SHORT.maxtuple = 16


class Overrides(TypedDict, total=False):
    """The keywords that every check takes.

    Attributes:
        other_name: The name of the second operand.
        description: Stands for the name and value of the first operand.
        other_description: Stands for those of the second.
        message: Stands for the whole message.
        error: The type to raise.
    """

    other_name: str
    description: str
    other_description: str
    message: str
    error: type[Exception]


def is_none(name: str, value: Any, **overrides: Unpack[Overrides]) -> None:
    """Require `value is None`."""
    _require(value is None, name, value, "be", None, overrides)


def not_none(name: str, value: Any, **overrides: Unpack[Overrides]) -> None:
    """Require `value is not None`."""
    _require(value is not None, name, value, "not be", None, overrides)


def equal(name: str, value: Any, other: Any, **overrides: Unpack[Overrides]) -> None:
    """Require the same shape and the same elements."""
    _require(_same(value, other), name, value, "equal", other, overrides)


def not_equal(name: str, value: Any, other: Any, **overrides: Unpack[Overrides]) -> None:
    """Require another shape, or some element that differs."""
    _require(not _same(value, other), name, value, "differ from", other, overrides)


def less(name: str, value: Any, other: Any, **overrides: Unpack[Overrides]) -> None:
    """Require `value < other`."""
    _require(_each(operator.lt, value, other), name, value, "be less than", other, overrides)


def at_most(name: str, value: Any, other: Any, **overrides: Unpack[Overrides]) -> None:
    """Require `value <= other`."""
    _require(_each(operator.le, value, other), name, value, "be at most", other, overrides)


def greater(name: str, value: Any, other: Any, **overrides: Unpack[Overrides]) -> None:
    """Require `value > other`."""
    _require(_each(operator.gt, value, other), name, value, "be greater than", other, overrides)


def at_least(name: str, value: Any, other: Any, **overrides: Unpack[Overrides]) -> None:
    """Require `value >= other`."""
    _require(_each(operator.ge, value, other), name, value, "be at least", other, overrides)


def between(
    name: str,
    value: Any,
    low: float,
    high: float,
    *,
    open_low: bool = False,
    open_high: bool = False,
    **overrides: Unpack[Overrides],
) -> None:
    """Require `low <= value <= high`. An open end is left out of the interval."""
    above = _each(operator.gt if open_low else operator.ge, value, low)
    below = _each(operator.lt if open_high else operator.le, value, high)
    interval = _Verbatim(f"{'(' if open_low else '['}{low}, {high}{')' if open_high else ']'}")
    _require(above & below, name, value, "be in", interval, overrides)


def instance(
    name: str, value: Any, types: type | tuple[type, ...], **overrides: Unpack[Overrides]
) -> None:
    """Require `isinstance(value, types)`."""
    listed = types if isinstance(types, tuple) else (types,)
    names = _Verbatim(" or ".join(getattr(each, "__name__", str(each)) for each in listed))
    _require(isinstance(value, types), name, value, "be an instance of", names, overrides)


def member(name: str, value: Any, options: Iterable[Any], **overrides: Unpack[Overrides]) -> None:
    """Require that `value` equals one of `options`."""
    options = list(options)
    found = any(_same(value, option) for option in options)
    _require(found, name, value, "be one of", options, overrides)


def count(name: str, value: Any, least: int = 1, **overrides: Unpack[Overrides]) -> None:
    """Require an integer of at least `least`, as a size must be."""
    whole = isinstance(value, int | np.integer) and not isinstance(value, bool)
    _require(whole and value >= least, name, value, "be an integer of at least", least, overrides)


def divides(name: str, value: Any, other: int, **overrides: Unpack[Overrides]) -> None:
    """Require a positive integer that `other` is a multiple of."""
    whole = isinstance(value, int | np.integer) and bool(value > 0)
    _require(whole and other % value == 0, name, value, "be a divisor of", other, overrides)


class _Verbatim(str):
    """An operand that is already written out."""


def _require(
    holds: Any, name: str, value: Any, relation: str, other: Any, overrides: Overrides
) -> None:
    if unknown := overrides.keys() - Overrides.__optional_keys__:
        raise TypeError(f"a check has no keyword {min(unknown)!r}")
    if np.all(holds):
        return
    if np.size(holds) > _SHORT.maxlist and np.shape(holds) == np.shape(value):
        index = tuple(np.argwhere(~holds)[0].tolist())
        name, value = f"{name}{list(index)}", np.asarray(value)[index]
    first = overrides.get("description", f"{name} ({_shown(value)})")
    second = _shown(other)
    if "other_name" in overrides:
        second = f"{overrides['other_name']} ({second})"
    message = f"{first} must {relation} {overrides.get('other_description', second)}"
    raise overrides.get("error", ValueError)(overrides.get("message", message))


def _shown(value: Any) -> str:
    if isinstance(value, _Verbatim):
        return value
    if hasattr(value, "__array__"):
        with contextlib.suppress(TypeError):  # A traced array has no values to show.
            array = np.asarray(value)
            return _SHORT.repr(array.tolist()) if array.size < 100 else f"shape {array.shape}"
    return _SHORT.repr(value)


def _same(first: Any, second: Any) -> bool:
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(_same, first, second))
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(_same(first[k], second[k]) for k in first)
    # Converted here, so that a traced array raises and does not pass for one that differs.
    first, second = (np.asarray(a) if hasattr(a, "__array__") else a for a in (first, second))
    return bool(np.array_equal(first, second))


def _each(relation: Callable[[Any, Any], Any], first: Any, second: Any) -> Any:
    try:
        with np.errstate(invalid="ignore"):
            return relation(np.asarray(first), np.asarray(second))
    except (TypeError, ValueError):  # They cannot be compared, so the relation does not hold.
        return False
