"""Kernels for NVIDIA GPUs, in Pallas. On a CPU they are interpreted, which is only for testing."""

import os
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

_ATTENTION_BLOCK = 64


def is_enabled() -> bool:
    """Whether to use these kernels. They have not been measured, so they run only on request."""
    return os.environ.get("SONANT_GPU_KERNELS") == "1" and not _is_interpreted()


def accepts(array: Array) -> bool:
    """Pallas has no empty blocks, and its interpreter cannot follow the types of a `shard_map`."""
    return array.size > 0 and not (_is_interpreted() and jax.typeof(array).manual_axis_type.varying)


def ctc_sweep(
    first: tuple[Float[Array, " S"], Float[Array, " S"]],
    emissions: tuple[Float[Array, "T S"], Float[Array, "T S"]],
    can_skip: Bool[Array, " S"],
    live: Bool[Array, " T"],
) -> tuple[Float[Array, "T+1 S"], Float[Array, "T+1 S"]]:
    """The mass that enters each CTC state at each frame, and past the last, in one launch.

    XLA would launch kernels for every frame. Here a block of threads takes a row, under `vmap`, and
    each thread some states. Log probabilities are pairs, as in `sonant.losses.ctc_jax`.
    """
    from jax.experimental import pallas
    from jax.experimental.pallas import triton

    frames, states = emissions[0].shape
    width = pallas.next_power_of_2(states)

    def padded(array: Array, fill: float, rows: int = 0) -> Array:
        # Two impossible states come first, so that every state has two before it.
        return jnp.pad(array, [(0, rows), (2, width - states)], constant_values=fill)

    def kernel(whole_of: Any, rest_of: Any, skips: Any, is_live: Any, *masses: Any) -> None:
        wholes, rests = masses[2:]  # The outputs, which start as the two arrays before them.
        own, before, skipped = (pallas.ds(2 - back, width) for back in range(3))
        skip_cost = skips[0, own]

        @pallas.loop(0, frames)
        def _(t: Array) -> None:
            parts = [wholes[t, at] + whole_of[t, at] for at in (own, before, skipped)]
            parts[2] += skip_cost
            top = jnp.maximum(jnp.maximum(parts[0], parts[1]), parts[2])
            base = jnp.where(top == -jnp.inf, 0, top)
            total = sum(
                jnp.exp(part - base + rests[t, at] + rest_of[t, at])
                for part, at in zip(parts, (own, before, skipped), strict=True)
            )
            logarithm = jnp.log(jnp.where(total > 0, total, 1))
            carried, moves = jnp.floor(logarithm + 0.5), is_live[t] != 0
            wholes[t + 1, own] = jnp.where(moves, top + carried, wholes[t, own])
            rests[t + 1, own] = jnp.where(moves, logarithm - carried, rests[t, own])
            # The next frame reads what neighbouring threads have just written.
            if not _is_interpreted():
                triton.debug_barrier()

    arrays = (
        padded(emissions[0], -jnp.inf),
        padded(emissions[1], 0),
        padded(jnp.where(can_skip, 0, -jnp.inf).astype(first[0].dtype)[None], 0),
        live.astype(jnp.int32),
        padded(first[0][None], -jnp.inf, frames),
        padded(first[1][None], 0, frames),
    )
    wholes, rests = pallas.pallas_call(
        kernel,
        out_shape=[
            # Under shard_map, the results vary over the mesh axes that the inputs do.
            jax.ShapeDtypeStruct(
                each.shape, each.dtype, manual_axis_type=jax.typeof(each).manual_axis_type
            )
            for each in arrays[4:]
        ],
        input_output_aliases={4: 0, 5: 1},
        # With more stages, Triton would load a frame before it has been written.
        compiler_params=triton.CompilerParams(min(max(width // 64, 1), 16), num_stages=1),
        interpret=_is_interpreted(),
        name="sonant_ctc_sweep",
    )(*arrays)
    return wholes[:, 2 : 2 + states], rests[:, 2 : 2 + states]


def fused_attention(
    query: Float[Array, "batch time heads size"],
    key: Float[Array, "batch time heads size"],
    value: Float[Array, "batch time heads size"],
    segments: Int[Array, "batch time"],
) -> Float[Array, "batch time heads size"]:
    """Attention within each utterance, and its gradient, with no `[time, time]` array in memory."""
    from jax.experimental import pallas
    from jax.experimental.pallas.ops.gpu import attention

    _, time, _, size = query.shape
    spare = [(0, 0), (0, -time % _ATTENTION_BLOCK)]
    channels = [(0, 0), (0, max(16, pallas.next_power_of_2(size)) - size)]
    blocks = attention.BlockSizes(*[_ATTENTION_BLOCK] * 2, *[_ATTENTION_BLOCK // 2] * 4)
    mixed = attention.mha(
        *(jnp.pad(part, spare + channels) for part in (query, key, value)),
        jnp.pad(segments, spare),
        sm_scale=size**-0.5,
        block_sizes=blocks,
        interpret=_is_interpreted(),
    )
    return mixed[:, :time, :, :size]


def _is_interpreted() -> bool:
    return jax.default_backend() != "gpu"
