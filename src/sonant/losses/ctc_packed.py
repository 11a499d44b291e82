"""The CTC loss of utterances that share a row."""

from typing import Literal

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from sonant import checks
from sonant.core import Seq
from sonant.core.arrays import is_concrete
from sonant.losses.ctc import ctc_loss


def packed_ctc_loss(
    logits: Seq,
    labels: Seq,
    blank: int = 0,
    *,
    num_segments: int | None = None,
    max_frames: int | None = None,
    max_labels: int | None = None,
    zero_infeasible: bool = False,
    backend: Literal["native", "jax"] | None = None,
) -> Float[Array, "batch num_segments"]:
    """`ctc_loss` of each utterance of packed rows. Column s is segment s + 1; an absent one is 0.

    Args:
        logits: `[batch, frames, classes]`.
        labels: `[batch, labels]`, whose segments have the numbers of their utterances.
        blank: As in `ctc_loss`.
        num_segments: The highest segment number. Under `jit` it must be given.
        max_frames: The most frames in an utterance. Memory grows with `num_segments * max_frames`,
            and under `jit` the default is the whole row.
        max_labels: The most labels in an utterance, likewise. Past any of these three bounds, a
            concrete row raises, and a traced one gives NaN.
        zero_infeasible: As in `ctc_loss`.
        backend: As in `ctc_loss`.
    """
    checks.instance("logits", logits, Seq)
    checks.instance("labels", labels, Seq)
    checks.equal("the rows of labels", len(labels.segments), len(logits.segments))
    if num_segments is None:
        if not (is_concrete(logits.segments) and is_concrete(labels.segments)):
            raise ValueError("num_segments must be given when the segments are traced")
        num_segments = max(int(np.asarray(x.segments).max(initial=1)) for x in (logits, labels))
    frames, targets = (
        x.unpacked(num_segments, most) for x, most in ((logits, max_frames), (labels, max_labels))
    )
    arrays = (frames.values, frames.lengths, targets.values, targets.lengths)
    losses = ctc_loss(*arrays, blank, zero_infeasible=zero_infeasible, backend=backend)
    rows = len(logits.segments)
    lost = sum(
        whole.lengths - parts.lengths.reshape(rows, num_segments).sum(axis=1)
        for whole, parts in ((logits, frames), (labels, targets))
    )
    return jnp.where(jnp.asarray(lost)[:, None] > 0, jnp.nan, losses.reshape(rows, num_segments))
