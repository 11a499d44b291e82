"""The (replica, data, model) mesh, and how batches and weights are spread over it."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import PyTree

from sonant.core import hash_ids
from sonant.errors import UsageError
from sonant.tasks import Batch
from sonant.weights.tensors import weight_name

AXES = ("replica", "data", "model")
BATCH_AXES = AXES[:2]

Partition = Callable[[str, tuple[int, ...]], PartitionSpec]
"""Given a weight's name and shape, the mesh axis that splits each of its axes."""

# Gathering a smaller matrix costs more than holding it everywhere.
_LARGE_MATRIX = 1_024
# These take the output of a layer that is split over "model", so that it need not be gathered.
_SECOND_OF_A_PAIR = ("contract.weight", "attention.output.weight")


def make_mesh(shape: Sequence[int], devices: Sequence[jax.Device] | None = None) -> Mesh:
    """Fill a (replica, data, model) mesh with devices, in row-major order.

    A mesh that is smaller than `devices`, by default all, takes the first few of each process.

    Raises:
        ValueError: The shape is not three positive sizes, or does not fit the devices.
    """
    devices = jax.devices() if devices is None else list(devices)
    named = ",".join(map(str, shape))
    if len(shape) != len(AXES) or not all(isinstance(n, int | np.integer) and n > 0 for n in shape):
        raise UsageError(f"A mesh is three sizes from 1 up, REPLICA,DATA,MODEL, not {named}.")
    size = math.prod(shape)
    if size > len(devices):
        on_cpu = all(device.platform == "cpu" for device in devices)
        raise UsageError(
            f"The mesh {named} needs {size:,} devices, and there are {len(devices)}. Give a "
            f"smaller one{', or set JAX_NUM_CPU_DEVICES to try it on a CPU' if on_cpu else ''}."
        )
    if size < len(devices):
        devices.sort(key=lambda device: device.process_index)
        hosts = [list(own) for _, own in groupby(devices, lambda device: device.process_index)]
        devices = [device for own in hosts for device in own[: size // len(hosts)]]
        if len(devices) != size:
            raise UsageError(
                f"The mesh {named} cannot be shared equally by {len(hosts)} processes."
            )
    return Mesh(np.array(devices).reshape(shape), AXES)


def batch_sharding(mesh: Mesh) -> NamedSharding:
    """Splits the rows of a batch over "replica" and "data" together."""
    return NamedSharding(mesh, PartitionSpec(BATCH_AXES))


def partition_matrices(name: str, shape: tuple[int, ...]) -> PartitionSpec:
    """The default `Partition`: a large matrix is split over "data" and "model", and no other."""
    if not name.endswith("weight") or len(shape) < 2 or math.prod(shape[-2:]) < _LARGE_MATRIX:
        return PartitionSpec()
    axes = ("model", "data") if name.endswith(_SECOND_OF_A_PAIR) else ("data", "model")
    return PartitionSpec(*[None] * (len(shape) - 2), *axes)


def shard_weights(tree: PyTree, mesh: Mesh, partition: Partition) -> PyTree:
    """Shard arrays that every process holds, with no traffic between them, or bare shapes.

    An axis that the mesh does not divide evenly stays whole.
    """

    def fitting(axes: str | tuple[str, ...] | None, length: int) -> str | tuple[str, ...] | None:
        size = math.prod(mesh.shape[axis] for axis in jax.tree.leaves(axes))
        return axes if size > 1 and length % size == 0 else None

    def shard(path: tuple[Any, ...], leaf: Any) -> Any:
        spec = partition(weight_name(path), leaf.shape)
        sharding = NamedSharding(mesh, PartitionSpec(*map(fitting, spec, leaf.shape)))
        if isinstance(leaf, jax.ShapeDtypeStruct):
            return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding)
        if isinstance(leaf, jax.Array) and not leaf.is_fully_addressable:
            return jax.device_put(leaf, sharding)
        return jax.make_array_from_callback(leaf.shape, sharding, np.asarray(leaf).__getitem__)

    return jax.tree.map_with_path(shard, tree)


def shard_batch(batch: Batch, mesh: Mesh, accumulate: int) -> list[PyTree]:
    """Put a batch on the devices, as at most `accumulate` micro-batches of one shape.

    Each is a pair of hashed utterance ids and arrays. Empty rows are added, so that every device
    gets as many as the others. Each process loads only its own rows.
    """
    shards, rows = mesh.size // mesh.shape["model"], max(1, batch.num_rows)
    size = -(-rows // (accumulate * shards)) * shards
    sharding, names = batch_sharding(mesh), batch.ids_by_row
    indices: Mapping[jax.Device, Any] = sharding.addressable_devices_indices_map((size,))
    own = [part.indices(size) for (part,) in indices.values()]
    start, stop = min(each[0] for each in own), max(each[1] for each in own)
    # A power of two, so that packed batches have few shapes.
    ids_in_a_row = 1 << (max([1, *map(len, names)]) - 1).bit_length()

    def load(first: int) -> PyTree:
        ids = np.zeros((stop - start, ids_in_a_row), np.uint32)
        for row, each in enumerate(names[first + start : first + stop]):
            ids[row, : len(each)] = hash_ids(each)
        return ids, batch.load(range(first + start, first + stop))

    def spread(array: np.ndarray) -> jax.Array:
        def shard(index: Any) -> np.ndarray:
            low, high, _ = index[0].indices(size)
            return array[low - start : high - start]

        return jax.make_array_from_callback((size, *array.shape[1:]), sharding, shard)

    return [jax.tree.map(spread, load(first)) for first in range(0, rows, size)]
