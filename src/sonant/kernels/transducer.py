"""Calls the C++ kernels of the transducer losses from JAX: on a CPU, in float32.

Each has a first derivative, in reverse mode only.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float32, Int32

from sonant.kernels.ffi import registered
from sonant.kernels.rowwise import rowwise

Arcs = tuple[tuple[int, int], ...]
"""The frames and the labels by which each kind of arc advances. One with no label is a blank."""


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def picked_log_softmax(
    logits: Float32[Array, "B N K"], picks: Int32[Array, "B N 2"], instruction_set: str = ""
) -> Float32[Array, "B N 2"]:
    """The log-softmax at two classes. A node with a pick that is no class gives 0, unread."""
    return _softmax(logits, picks, instruction_set=instruction_set)


def _softmax(logits: Array, picks: Array, *cotangent: Array, instruction_set: str) -> Array:
    def call(logits: Array, picks: Array, *cotangent: Array) -> tuple[Array, ...]:
        # Types made from the inputs keep the mesh axes that those vary over under shard_map.
        result = jax.typeof(logits if cotangent else picks).update(dtype=logits.dtype)
        kernel = jax.ffi.ffi_call(registered("sonant_picked_softmax"), [result])
        return tuple(kernel(logits, picks, *cotangent, instruction_set=instruction_set))

    signature = "b n k, b n p, b n p -> b n k" if cotangent else "b n k, b n p -> b n p"
    return rowwise(call, signature)(logits, picks, *cotangent)[0]


picked_log_softmax.defvjp(
    lambda logits, picks, name: (_softmax(logits, picks, instruction_set=name), (logits, picks)),
    lambda name, saved, cotangent: (_softmax(*saved, cotangent, instruction_set=name), None),
)


@partial(jax.custom_vjp, nondiff_argnums=(3, 4))
def lattice_loss(
    log_probs: Float32[Array, "B T U+1 arcs"],
    lengths: Int32[Array, " B"],
    label_lengths: Int32[Array, " B"],
    arcs: Arcs,
    instruction_set: str = "",
) -> Float32[Array, " B"]:
    """-log of the sum over each row's paths. A loss that is not finite has no gradient."""
    return _lattice(log_probs, lengths, label_lengths, arcs, instruction_set, posteriors=False)[0]


def _lattice(
    log_probs: Array,
    lengths: Array,
    label_lengths: Array,
    arcs: Arcs,
    instruction_set: str,
    posteriors: bool = True,
) -> Any:
    """The losses and, if they are asked for, the posterior of each arc."""
    frames, labels = (np.array(each, np.int64) for each in zip(*arcs, strict=True))

    def call(log_probs: Array, lengths: Array, label_lengths: Array) -> tuple[Array, ...]:
        results = [jax.typeof(lengths).update(dtype=log_probs.dtype)]
        results += [jax.typeof(log_probs)] * posteriors
        kernel = jax.ffi.ffi_call(registered("sonant_lattice"), results)
        options = {"frames": frames, "labels": labels, "instruction_set": instruction_set}
        return tuple(kernel(log_probs, lengths, label_lengths, **options))

    signature = "b t u a, b, b -> b" + ", b t u a" * posteriors
    return rowwise(call, signature)(log_probs, lengths, label_lengths)


def _lattice_backward(
    arcs: Arcs, instruction_set: str, posteriors: Array, cotangent: Array
) -> tuple[Array, None, None]:
    return -jnp.expand_dims(cotangent, (1, 2, 3)) * posteriors, None, None


lattice_loss.defvjp(_lattice, _lattice_backward)
