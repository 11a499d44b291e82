"""Tells JAX that an opaque kernel treats each row of its batch alone.

Without that, `vmap` cannot batch the kernel, and under a mesh every device gathers all the rows.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental.custom_partitioning import custom_partitioning
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array

Kernel = Callable[..., tuple[Array, ...]]


def rowwise(kernel: Kernel, signature: str) -> Kernel:
    """Make `kernel` run once under `vmap`, and on each device's own rows under a mesh.

    Args:
        kernel: Takes and returns arrays whose first axis is the batch.
        signature: Its axes as in einsum, with the batch called b, such as "b t k, b -> b".
    """
    other_axes = dict.fromkeys(signature.replace(",", " ").replace("->", " ").split())
    del other_axes["b"]

    def partition(mesh: Mesh, inputs: Any, outputs: Any) -> tuple[Mesh, Kernel, Any, Any]:
        spec = inputs[0].sharding.spec
        by_rows = NamedSharding(mesh, PartitionSpec(*spec.partitions[:1]))
        return mesh, kernel, (by_rows,) * len(outputs), (by_rows,) * len(inputs)

    partitioned = custom_partitioning(lambda *arrays: kernel(*arrays))
    partitioned.def_partition(
        partition, sharding_rule=signature, need_replication_factors=tuple(other_axes)
    )

    @jax.custom_batching.custom_vmap
    def batched(*arrays: Array) -> tuple[Array, ...]:
        # Under shard_map the rows are split already, and custom partitioning cannot nest in it.
        is_manual = jax.sharding.get_abstract_mesh().manual_axes
        return kernel(*arrays) if is_manual else partitioned(*arrays)

    @batched.def_vmap
    def fold_into_rows(
        size: int, is_mapped: Sequence[bool], *arrays: Array
    ) -> tuple[tuple[Array, ...], tuple[bool, ...]]:
        stacks = [
            array if mapped else jnp.broadcast_to(array, (size, *array.shape))
            for array, mapped in zip(arrays, is_mapped, strict=True)
        ]
        leading = stacks[0].shape[:2]
        results = batched(*(jax.lax.collapse(stack, 0, 2) for stack in stacks))
        unfolded = tuple(result.reshape(*leading, *result.shape[1:]) for result in results)
        return unfolded, (True,) * len(unfolded)

    return batched
