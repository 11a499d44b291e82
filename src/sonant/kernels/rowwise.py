"""Tells JAX that an opaque kernel treats each row of its batch alone.

Without that, `vmap` cannot batch the kernel, and under a mesh every device gathers all the rows.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax.experimental.custom_partitioning import custom_partitioning
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array

Kernel = Callable[..., tuple[Array, ...]]
_Result = TypeVar("_Result")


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


def on_local_rows(function: Callable[..., _Result], *arrays: Array) -> _Result:
    """Call a rowwise `function` with every array split over the mesh as the first one's rows are.

    This is for the mesh axes that appear in types, the explicit and the manual ones. Automatic
    axes are left to the compiler.
    """

    def varying_alike(*arrays: Array) -> _Result:
        varying = [jax.typeof(array).manual_axis_type.varying for array in arrays]
        union = frozenset().union(*varying)
        return function(
            *(
                jax.lax.pcast(array, tuple(union - own), to="varying") if union - own else array
                for array, own in zip(arrays, varying, strict=True)
            )
        )

    shardings = [jax.typeof(array).sharding for array in arrays]
    split = [sharding for sharding in shardings if any(sharding.spec.partitions)]
    if not split:
        return varying_alike(*arrays)
    mesh, rows = split[0].mesh, PartitionSpec(shardings[0].spec.partitions[0])
    with jax.sharding.use_abstract_mesh(mesh):
        per_shard = jax.shard_map(varying_alike, out_specs=rows, axis_names=set(mesh.explicit_axes))
        return per_shard(*jax.sharding.reshard(arrays, rows))
