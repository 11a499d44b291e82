"""Normalisation within an utterance: of each frame, of groups of channels, and by a running mean.

Batch norm, which mixes utterances, is in `batch_norm.py`.
"""

import math
from functools import partial
from typing import NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from sonant import checks
from sonant.core import Noise, Seq
from sonant.core.arrays import AxisName, prefix_scan, upcast
from sonant.kernels.ffi import trains_natively
from sonant.kernels.layer_norm import NativeScale
from sonant.nn.linear import add_bias, along_channels, check_width
from sonant.nn.pointwise import pointwise
from sonant.nn.statistics import PartialMoments, select


class LayerNorm(eqx.Module):
    """Normalise each frame over its last axis (Ba et al., 2016)."""

    scale: Float[Array, " size"] | NativeScale
    bias: Float[Array, " size"]
    eps: float = eqx.field(static=True)

    def __init__(self, size: int, *, eps: float = 1e-5) -> None:
        checks.count("size", size)
        checks.greater("eps", eps, 0)
        self.scale = jnp.ones(size, jnp.float32)
        self.bias = jnp.zeros(size, jnp.float32)
        self.eps = eps

    @pointwise
    def __call__(self, x: Seq, noise: Noise | None = None) -> Seq:
        check_width(x, self.bias.size)
        if isinstance(self.scale, NativeScale) or trains_natively(x.values):
            return self._native(x)
        values = upcast(x.cleaned())
        centred = values - values.mean(-1, keepdims=True)
        normal = centred * jax.lax.rsqrt((centred**2).mean(-1, keepdims=True) + self.eps)
        scaled = add_bias(normal * along_channels(self.scale, normal), self.bias)
        return x.with_values(scaled.astype(x.values.dtype))

    def of_sum(self, x: Seq, update: Seq) -> Seq:
        """`self(x + update)`, in one pass over the frames where a kernel can do both."""
        is_native = isinstance(self.scale, NativeScale) or trains_natively(x.values)
        if is_native and update.values.shape == x.values.shape:
            return self._native(x, update)
        return self(x + update)

    def after_residual(self, x: Seq, update: Seq, weight: float) -> tuple[Seq, Seq]:
        """`x + weight * update`, and this layer of it. For inference, one pass gives both."""
        if not isinstance(self.scale, NativeScale):
            total = x.with_values(x.values + weight * update.values)
            return total, self(total)
        values, normed = self.scale.add_and_normalize(
            x.values,
            update.values,
            weight=weight,
            segments=x.segments,
            bias=self.bias,
            eps=self.eps,
        )
        return Seq(values, x.segments, x.packed), Seq(normed, x.segments, x.packed)

    def for_inference(self, precision: str = "float32") -> Self:
        """This layer on the native kernel, for inference on a CPU. It is always in float32."""
        if isinstance(self.scale, NativeScale):
            return self
        return eqx.tree_at(lambda layer: layer.scale, self, NativeScale(self.scale))

    def _native(self, x: Seq, *others: Seq) -> Seq:
        scale = self.scale if isinstance(self.scale, NativeScale) else NativeScale(self.scale)
        terms = [each.values for each in (x, *others)]
        return Seq(scale.normalize(terms, x.segments, self.bias, self.eps), x.segments, x.packed)


