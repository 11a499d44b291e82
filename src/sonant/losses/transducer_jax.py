"""The pure JAX back end of the transducer losses. `kernels/transducer.py` is the native one."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from sonant.core.arrays import varying_like
from sonant.kernels.transducer import Arcs

# It stands for the logarithm of 0, whose gradient would be NaN.
_NEVER = -1e30


def log_softmax(logits: Float[Array, "*nodes K"], valid: Bool[Array, "*nodes"]) -> Array:
    """Zeros where a node is not valid. One with NaN gives NaN, and no gradient."""
    is_finite = jnp.isfinite(logits.max(-1, keepdims=True))
    log_probs = jax.nn.log_softmax(jnp.where(valid[..., None] & is_finite, logits, 0))
    return jnp.where(valid[..., None], jnp.where(is_finite, log_probs, jnp.nan), 0)


def picked_log_softmax(
    logits: Float[Array, "B N K"], picks: Int[Array, "B N 2"]
) -> Float[Array, "B N 2"]:
    valid = ((picks >= 0) & (picks < logits.shape[-1])).all(-1)
    return jnp.take_along_axis(log_softmax(logits, valid), picks, axis=-1, mode="clip")


def lattice_loss(
    log_probs: Float[Array, "B T U+1 arcs"], lengths: Array, label_lengths: Array, arcs: Arcs
) -> Float[Array, " B"]:
    return jax.vmap(partial(_row_loss, arcs=arcs))(log_probs, lengths, label_lengths)


def _row_loss(log_probs: Array, length: Array, num_labels: Array, arcs: Arcs) -> Array:
    """The forward recursion, one anti-diagonal t + u = n at a time."""
    time, width, _ = log_probs.shape
    frames, labels = (jnp.array(each)[None, None] for each in zip(*arcs, strict=True))
    u = jnp.arange(width)[None]
    t = jnp.arange(time + width)[:, None] - u
    skewed = jnp.pad(log_probs, [(0, 1), (0, 0), (0, 0)])[t.clip(0, time), u]
    t, u = t[..., None], u[..., None]
    # Only a blank may end a path, and only after the last label.
    ends = (labels == 0) & (t + frames == length) & (u == num_labels)
    exists = (t >= 0) & (u + labels <= num_labels) & ((t + frames < length) | ends)
    has_nan = (exists & jnp.isnan(skewed)).any()
    skewed = jnp.where(exists & (skewed > _NEVER), skewed, _NEVER)

    def step(state: tuple[Array, Array], leaving: Array) -> tuple[tuple[Array, Array], Array]:
        """`ahead` has what has reached this diagonal and those after it, less `offset`."""
        ahead, offset = state
        alphas, later = ahead[0], [*ahead[1:], jnp.full_like(ahead[0], _NEVER)]
        for number, (duration, emits) in enumerate(arcs):
            moved = jnp.pad(alphas + leaving[:, number], (emits, 0), constant_values=_NEVER)
            later[duration + emits - 1] = jnp.logaddexp(later[duration + emits - 1], moved[:width])
        ahead = jnp.stack(later)
        # Logarithms lose digits as they grow, so their whole part is carried apart.
        top = jnp.round(jax.lax.stop_gradient(ahead).max())
        top = jnp.where(top > _NEVER / 2, top, 0)
        return (ahead - top, offset + top), alphas[num_labels] + offset

    first = jnp.full((max(map(sum, arcs)), width), _NEVER, log_probs.dtype).at[0, 0].set(0)
    start = varying_like(first, skewed), varying_like(jnp.zeros((), first.dtype), skewed)
    total = jax.lax.scan(step, start, skewed)[1][length + num_labels]
    return jnp.where(has_nan, jnp.nan, jnp.where(total > _NEVER / 2, 0 - total, jnp.inf))
