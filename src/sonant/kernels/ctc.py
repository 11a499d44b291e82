"""Calls the C++ CTC kernel from JAX. It runs on a CPU only, and has no derivative of its own."""

import jax
import numpy as np
from jaxtyping import Array, Float32, Int32

from sonant.kernels.ffi import registered
from sonant.kernels.rowwise import rowwise


def native_ctc(
    logits: Float32[Array, "B T K"],
    lengths: Int32[Array, " B"],
    labels: Int32[Array, "B U"],
    label_lengths: Int32[Array, " B"],
    *,
    blank: int,
    with_gradient: bool,
    instruction_set: str = "",
) -> tuple[Array, ...]:
    """Return `(loss,)` or `(loss, gradient)`. A row with a bad length or label gets NaN.

    By default the kernel takes the fastest instruction set of the CPU that it finds itself on.
    """
    target = registered("sonant_ctc")

    def call(logits: Array, lengths: Array, *targets: Array) -> tuple[Array, ...]:
        # Types made from the inputs keep the mesh axes that those vary over under shard_map.
        results = [jax.typeof(lengths).update(dtype=logits.dtype)]
        if with_gradient:
            results.append(jax.typeof(logits))
        kernel = jax.ffi.ffi_call(target, results)
        options = {"blank": np.int64(blank), "instruction_set": instruction_set}
        return tuple(kernel(logits, lengths, *targets, **options))

    return rowwise(call, _signature(with_gradient))(logits, lengths, labels, label_lengths)


def _signature(with_gradient: bool) -> str:
    """The axes of a CTC kernel's arguments and results, for `rowwise`."""
    return "b t k, b, b u, b -> b" + (", b t k" if with_gradient else "")