class GroupNorm(eqx.Module):
    """Normalise each utterance over time and over contiguous groups of channels (Wu and He, 2018).

    Frames are `[size]` or `[bands, size]`; the bands are pooled too. The scale is `1 + gamma`, so
    that weight decay pulls it towards 1.

    Args:
        size: The number of channels.
        num_groups: A group has `max(size // num_groups, min_group_size)` channels.
        min_group_size: Must divide `size`.
        eps: Added to the variance.
        cumulative: Frame t pools frames 0 to t only, so that the layer can stream.
        time_axis_name: A `shard_map` axis that splits the time axis. An axis that splits the
            batch needs no naming, since utterances are never pooled.
    """

    gamma: Float[Array, " size"]
    bias: Float[Array, " size"]
    group_size: int = eqx.field(static=True)
    eps: float = eqx.field(static=True)
    cumulative: bool = eqx.field(static=True)
    time_axis_name: AxisName | None = eqx.field(static=True)

    def __init__(
        self,
        size: int,
        *,
        num_groups: int = 32,
        min_group_size: int = 1,
        eps: float = 1e-3,
        cumulative: bool = False,
        time_axis_name: AxisName | None = None,
    ) -> None:
        checks.count("size", size)
        checks.count("num_groups", num_groups)
        checks.divides("min_group_size", min_group_size, size, other_name="size")
        if size >= num_groups:
            checks.divides("num_groups", num_groups, size, other_name="size")
        checks.greater("eps", eps, 0)
        self.gamma = jnp.zeros(size, jnp.float32)
        self.bias = jnp.zeros(size, jnp.float32)
        self.group_size = max(size // num_groups, min_group_size)
        self.eps = eps
        self.cumulative = cumulative
        self.time_axis_name = time_axis_name

    @property
    def streams(self) -> bool:
        """Whether `init_state` and `step` can be used."""
        return self.cumulative and self.time_axis_name is None

    def __call__(self, x: Seq, noise: Noise | None = None) -> Seq:
        frames = self._frame_moments(x)
        if (name := self.time_axis_name) is None:
            return self._normalized(x, self._pool(x, frames))
        # Only the moments of each frame and group are gathered, not the frames themselves.
        gather = partial(jax.lax.all_gather, axis_name=name, axis=1, tiled=True)
        segments, frames = jax.tree.map(gather, (x.segments, frames))
        time = x.segments.shape[1]

        def local_part(part: Array) -> Array:
            whole = jnp.broadcast_to(part, frames.count.shape)
            return jax.lax.dynamic_slice_in_dim(whole, jax.lax.axis_index(name) * time, time, 1)

        pooled = self._pool(Seq(segments, segments, x.packed), frames)
        return self._normalized(x, jax.tree.map(local_part, pooled))

    def init_state(self, batch_size: int) -> PartialMoments:
        """The state at the start of each stream."""
        self._check_streams()
        shape = (batch_size, 1, 1, self.gamma.shape[-1] // self.group_size, 1)
        return PartialMoments(*[upcast(jnp.zeros(shape, self.gamma.dtype))] * 4)

    def step(
        self, x: Seq, state: PartialMoments, noise: Noise | None = None
    ) -> tuple[Seq, PartialMoments]:
        """Continue each row's stream with the valid frames of `x`."""
        self._check_streams()
        frames = self._frame_moments(x)
        wanted = (len(x.segments), 1, *frames.count.shape[2:])
        checks.equal("the shape of state", state.count.shape, wanted)
        if x.segments.shape[1] == 0:
            return x, state
        stats = self._pool(x, frames)
        restarted = _per_frame(jnp.cumsum(x.restarts, axis=1) > 0)
        stats = select(restarted, stats, state.joined(stats))
        return self._normalized(x, stats), jax.tree.map(lambda part: part[:, -1:], stats)

    def affine(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        """The gain and the shift that this layer amounts to, given the moments."""
        gain = jax.lax.rsqrt(variance + self.eps) * along_channels(1 + self.gamma, variance)
        return gain, add_bias(-mean * gain, self.bias)

    def _check_streams(self) -> None:
        if not self.streams:
            raise ValueError("a GroupNorm streams only with cumulative=True and no time_axis_name")

    def _grouped(self, x: Seq) -> Float[Array, "batch time bands groups group_size"]:
        rows, time, *bands, size = x.values.shape
        shape = (rows, time, math.prod(bands), size // self.group_size, self.group_size)
        return upcast(x.cleaned()).reshape(shape)

    def _frame_moments(self, x: Seq) -> PartialMoments:
        check_width(x, self.gamma.size)
        checks.member("the rank of x", x.values.ndim, (3, 4))
        return PartialMoments.of(self._grouped(x), _per_frame(x.mask), axes=(2, 4))

    def _pool(self, x: Seq, frames: PartialMoments) -> PartialMoments:
        if self.cumulative:
            return frames.accumulated(axis=1, restarts=_per_frame(x.restarts))
        return frames.pooled(x.utterance_sum)

    def _normalized(self, x: Seq, stats: PartialMoments) -> Seq:
        normal = stats.centred(self._grouped(x)) * jax.lax.rsqrt(stats.variance + self.eps)
        normal = normal.reshape(x.values.shape)
        scaled = add_bias(normal * along_channels(1 + self.gamma, normal), self.bias)
        return x.with_values(scaled.astype(x.values.dtype))


def _per_frame(flags: Array) -> Array:
    return flags[:, :, None, None, None]


class DecayedSums(NamedTuple):
    """Sums over a stream, in which older frames have decayed exponentially."""

    total: Float[Array, "batch 1 size"]
    weight: Float[Array, "batch 1 1"]


class RunningMeanNorm(eqx.Module):
    """Subtract from each frame an exponential moving average of the frames up to it.

    Attributes:
        size: The number of channels.
        memory: The number of frames over which a frame's weight falls to 1 / e.
        silence: A frame with no value above this is digital silence. It leaves the mean as it is,
            and gives zeros if only silence came before it.
        emphasis: A frame weighs `exp(emphasis * its mean)`. Of log-mels, loud ones then count for
            more, so that a long quiet does not drag the mean down.
    """

    size: int = eqx.field(static=True)
    memory: float = eqx.field(static=True)
    silence: float = eqx.field(static=True, default=-math.inf)
    emphasis: float = eqx.field(static=True, default=0.0)

    def __check_init__(self) -> None:
        checks.count("size", self.size)
        checks.greater("memory", self.memory, 0)

    def __call__(self, x: Seq, noise: Noise | None = None) -> Seq:
        check_width(x, self.size, rank=3)
        return self.step(x, self.init_state(len(x.segments)))[0]

    def init_state(self, batch_size: int) -> DecayedSums:
        """The state at the start of each stream."""
        return DecayedSums(*(jnp.zeros((batch_size, 1, n), jnp.float32) for n in (self.size, 1)))

    def step(
        self, x: Seq, state: DecayedSums, noise: Noise | None = None
    ) -> tuple[Seq, DecayedSums]:
        """Continue each row's stream with the valid frames of `x`."""
        check_width(x, self.size, rank=3)
        checks.equal("the shape of state", state.total.shape, (len(x.segments), 1, self.size))
        values = upcast(x.cleaned())
        counts = x.mask[..., None] & ~(values <= self.silence).all(-1, keepdims=True)
        decay = jnp.where(counts, math.exp(-1 / self.memory), 1).astype(values.dtype)
        decay = jnp.where(x.restarts[..., None], 0, decay)
        weights = jnp.where(counts, jnp.exp(self.emphasis * values.mean(-1, keepdims=True)), 0)
        terms = DecayedSums(weights * jnp.where(counts, values, 0), weights)
        sums = jax.tree.map(lambda *parts: jnp.concatenate(parts, axis=1), state, terms)
        decay = jnp.pad(decay, ((0, 0), (1, 0), (0, 0)))
        _, sums = prefix_scan(_joined, (decay, sums), axis=1)
        total, weight = (each[:, 1:] for each in sums)
        centred = jnp.where(weight > 0, values - total / jnp.where(weight > 0, weight, 1), 0)
        last = jax.tree.map(lambda new, old: new[:, -1:].astype(old.dtype), sums, state)
        return x.with_values(centred.astype(x.values.dtype)), last


def _joined(
    earlier: tuple[Array, DecayedSums], later: tuple[Array, DecayedSums]
) -> tuple[Array, DecayedSums]:
    def add(old: Array, new: Array) -> Array:  # By selection, so that no NaN passes a restart.
        return jnp.where(later[0] > 0, later[0] * old, 0) + new

    return earlier[0] * later[0], jax.tree.map(add, earlier[1], later[1])
