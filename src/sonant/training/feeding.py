"""A logical batch onto the devices: in parts, and with each process loading only its own rows."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import PyTree

from sonant.core import hash_ids
from sonant.tasks import Batch
from sonant.training.mesh import batch_sharding


def feed(batch: Batch, mesh: Mesh, accumulate: int) -> list[PyTree]:
    """At most `accumulate` parts of one shape, each of noise ids and arrays.

    Empty rows are added, so that every device gets as many as the others.
    """
    shards, rows = mesh.size // mesh.shape["model"], max(1, batch.num_rows)
    size = -(-rows // (accumulate * shards)) * shards
    return [_part(batch, first, size, mesh) for first in range(0, rows, size)]


def _part(batch: Batch, first: int, size: int, mesh: Mesh) -> PyTree:
    sharding, names = batch_sharding(mesh), batch.ids_by_row
    indices: Mapping[jax.Device, Any] = sharding.addressable_devices_indices_map((size,))
    own = [rows.indices(size) for (rows,) in indices.values()]
    start, stop = min(each[0] for each in own), max(each[1] for each in own)
    # A power of two, so that packed batches have few shapes.
    ids = np.zeros((stop - start, 1 << (max([1, *map(len, names)]) - 1).bit_length()), np.uint32)
    for row, each in enumerate(names[first + start : first + stop]):
        ids[row, : len(each)] = hash_ids(each)

    def spread(array: np.ndarray) -> jax.Array:
        def shard(index: Any) -> np.ndarray:
            low, high, _ = index[0].indices(size)
            return array[low - start : high - start]

        return jax.make_array_from_callback((size, *array.shape[1:]), sharding, shard)

    return jax.tree.map(spread, (ids, batch.load(range(first + start, first + stop))))
