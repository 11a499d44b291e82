"""Connectionist temporal classification (Graves et al., 2006)."""

from functools import partial
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from sonant import checks
from sonant.core import Seq
from sonant.core.arrays import is_concrete, on_local_rows
from sonant.kernels import library
from sonant.kernels.ctc import native_ctc
from sonant.losses import ctc_jax
from sonant.losses.inputs import LabelledBatch, Values, checked_batch, checked_targets


class CtcLattice(NamedTuple):
    """The terms of the forward recursion, as natural logarithms. Padded entries are 0.

    Attributes:
        log_alpha_blank: At [b, t, u], frames 0 to t spell the first u labels and t is a blank.
        log_alpha_label: At [b, t, u], they spell the first u + 1 labels and t is label u.
        log_prob_blank: At [b, t], the softmax of frame t at the blank.
        log_prob_label: At [b, t, u], the softmax of frame t at label u.
    """

    log_alpha_blank: Float[Array, "B T U+1"]
    log_alpha_label: Float[Array, "B T U"]
    log_prob_blank: Float[Array, "B T"]
    log_prob_label: Float[Array, "B T U"]


def ctc_loss(
    logits: Values,
    lengths: Values | None,
    labels: Values,
    label_lengths: Values | None,
    blank: int = 0,
    *,
    zero_infeasible: bool = False,
    backend: Literal["native", "jax"] | None = None,
) -> Float[Array, " B"]:
    """Return the CTC loss of each row, in nats and not divided by any length.

    The loss is -log Σ_π Π_t softmax(logits[t])[π_t], over the paths π that spell the labels once
    repeats are merged and blanks are deleted. A row with no such path has loss +inf and gradient
    0. A row with NaN in a valid frame, or with a bad value that is traced, has loss NaN.

    Args:
        logits: [B, T, K] scores. The log-softmax is applied here, in at least float32.
        lengths: [B] numbers of valid frames, or None if all are valid.
        labels: [B, U] classes other than the blank, padded on the right with anything.
        label_lengths: [B] numbers of valid labels, or None if all are valid.
        blank: The blank's class. A negative one counts from the end.
        zero_infeasible: Report 0 in place of +inf.
        backend: "native" for the C++ kernel, or "jax" for pure JAX. By default the C++ kernel runs
            where it can: on a CPU, if it was built, unless the logits are float64.

    Raises:
        ValueError: For a bad shape or option, or a concrete length or label out of range.
    """
    batch, blank = checked_batch(logits, lengths, labels, label_lengths, blank)
    if backend not in (None, "native", "jax"):
        raise ValueError(f"backend must be 'native', 'jax' or None, not {backend!r}")
    if backend == "native" and batch.logits.dtype == jnp.float64:
        raise ValueError("backend 'native' works in float32: cast the logits, or leave it unset")
    return _compiled_loss(batch, _Options(blank, bool(zero_infeasible), backend))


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

    `blank`, `zero_infeasible` and `backend` are those of `ctc_loss`.

    Args:
        logits: `[batch, frames, classes]`.
        labels: `[batch, labels]`, whose segments have the numbers of their utterances.
        num_segments: The highest segment number. Under `jit` it must be given.
        max_frames: The most frames in an utterance. Memory grows with `num_segments * max_frames`,
            and under `jit` the default is the whole row.
        max_labels: The most labels in an utterance, likewise. Past any of these three bounds, a
            concrete row raises, and a traced one gives NaN.
    """
    checks.instance("logits", logits, Seq)
    checks.instance("labels", labels, Seq)
    checks.equal("the rows of labels", len(labels.segments), len(logits.segments))
    if num_segments is None:
        if not is_concrete((logits.segments, labels.segments)):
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


def ctc_feasible(
    lengths: Values, labels: Values, label_lengths: Values | None
) -> Bool[Array, " B"]:
    """Say which rows have enough frames: one for each label, and one between equal neighbours.

    The arguments are those of `ctc_loss`. A traced length that is out of range gives False.
    """
    lengths, labels, label_lengths = checked_targets(lengths, labels, label_lengths)
    num_labels = labels.shape[1]
    live = jnp.arange(1, num_labels)[None] < label_lengths[:, None]
    repeats = (live & (labels[:, 1:] == labels[:, :-1])).sum(axis=1, dtype=jnp.int32)
    in_range = (label_lengths >= 0) & (label_lengths <= num_labels)
    return in_range & (lengths >= label_lengths + repeats)


def ctc_lattice(
    logits: Values,
    lengths: Values | None,
    labels: Values,
    label_lengths: Values | None,
    blank: int = 0,
) -> CtcLattice:
    """Return the forward variables and per-frame log-probabilities behind `ctc_loss`.

    The arguments are those of `ctc_loss`. It runs in pure JAX, and can be differentiated.
    """
    return _compiled_lattice(*checked_batch(logits, lengths, labels, label_lengths, blank))


class _Options(NamedTuple):
    blank: int
    zero_infeasible: bool
    backend: str | None


def _evaluate(
    batch: LabelledBatch, options: _Options, with_gradient: bool
) -> tuple[Float[Array, " B"], Float[Array, "B T K"] | None]:
    def pure(*arrays: Array) -> tuple[Array, ...]:
        row = partial(ctc_jax.loss_and_gradient, blank=options.blank)
        return jax.vmap(row)(LabelledBatch(*arrays))[: 1 + with_gradient]

    native = partial(native_ctc, blank=options.blank, with_gradient=with_gradient)
    if options.backend == "native":
        loss, *gradient = native(*batch)
    elif options.backend is None and _kernel_accepts(batch):
        loss, *gradient = jax.lax.platform_dependent(*batch, cpu=native, default=pure)
    else:
        loss, *gradient = pure(*batch)

    if options.zero_infeasible:
        loss = jnp.where(jnp.isinf(loss), 0, loss)
    return loss, gradient[0] if with_gradient else None


def _kernel_accepts(batch: LabelledBatch) -> bool:
    # Under shard_map, an empty gradient would get a different type from each back end.
    suits = batch.logits.dtype == jnp.float32 and batch.logits.size > 0
    return suits and isinstance(library.load(), library.Library)


@partial(jax.custom_vjp, nondiff_argnums=(1,))
def _loss(batch: LabelledBatch, options: _Options) -> Float[Array, " B"]:
    return _evaluate(batch, options, with_gradient=False)[0]


def _backward(
    options: _Options, gradient: Float[Array, "B T K"], cotangent: Float[Array, " B"]
) -> tuple[tuple[Array | None, ...]]:
    scale = jax.lax.broadcast_in_dim(cotangent, gradient.shape, (0,))
    # By selection, so that a NaN row which the caller masks out leaves no NaN behind.
    scaled = jax.lax.select(scale == 0, scale, scale * gradient)
    return (LabelledBatch(scaled, None, None, None),)  # type: ignore[arg-type]


_loss.defvjp(partial(_evaluate, with_gradient=True), _backward)


@partial(jax.jit, static_argnums=1)
def _compiled_loss(batch: LabelledBatch, options: _Options) -> Float[Array, " B"]:
    return on_local_rows(lambda *arrays: _loss(LabelledBatch(*arrays), options), *batch)


@partial(jax.jit, static_argnums=1)
def _compiled_lattice(batch: LabelledBatch, blank: int) -> CtcLattice:
    lattice = jax.vmap(partial(ctc_jax.lattice, blank=blank))
    alphas, emissions = on_local_rows(lambda *arrays: lattice(LabelledBatch(*arrays)), *batch)
    return CtcLattice(alphas[..., ::2], alphas[..., 1::2], emissions[..., 0], emissions[..., 1::2])
