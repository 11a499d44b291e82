"""A pytree as the named arrays that a checkpoint stores, and what is known of each."""

import math
from collections.abc import Mapping
from typing import Any

import jax
import msgspec
import numpy as np
from jaxtyping import PyTree

from sonant.errors import UsageError
from sonant.weights.tensors import weight_name

Arrays = dict[str, Any]


class Leaf(msgspec.Struct, array_like=True):
    shape: tuple[int, ...]
    dtype: str
    checksum: int


def by_name(tree: PyTree) -> Arrays:
    """The leaves as plain arrays: a number becomes one, and a random key its bits."""
    named = {weight_name(path): _plain(leaf) for path, leaf in jax.tree.leaves_with_path(tree)}
    if len(named) != len(jax.tree.leaves(tree)) or not named:
        raise ValueError("a checkpoint's state must have leaves, and no two with the same path")
    return named


def filled(template: PyTree, arrays: Arrays) -> PyTree:
    """The inverse of `by_name`."""

    def like(path: tuple[Any, ...], leaf: Any) -> Any:
        array = arrays[weight_name(path)]
        if _is_key(leaf):
            return jax.random.wrap_key_data(array, dtype=leaf.dtype)
        return array if hasattr(leaf, "shape") else array.item()

    return jax.tree.map_with_path(like, template)


def stored_names(leaves: Mapping[str, Any]) -> dict[str, str]:
    """Leaves' names, by keys that are safe in a path. Orbax refuses an array with no elements."""
    return {str(n): name for n, name in enumerate(sorted(leaves)) if math.prod(leaves[name].shape)}


def stored(arrays: Arrays) -> Arrays:
    """The arrays that Orbax is given."""
    return {key: arrays[name] for key, name in stored_names(arrays).items()}


def unstored(wanted: Arrays, arrays: Arrays) -> Arrays:
    """The inverse of `stored`."""
    return {
        name: arrays[str(n)] if leaf.size else np.zeros(leaf.shape, leaf.dtype)
        for n, (name, leaf) in enumerate(sorted(wanted.items()))
    }


def describe(arrays: Arrays) -> dict[str, Leaf]:
    """Each leaf's shape and dtype, and a sum of its bits that no sharding changes."""
    spread = {n: a for n, a in arrays.items() if not getattr(a, "is_fully_addressable", True)}
    sums = jax.device_get(_sums(spread)) if spread else {}
    sums |= {name: _sum(np.asarray(array)) for name, array in arrays.items() if name not in spread}
    return {name: Leaf(a.shape, str(a.dtype), int(sums[name])) for name, a in arrays.items()}


def check_alike(wanted: Arrays, saved: Mapping[str, Leaf]) -> None:
    """Refuse a template that is not of the saved state, naming the leaf."""
    for name in sorted(wanted.keys() ^ saved.keys()):
        has, lacks = ("template", "checkpoint") if name in wanted else ("checkpoint", "template")
        raise UsageError(f"the {has} has a leaf {name}, which the {lacks} lacks")
    for name, array in wanted.items():
        mine, theirs = (f"{each.dtype}{list(each.shape)}" for each in (array, saved[name]))
        if mine != theirs:
            raise UsageError(f"{name} is {mine} in the template, and {theirs} in the checkpoint")


def _is_key(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _plain(leaf: Any) -> Any:
    if isinstance(leaf, jax.ShapeDtypeStruct):
        leaf = jax.eval_shape(jax.random.key_data, leaf) if _is_key(leaf) else leaf
        here = jax.sharding.SingleDeviceSharding(jax.local_devices()[0])
        return leaf if leaf.sharding else leaf.update(sharding=here)
    if isinstance(leaf, jax.Array):
        return jax.random.key_data(leaf) if _is_key(leaf) else leaf
    if not isinstance(leaf, np.ndarray | np.generic | int | float):
        raise ValueError(
            f"a checkpoint's state holds arrays and numbers, not {type(leaf).__name__}"
        )
    return np.array(leaf)  # A copy, since the caller may change it while it is being written.


def _sum(array: Any) -> Any:
    return array[..., None].view(f"uint{8 * min(4, array.dtype.itemsize)}").sum(dtype=np.uint32)


_sums = jax.jit(lambda arrays: jax.tree.map(_sum, arrays))
