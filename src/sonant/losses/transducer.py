"""The losses of a transducer: RNN-T (Graves, 2012) and TDT (Xu et al., 2023).

Both sum over the paths of a lattice whose node (t, u) has read t frames and written u labels. They
differ only in the arcs that leave a node.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int32

from sonant.core.arrays import on_local_rows, upcast
from sonant.kernels import library
from sonant.kernels import transducer as native
from sonant.losses import transducer_jax as pure
from sonant.losses.inputs import LabelledBatch, Values, checked_batch, checked_logits

Backend = Literal["native", "jax"] | None

MAX_DURATION = 64
_NODES = ("batch", "frames", "labels + 1")


def rnnt_loss(
    logits: Values,
    lengths: Values | None,
    labels: Values,
    label_lengths: Values | None,
    blank: int = 0,
    *,
    zero_infeasible: bool = False,
    backend: Backend = None,
) -> Float[Array, " B"]:
    """Return the RNN-T loss of each row, in nats and not divided by any length.

    From node (t, u), the blank leads to (t + 1, u) and label u to (t, u + 1). The loss is -log of
    the sum over the paths from (0, 0) that write every label and end with a blank on the last
    frame. A row with no such path has loss +inf, and a row with NaN in a valid node, or with a bad
    value that is traced, has loss NaN. Both have gradient 0.

    Args:
        logits: [B, T, U + 1, K] scores. The log-softmax is applied here, in at least float32.
        lengths: [B] numbers of valid frames, or None if all are valid.
        labels: [B, U] classes other than the blank, padded on the right with anything.
        label_lengths: [B] numbers of valid labels, or None if all are valid.
        blank: The blank's class. A negative one counts from the end.
        zero_infeasible: Report 0 in place of +inf.
        backend: "native" for the C++ kernel, or "jax" for pure JAX. By default the kernel runs
            where it can: on a CPU, if it was built, unless the logits are float64.

    Raises:
        ValueError: For a bad shape or option, or a concrete length or label out of range.
    """
    batch, blank = _checked(logits, lengths, labels, label_lengths, blank, backend)
    return _compiled_loss(batch, Lattice(blank, (), bool(zero_infeasible), backend))


def tdt_loss(
    logits: Values,
    duration_logits: Values,
    lengths: Values | None,
    labels: Values,
    label_lengths: Values | None,
    durations: Sequence[int] = (0, 1, 2, 3, 4),
    blank: int = 0,
    *,
    zero_infeasible: bool = False,
    backend: Backend = None,
) -> Float[Array, " B"]:
    """Return the loss of a token-and-duration transducer. The rest is as in `rnnt_loss`.

    Each token comes with a duration d, and the two probabilities multiply. Label u leads from
    (t, u) to (t + d, u + 1), and the blank to (t + d, u) if d is above 0. A path ends with a blank
    that lands just past the last frame.

    Args:
        duration_logits: [B, T, U + 1, D] scores, with a softmax of their own.
        durations: The frames that each of those D classes advances, as Python integers.
    """
    batch, blank = _checked(logits, lengths, labels, label_lengths, blank, backend)
    durations = checked_durations(durations)
    shape = (*batch.logits.shape[:3], len(durations))
    by_duration = upcast(checked_logits("duration_logits", duration_logits, shape))
    lattice = Lattice(blank, durations, bool(zero_infeasible), backend)
    return _compiled_loss(batch, lattice, by_duration.astype(batch.logits.dtype))


class Lattice(NamedTuple):
    """The stages of a loss, in order. With no `durations` it is an RNN-T's."""

    blank: int
    durations: tuple[int, ...]
    zero_infeasible: bool = False
    backend: Backend = None

    def picks(
        self, time: int, lengths: Array, labels: Array, label_lengths: Array
    ) -> Int32[Array, "B T U+1 2"]:
        """The blank and the next label of each node, or -1 for both on padding."""
        u, count = jnp.arange(labels.shape[1] + 1)[None], label_lengths[:, None]
        following = jnp.where(u < count, jnp.pad(labels, [(0, 0), (0, 1)]), self.blank)
        pairs = jnp.stack([jnp.full_like(following, self.blank), following], axis=-1)
        valid = (jnp.arange(time)[None] < lengths[:, None])[..., None] & (u <= count)[:, None]
        return jnp.where(valid[..., None], pairs[:, None], -1).astype(jnp.int32)

    def log_probs(
        self,
        logits: Float[Array, "B N K"],
        duration_logits: Float[Array, "B N D"] | None,
        picks: Int32[Array, "B N 2"],
    ) -> Float[Array, "B N 2+D"]:
        """Those of each node's two picks, and then of its durations."""
        tokens = self._run(native.picked_log_softmax, pure.picked_log_softmax, logits, picks)
        if duration_logits is None:
            return tokens
        return jnp.concatenate([tokens, pure.log_softmax(duration_logits, picks[..., 0] >= 0)], -1)

    def loss(
        self, log_probs: Float[Array, "B T U+1 2+D"], lengths: Array, label_lengths: Array
    ) -> Float[Array, " B"]:
        arcs: native.Arcs = ((1, 0), (0, 1))
        if self.durations:
            arcs = tuple((d, emits) for emits in (0, 1) for d in self.durations if d or emits)
            columns = (
                log_probs[..., emits] + log_probs[..., 2 + self.durations.index(duration)]
                for duration, emits in arcs
            )
            log_probs = jnp.stack(list(columns), axis=-1)
        losses = self._run(
            partial(native.lattice_loss, arcs=arcs),
            partial(pure.lattice_loss, arcs=arcs),
            *(log_probs, lengths, label_lengths),
        )
        return jnp.where(jnp.isinf(losses), 0, losses) if self.zero_infeasible else losses

    def flag_bad_rows(
        self, losses: Array, targets: Sequence[Array], *, time: int, num_classes: int
    ) -> Float[Array, " B"]:
        """NaN for a row whose traced length or label is out of range."""
        lengths, labels, label_lengths = targets
        live = jnp.arange(labels.shape[1])[None] < label_lengths[:, None]
        is_bad: Bool[Array, " B"] = (
            (live & ((labels < 0) | (labels >= num_classes) | (labels == self.blank))).any(axis=1)
            | (lengths != lengths.clip(0, time))
            | (label_lengths != label_lengths.clip(0, labels.shape[1]))
        )
        return jnp.where(is_bad, jnp.nan, losses)

    def _run(
        self, kernel: Callable[..., Array], plain: Callable[..., Array], *arrays: Array
    ) -> Array:
        if self.backend == "native" and arrays[0].size:
            return kernel(*arrays)
        # Under shard_map, an empty gradient would get a different type from each back end.
        suits = self.backend is None and arrays[0].dtype == jnp.float32 and arrays[0].size
        if suits and isinstance(library.load(), library.Library):
            return jax.lax.platform_dependent(*arrays, cpu=kernel, default=plain)
        return plain(*arrays)


