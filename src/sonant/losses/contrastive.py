"""The contrastive loss of wav2vec 2.0 (Baevski et al., 2020), and its negatives."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from sonant.core import Noise, Ratio, Seq
from sonant.core.arrays import widened

_SHORTEST = 1e-8


class Contrast(NamedTuple):
    """Means over the frames that have negatives.

    Attributes:
        loss: A negative with the target's own code is left out.
        strict_loss: No negative is left out, so a codebook cannot lower it by collapsing.
        accuracy: The target beats every negative that is left. A tie is wrong, and so is a frame
            with none left.
        chance_accuracy: That of a random choice among the different codes on offer.
    """

    loss: Ratio
    strict_loss: Ratio
    accuracy: Ratio
    chance_accuracy: Ratio


def sample_negatives(
    x: Seq, masked: Bool[Array, "batch time"], count: int, noise: Noise
) -> Int[Array, "batch time count"]:
    """For each masked frame, the places in its row of other masked frames of its utterance.

    They are drawn uniformly, with replacement. A frame that has no such other gets -1.
    """
    masked = masked & x.mask
    rank = jnp.cumsum(masked, axis=1) - masked
    first = jax.lax.cummax(jnp.where(x.starts, rank, 0), axis=1)[..., None]
    others = x.utterance_sum(masked.astype(jnp.int32))[..., None] - 1
    drawn = first + jnp.minimum((noise.per_frame(x, count) * others).astype(jnp.int32), others - 1)
    drawn += drawn >= rank[..., None]
    places = jnp.argsort(~masked, axis=1)
    found = jax.vmap(lambda row, ranks: row[ranks])(places, drawn)
    return jnp.where(masked[..., None] & (others > 0), found, -1)


def contrastive_loss(
    context: Seq,
    targets: Seq,
    codes: Int[Array, "batch time groups"],
    negatives: Int[Array, "batch time count"],
    temperature: float,
) -> Contrast:
    """-log softmax(cosine / temperature) of each frame's own target, among its negatives.

    One product gives all the cosines of a row, where gathering the negatives' vectors would copy
    each target `count` times.
    """
    asked, negatives = negatives[..., 0] >= 0, negatives.clip(0)
    context_units, target_units = _unit_vectors(context), _unit_vectors(targets)
    scores = jnp.einsum("btd,bsd->bts", context_units, target_units) / temperature
    own = (context_units * target_units).sum(-1, keepdims=True) / temperature
    # A code is known by the first frame of the row that has it.
    kinds = (codes[:, :, None] == codes[:, None]).all(-1).argmax(-1)
    offered = jax.vmap(lambda row, places: row[places])(kinds, negatives)
    differs = offered != kinds[..., None]
    margins = jnp.take_along_axis(scores, negatives, axis=2) - own
    rivals = jnp.where(differs, margins, -jnp.inf)
    seen = jnp.put_along_axis(jnp.zeros(scores.shape, bool), offered, differs, 2, inplace=False)

    def mean(values: Array) -> Ratio:
        return Ratio(jnp.where(asked, values, 0).sum(dtype=own.dtype), asked.sum())

    contested = differs.any(-1)
    return Contrast(
        mean(_log_one_plus_sum(rivals)),
        mean(_log_one_plus_sum(margins)),
        mean(contested & (rivals.max(-1) < 0)),
        mean(contested / (1 + seen.sum(-1)).astype(own.dtype)),
    )


def _unit_vectors(x: Seq) -> Float[Array, "batch time size"]:
    values = widened(x.cleaned())
    return values * jax.lax.rsqrt(jnp.maximum((values**2).sum(-1, keepdims=True), _SHORTEST**2))


def _log_one_plus_sum(logs: Float[Array, "batch time count"]) -> Float[Array, "batch time"]:
    top = jax.lax.stop_gradient(logs.max(-1, initial=0))
    return top + jnp.log(jnp.exp(-top) + jnp.exp(logs - top[..., None]).sum(-1))
