"""A transducer's loss from its joint network, whose output is never whole in memory.

For 30 s of speech and 8,193 tokens that output would take 2 GB, and its gradient as much. So the
lattice's nodes pass through the joint a few at a time, and only the log-probabilities of their arcs
are kept. Padding is skipped, and so in the backward pass is a node that next to no path visits.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int32

from sonant.core.arrays import upcast, varying_like
from sonant.losses.transducer import Lattice

_LOGITS_AT_ONCE, _MOST_NODES_AT_ONCE = 2**21, 2_048
# Beside its row's largest, a gradient this small is lost to the rounding of float32.
_NEGLIGIBLE = 1e-7

Join = Callable[[Array, Array, Array], Array]
"""A pytree from frames, predictions and a mask of N nodes to `[N, tokens + durations]` logits."""


class _Inputs(NamedTuple):
    join: Join
    frames: Float[Array, "B T size"]
    predictions: Float[Array, "B U+1 size"]


def joint_loss(
    join: Join,
    frames: Float[Array, "B T size"],
    predictions: Float[Array, "B U+1 size"],
    targets: tuple[Int32[Array, " B"], Int32[Array, "B U"], Int32[Array, " B"]],
    *,
    lattice: Lattice,
    num_tokens: int,
) -> Float[Array, " B"]:
    """What `rnnt_loss` or `tdt_loss` gives for the joint's whole output and the same `targets`."""
    time, (lengths, _, label_lengths) = frames.shape[1], targets
    picks = lattice.picks(time, *targets)
    inputs = _Inputs(join, frames, predictions)
    inputs = jax.tree.map(lambda each: varying_like(each, frames, picks), inputs)
    log_probs = _log_probs(inputs, picks, lattice=lattice, num_tokens=num_tokens)
    losses = lattice.loss(log_probs, lengths, label_lengths)
    return lattice.flag_bad_rows(losses, targets, time=time, num_classes=num_tokens)


def _of_nodes(inputs: _Inputs, picks: Array, lattice: Lattice) -> Float[Array, "nodes 2+D"]:
    """Here `inputs` has a frame and a prediction for each node."""
    logits = upcast(inputs.join(inputs.frames, inputs.predictions, picks[:, 0] >= 0))[None]
    tokens, durations = jnp.split(logits, [logits.shape[-1] - len(lattice.durations)], axis=-1)
    return lattice.log_probs(tokens, durations if lattice.durations else None, picks[None])[0]


def _for_each_chunk(
    wanted: Bool[Array, "B T U+1"], num_tokens: int, update: Callable[[Any, tuple], Any], start: Any
) -> Any:
    """Fold `update(value, (b, t, u))` over the wanted nodes. Spare places have a b out of range."""
    if not wanted.size:
        return start
    size = min(wanted.size, _MOST_NODES_AT_ONCE, max(16, _LOGITS_AT_ONCE // num_tokens))
    [nodes] = jnp.nonzero(wanted.ravel(), size=wanted.size + size, fill_value=wanted.size)
    _, time, width = wanted.shape

    def step(number: Array, value: Any) -> Any:
        chunk = jax.lax.dynamic_slice_in_dim(nodes, number * size, size)
        return update(value, (chunk // (time * width), chunk // width % time, chunk % width))

    start = jax.tree.map(lambda each: varying_like(each, wanted), start)
    return jax.lax.fori_loop(0, -(-wanted.sum() // size), step, start)


def _gathered(inputs: _Inputs, picks: Array, node: tuple) -> tuple[_Inputs, Array]:
    b, t, u = node
    frames = inputs.frames.at[b, t].get(mode="clip")
    predictions = inputs.predictions.at[b, u].get(mode="clip")
    return _Inputs(inputs.join, frames, predictions), picks.at[node].get(mode="fill", fill_value=-1)


def _forward(inputs: _Inputs, picks: Array, *, lattice: Lattice, num_tokens: int) -> Array:
    def add(log_probs: Array, node: tuple) -> Array:
        found = _of_nodes(*_gathered(inputs, picks, node), lattice)
        return log_probs.at[node].set(found, mode="drop")

    shape = (*picks.shape[:3], 2 + len(lattice.durations))
    start = upcast(jnp.zeros(shape, inputs.frames.dtype))
    return _for_each_chunk(picks[..., 0] >= 0, num_tokens, add, start)


_log_probs = eqx.filter_custom_vjp(_forward)
_log_probs.def_fwd(lambda _, *arguments, **options: (_forward(*arguments, **options), None))


@_log_probs.def_bwd
def _backward(
    _: None,
    cotangent: Array | None,
    perturbed: _Inputs,
    inputs: _Inputs,
    picks: Array,
    *,
    lattice: Lattice,
    num_tokens: int,
) -> _Inputs:
    zeros = jax.tree.map(jnp.zeros_like, eqx.filter(inputs, perturbed))
    if cotangent is None:
        return zeros

    def add(sums: _Inputs, node: tuple) -> _Inputs:
        own, own_picks = _gathered(inputs, picks, node)
        moving, fixed = eqx.partition(own, perturbed)
        _, backward = jax.vjp(
            lambda x: _of_nodes(eqx.combine(x, fixed), own_picks, lattice), moving
        )
        [found] = backward(cotangent.at[node].get(mode="fill", fill_value=0))
        (b, t, u), tree_map = node, jax.tree.map
        return _Inputs(
            tree_map(jnp.add, sums.join, found.join),
            tree_map(lambda x, y: x.at[b, t].add(y, mode="drop"), sums.frames, found.frames),
            tree_map(
                lambda x, y: x.at[b, u].add(y, mode="drop"), sums.predictions, found.predictions
            ),
        )

    sizes = jnp.abs(cotangent).max(axis=-1)
    is_negligible = sizes <= _NEGLIGIBLE * sizes.max(axis=(1, 2), keepdims=True, initial=0)
    return _for_each_chunk((picks[..., 0] >= 0) & ~is_negligible, num_tokens, add, zeros)
