"""How well the attention of a voice follows its text. These are logged, and not trained on."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from sonant.core import Seq

MAX_ADVANCE = 4
"""The most symbols that a step of speech moves through."""

MONOTONIC = 0.75
"""The monotonicity from which attention counts as monotonic.

Even a trained voice stays under 0.9: a stray step loses two moves.
"""

# A step can say more than one symbol, so attention to a neighbour counts too.
_COVERED = 0.5


class AttentionScores(NamedTuple):
    """Shares, for each row. Of a packed row, they are the sums over its utterances.

    Attributes:
        focus: The weight of the most attended symbol, in the average step.
        coverage: The symbols that, with their two neighbours, get half a step of attention or more.
        monotonicity: The part of the text that the peak of attention crosses in small moves, with
            those backwards subtracted. It is near 0 if the peak stands still or jumps about, and
            near 1 if it walks from the first symbol to the last, once.
    """

    focus: Float[Array, " batch"]
    coverage: Float[Array, " batch"]
    monotonicity: Float[Array, " batch"]


def score_attention(
    attention: Float[Array, "batch steps symbols"], steps: Seq, text: Seq
) -> AttentionScores:
    """Score attention that is zero on padding, and between one utterance and another."""
    received = jnp.pad(attention.sum(axis=1), [(0, 0), (1, 1)])
    covered = received[:, :-2] + received[:, 1:-1] + received[:, 2:] >= _COVERED
    peaks = attention.argmax(axis=2)
    moves = jnp.diff(peaks, axis=1, prepend=peaks[:, :1])
    counts = steps.mask & ~steps.starts & (jnp.abs(moves) <= MAX_ADVANCE)
    per_symbol = utterance_shares(text)
    crossed = jnp.where(counts, moves, 0) * jnp.take_along_axis(per_symbol, peaks, axis=1)
    return AttentionScores(
        (attention.max(axis=2) * utterance_shares(steps)).sum(axis=1),
        (covered * per_symbol).sum(axis=1),
        crossed.sum(axis=1),
    )


def utterance_shares(x: Seq) -> Float[Array, "batch time"]:
    """Weights that add up to 1 over each utterance, and are 0 on padding."""
    ones = x.mask.astype(jnp.float32)
    return ones / jnp.maximum(x.utterance_sum(ones), 1)
