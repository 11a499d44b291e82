"""The contrastive loss of wav2vec 2.0 (Baevski et al., 2020), and its negatives."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from sonant.core import Noise, Ratio, Seq
from sonant.core.arrays import upcast

_MIN_NORM = 1e-8


class ContrastiveTerms(NamedTuple):
    """Means over the frames that have negatives.

    Attributes:
        loss: A negative with the target's own code is left out.
        strict_loss: No negative is left out, so a codebook cannot lower it by collapsing.
        accuracy: The target beats every negative that is left. A tie is wrong, and so is a frame
            with none left.
        chance_accuracy: That of a random choice among the distinct candidate codes.
    """

    loss: Ratio
    strict_loss: Ratio
    accuracy: Ratio
    chance_accuracy: Ratio


def sample_negatives(
    x: Seq, masked: Bool[Array, "batch time"], count: int, noise: Noise
) -> Int[Array, "batch time count"]:
    """For each masked frame, the indices in its row of other masked frames of its utterance.

    They are drawn uniformly, with replacement. A frame that has no such other gets -1.
    """
    masked = masked & x.mask
    rank = jnp.cumsum(masked, axis=1) - masked
    first = jax.lax.cummax(jnp.where(x.starts, rank, 0), axis=1)[..., None]
    others = x.utterance_sum(masked.astype(jnp.int32))[..., None] - 1
    drawn = first + jnp.minimum((noise.per_frame(x, count) * others).astype(jnp.int32), others - 1)
    drawn += drawn >= rank[..., None]
    indices = jnp.argsort(~masked, axis=1)
    found = jax.vmap(lambda row, ranks: row[ranks])(indices, drawn)
    return jnp.where(masked[..., None] & (others > 0), found, -1)


def contrastive_loss(
    context: Seq,
    targets: Seq,
    codes: Int[Array, "batch time groups"],
    negatives: Int[Array, "batch time count"],
    temperature: float,
) -> ContrastiveTerms:
    """-log softmax(cosine / temperature) of each frame's own target, among its negatives.

    One matmul gives all the cosines of a row, where gathering the negatives' vectors would copy
    each target `count` times.
    """
    is_scored, negatives = negatives[..., 0] >= 0, negatives.clip(0)
    context_units, target_units = _unit_vectors(context), _unit_vectors(targets)
    scores = jnp.einsum("btd,bsd->bts", context_units, target_units) / temperature
    positive = (context_units * target_units).sum(-1, keepdims=True) / temperature
    # Each code is identified by the first frame of the row that has it.
    code_ids = (codes[:, :, None] == codes[:, None]).all(-1).argmax(-1)
    negative_ids = jax.vmap(lambda row, indices: row[indices])(code_ids, negatives)
    differs = negative_ids != code_ids[..., None]
    margins = jnp.take_along_axis(scores, negatives, axis=2) - positive
    distinct_margins = jnp.where(differs, margins, -jnp.inf)
    seen = jnp.put_along_axis(
        jnp.zeros(scores.shape, bool), negative_ids, differs, 2, inplace=False
    )

    def mean(values: Array) -> Ratio:
        return Ratio(jnp.where(is_scored, values, 0).sum(dtype=positive.dtype), is_scored.sum())

    has_negative = differs.any(-1)
    return ContrastiveTerms(
        mean(_log_one_plus_sum(distinct_margins)),
        mean(_log_one_plus_sum(margins)),
        mean(has_negative & (distinct_margins.max(-1) < 0)),
        mean(has_negative / (1 + seen.sum(-1)).astype(positive.dtype)),
    )


def _unit_vectors(x: Seq) -> Float[Array, "batch time size"]:
    values = upcast(x.cleaned())
    return values * jax.lax.rsqrt(jnp.maximum((values**2).sum(-1, keepdims=True), _MIN_NORM**2))


def _log_one_plus_sum(logs: Float[Array, "batch time count"]) -> Float[Array, "batch time"]:
    top = jax.lax.stop_gradient(logs.max(-1, initial=0))
    return top + jnp.log(jnp.exp(-top) + jnp.exp(logs - top[..., None]).sum(-1))
