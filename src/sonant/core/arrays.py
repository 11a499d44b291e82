"""Array helpers that layers and losses share: dtypes, masks, shapes, meshes and scans."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec
from jaxtyping import Array, ArrayLike, Bool

from sonant import checks

Lengths = ArrayLike | Sequence[int]
AxisName = str | tuple[str, ...]


def upcast(values: ArrayLike) -> Array:
    """`values` in at least float32, as sums and statistics need."""
    values = jnp.asarray(values)
    return values if values.dtype == jnp.float64 else values.astype(jnp.float32)


def numeric(name: str, value: Any) -> Any:
    """`value`, once it is known to be an array, a number or a list of numbers."""
    leaves = jax.tree.leaves(value, lambda each: type(each) not in (list, tuple))

    def is_numeric(leaf: Any) -> bool:
        if isinstance(leaf, jax.Array | int | float | range):
            return True
        return hasattr(leaf, "__array__") and np.asarray(leaf).dtype.kind not in "OSU"

    if not all(map(is_numeric, leaves)):
        raise ValueError(f"{name} must be an array of numbers, not {type(value).__name__}")
    return value


def is_concrete(value: Any) -> bool:
    """Whether this process can read every element of an array, or of a list of them, now."""
    return not any(
        isinstance(leaf, jax.core.Tracer)
        or (isinstance(leaf, jax.Array) and not leaf.is_fully_addressable)
        for leaf in jax.tree.leaves(value)
    )


def as_array(value: Any) -> Any:
    """A NumPy array if `value` is concrete, so that it can be checked, and else a JAX array."""
    return np.asarray(value) if is_concrete(value) else jnp.asarray(value)


def length_mask(
    name: str, lengths: Lengths | None, shape: Sequence[int]
) -> tuple[Bool[Array, "batch time"], Bool[Array, " batch"]]:
    """The valid frames of a `[batch, time]` shape, and the rows whose traced length is bad.

    The caller fills a bad row with NaN. Such a row is all valid, so that no mask hides the NaN.
    """
    rows, time = shape
    if lengths is None:
        lengths = np.full(rows, time)
    counts = as_array(numeric(name, lengths))
    checks.equal(f"the shape of {name}", counts.shape, (rows,))
    if rows and not jnp.issubdtype(counts.dtype, jnp.integer):
        raise ValueError(f"{name} must be integers, not {counts.dtype}")
    if is_concrete(counts):
        checks.between(name, counts, 0, time)
    counts = jnp.asarray(counts, jnp.int32)
    bad = (counts < 0) | (counts > time)
    return (jnp.arange(time)[None] < counts[:, None]) | bad[:, None], bad


def common_shape(**shapes: tuple[int, ...]) -> tuple[int, ...]:
    """What named shapes broadcast to. Each must have the same rank, or be a scalar's.

    NumPy would align a `[batch, time]` mask with the wrong axes of `[batch, time, 1]` values.
    """
    if len({len(shape) for shape in shapes.values() if shape}) > 1:
        fault = "must have the same rank, or be scalars"
    else:
        try:
            return np.broadcast_shapes(*shapes.values())
        except ValueError:
            fault = "must broadcast to one shape"
    named = " and ".join(f"{name} {list(shape)}" for name, shape in shapes.items())
    raise ValueError(f"{named} {fault}")


def axis_index(name: str, axis: int, rank: int) -> int:
    """An axis counted from the start."""
    checks.instance(name, axis, (int, np.integer))
    checks.between(name, axis, -rank, rank, open_high=True)
    return int(axis) % rank


def varying_like(array: Array, *others: Array) -> Array:
    """`array`, typed as differing between the same devices as any of `others`.

    Under `shard_map`, a scan's carry and a custom gradient must keep their type.
    """
    mine, *theirs = (jax.typeof(each).manual_axis_type.varying for each in (array, *others))
    missing = frozenset().union(*theirs) - mine
    return jax.lax.pcast(array, tuple(missing), to="varying") if missing else array


def on_local_rows(function: Callable[..., Any], *arrays: Array) -> Any:
    """Call a rowwise `function` with every array split over the mesh as the first one's rows are.

    This is for the mesh axes that appear in types, the explicit and the manual ones. Automatic
    axes are left to the compiler.
    """

    def varying_alike(*arrays: Array) -> Any:
        return function(*(varying_like(array, *arrays) for array in arrays))

    shardings = [jax.typeof(array).sharding for array in arrays]
    split = [sharding for sharding in shardings if any(sharding.spec.partitions)]
    if not split:
        return varying_alike(*arrays)
    mesh, rows = split[0].mesh, PartitionSpec(shardings[0].spec.partitions[0])
    with jax.sharding.use_abstract_mesh(mesh):
        per_shard = jax.shard_map(varying_alike, out_specs=rows, axis_names=set(mesh.explicit_axes))
        return per_shard(*jax.sharding.reshard(arrays, rows))


def prefix_scan(join: Callable[[Any, Any], Any], items: Any, axis: int) -> Any:
    """What `jax.lax.associative_scan` gives, by doubling (Hillis and Steele, 1986).

    JAX's version compiles `join` twice for each halving of the length. This one compiles it once.
    """
    leaves = jax.tree.leaves(items)
    length, others = leaves[0].shape[axis], [n for n in range(leaves[0].ndim) if n != axis]
    index = jnp.expand_dims(jnp.arange(length), others)

    def double(later: Any, distance: Array) -> tuple[Any, None]:
        earlier = jax.tree.map(lambda each: jnp.roll(each, distance, axis), later)
        joined = join(earlier, later)
        return jax.tree.map(partial(jnp.where, index >= distance), joined, later), None

    start = jax.tree.map(lambda each: varying_like(each, *leaves), items)
    return jax.lax.scan(double, start, 2 ** jnp.arange(max(0, length - 1).bit_length()))[0]
