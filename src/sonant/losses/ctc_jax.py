"""The CTC recursions in pure JAX, written for one row.

A row of U labels has 2U + 1 states: even ones are blanks and state 2u + 1 is label u. Near 1e4 a
float32 resolves only 1e-3, which would be the error of every posterior on a long row. So each log
probability is held as an integer part, on which sums are exact, plus a small remainder.
"""

from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int32

from sonant.losses.inputs import LabelledBatch

_Tree = TypeVar("_Tree")


class _LogProb(NamedTuple):
    """The log probability `whole + rest`. Probability 0 has `whole` -inf and a finite `rest`."""

    whole: Float[Array, "*shape"]
    rest: Float[Array, "*shape"]


class _Row(NamedTuple):
    """One utterance laid out by state, with its padding made harmless."""

    logits: Float[Array, "T K"]
    emissions: _LogProb  # [T, S]
    classes: Int32[Array, " S"]
    live_frames: Bool[Array, " T"]
    live_states: Bool[Array, " S"]
    is_invalid: Bool[Array, ""]


def loss_and_gradient(
    inputs: LabelledBatch, *, blank: int
) -> tuple[Float[Array, ""], Float[Array, "T K"]]:
    """Return the loss, and its gradient: the softmax minus each class's posterior occupancy."""
    row = _row_of_states(inputs, blank)
    states = jnp.arange(len(row.classes))
    is_last = states == 2 * inputs.label_lengths

    before, end = _sweep(row.emissions, row.classes, row.live_frames, states == 0)
    # The backward recursion is the forward one, with both time and the states reversed.
    after, _ = _sweep(*_flip((row.emissions, row.classes, row.live_frames, is_last)))
    through = _times(_times(before, row.emissions), _flip(after))

    loss = jnp.maximum(-jnp.where(is_last, end.whole + end.rest, 0).sum(), 0)
    weights, _ = _exp_below_top(through, axis=1)
    total = weights.sum(axis=1, keepdims=True)
    # A product with a one-hot matrix adds in a fixed order, which a scatter on a GPU does not.
    occupancy = jnp.matmul(
        weights / jnp.where(total > 0, total, 1),
        jax.nn.one_hot(row.classes, row.logits.shape[1], dtype=row.logits.dtype),
        precision="highest",
    )
    gradient = jnp.where(jnp.isinf(loss), 0, jax.nn.softmax(row.logits) - occupancy)
    loss = jnp.where(row.is_invalid, jnp.nan, loss)
    return loss, _masked(gradient, row.live_frames[:, None], row)


def lattice(
    inputs: LabelledBatch, *, blank: int
) -> tuple[Float[Array, "T S"], Float[Array, "T S"]]:
    """Return the log forward variable and the log emission probability of every state."""
    row = _row_of_states(inputs, blank)
    is_first = jnp.arange(len(row.classes)) == 0
    before, _ = _sweep(row.emissions, row.classes, row.live_frames, is_first)
    alphas = _times(before, row.emissions)
    live = row.live_frames[:, None] & row.live_states
    return (
        _masked(alphas.whole + alphas.rest, live, row),
        _masked(row.emissions.whole + row.emissions.rest, live, row),
    )


def _row_of_states(inputs: LabelledBatch, blank: int) -> _Row:
    logits, length, labels, label_length = inputs
    num_frames, num_classes = logits.shape
    live_frames = jnp.arange(num_frames) < length
    live_labels = jnp.arange(len(labels)) < label_length
    live_states = jnp.arange(2 * len(labels) + 1) <= 2 * label_length
    good_labels = (labels >= 0) & (labels < num_classes) & (labels != blank)
    labels = jnp.where(live_labels & good_labels, labels, blank)
    classes = jnp.append(jnp.stack([jnp.full_like(labels, blank), labels], axis=1), blank)

    logits = jnp.where(live_frames[:, None], logits, 0)
    top = jax.lax.stop_gradient(logits.max(axis=1, keepdims=True))
    log_total = jnp.log(jnp.exp(logits - top).sum(axis=1, keepdims=True))
    chosen, peak = _split(logits[:, classes]), _split(top)
    emissions = _LogProb(
        jnp.where(live_states[None], chosen.whole - peak.whole, -jnp.inf),
        chosen.rest - peak.rest - log_total,
    )
    is_invalid = (
        (length < 0)
        | (length > num_frames)
        | (label_length < 0)
        | (label_length > len(labels))
        | (live_labels & ~good_labels).any()
        | jnp.isnan(log_total).any()
    )
    return _Row(logits, emissions, classes, live_frames, live_states, is_invalid)


def _sweep(
    emissions: _LogProb,
    classes: Int32[Array, " S"],
    live: Bool[Array, " T"],
    start: Bool[Array, " S"],
) -> tuple[_LogProb, _LogProb]:
    """Return the mass that enters each state at each frame, and one step past the last frame."""
    can_skip = classes != _shift(classes, 2, -1)

    def enter(mass: _LogProb) -> _LogProb:
        whole, rest = mass
        skipped = jnp.where(can_skip, _shift(whole, 2, -jnp.inf), -jnp.inf)
        sources = _LogProb(
            jnp.stack([whole, _shift(whole, 1, -jnp.inf), skipped]),
            jnp.stack([rest, _shift(rest, 1, 0), _shift(rest, 2, 0)]),
        )
        weights, top = _exp_below_top(sources, axis=0)
        total = weights.sum(axis=0)
        carried, rest = _split(jnp.log(jnp.where(total > 0, total, 1)))
        return _LogProb(top[0] + carried, rest)

    def step(
        entering: _LogProb, frame: tuple[_LogProb, Bool[Array, ""]]
    ) -> tuple[_LogProb, _LogProb]:
        emission, is_live = frame
        moved = enter(_times(entering, emission))
        kept = jax.tree.map(lambda new, old: jnp.where(is_live, new, old), moved, entering)
        return kept, entering

    # Made from the emissions so that, under shard_map, it varies over the same mesh axes.
    zeros = jnp.zeros_like(emissions.rest).sum(axis=0)
    first = enter(_LogProb(jnp.where(start, zeros, -jnp.inf), zeros))
    end, entering = jax.lax.scan(step, first, (emissions, live))
    return entering, end


def _split(value: Float[Array, "*shape"]) -> _LogProb:
    whole = jax.lax.stop_gradient(jnp.round(value))
    return _LogProb(whole, jnp.where(jnp.isinf(value), 0, value - whole))


def _times(left: _LogProb, right: _LogProb) -> _LogProb:
    return _LogProb(left.whole + right.whole, left.rest + right.rest)


def _exp_below_top(values: _LogProb, axis: int) -> tuple[Float[Array, "..."], Float[Array, "..."]]:
    """Return exp(values - top) and top, the largest whole part along `axis`."""
    top = values.whole.max(axis=axis, keepdims=True)
    return jnp.exp(values.whole - jnp.where(jnp.isinf(top), 0, top) + values.rest), top


def _shift(values: Array, steps: int, fill: float) -> Array:
    return jnp.pad(values, (steps, 0), constant_values=fill)[: len(values)]


def _flip(arrays: _Tree) -> _Tree:
    return jax.tree.map(jnp.flip, arrays)


def _masked(values: Float[Array, "T N"], live: Bool[Array, "T #N"], row: _Row) -> Array:
    """Make padding 0, and the rest of an invalid row NaN."""
    return jnp.where(live, jnp.where(row.is_invalid, jnp.nan, values), 0)