@partial(jax.jit, static_argnums=1)
def _compiled_loss(batch: LabelledBatch, lattice: Lattice, *duration_logits: Array) -> Array:
    def of_rows(logits: Array, *others: Array) -> Array:
        lengths, labels, label_lengths, *by_duration = others
        rows, time, width, num_classes = logits.shape
        picks = lattice.picks(time, lengths, labels, label_lengths)
        logits, picks, *by_duration = (
            jax.lax.collapse(each, 1, 3) for each in (logits, picks, *by_duration)
        )
        log_probs = lattice.log_probs(logits, by_duration[0] if by_duration else None, picks)
        log_probs = log_probs.reshape(rows, time, width, log_probs.shape[-1])
        losses = lattice.loss(log_probs, lengths, label_lengths)
        return lattice.flag_bad_rows(losses, others[:3], time=time, num_classes=num_classes)

    return on_local_rows(of_rows, *batch, *duration_logits)


def _checked(
    logits: Values,
    lengths: Values | None,
    labels: Values,
    label_lengths: Values | None,
    blank: int,
    backend: Backend,
) -> tuple[LabelledBatch, int]:
    batch, blank = checked_batch(logits, lengths, labels, label_lengths, blank, axes=_NODES)
    if (width := batch.logits.shape[2]) != batch.labels.shape[1] + 1:
        raise ValueError(
            f"logits must have one more position on axis 2 than there are labels, but have {width} "
            f"for labels of shape {list(batch.labels.shape)}"
        )
    if backend not in (None, "native", "jax"):
        raise ValueError(f"backend must be 'native', 'jax' or None, not {backend!r}")
    if backend == "native" and batch.logits.dtype == jnp.float64:
        raise ValueError("backend 'native' works in float32: cast the logits, or leave it unset")
    return batch, blank


def checked_durations(durations: Sequence[int]) -> tuple[int, ...]:
    is_list = isinstance(durations, Sequence | np.ndarray) and np.ndim(durations) == 1
    if not is_list or not all(isinstance(d, int | np.integer) and d is not True for d in durations):
        raise ValueError(f"durations must be Python integers (static under jit), not {durations!r}")
    found = tuple(map(int, durations))
    if (
        len(set(found)) < len(found)
        or not any(found)
        or not set(found) <= {*range(MAX_DURATION + 1)}
    ):
        raise ValueError(
            f"durations must be distinct, from 0 to {MAX_DURATION} and not only 0, but are {found}"
        )
    return found
