"""Group normalisation, over a whole utterance or over its past."""

import math
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from sonant import checks
from sonant.core import Noise, Seq
from sonant.core.arrays import widened
from sonant.nn.linear import add_bias, along_channels, check_width
from sonant.nn.statistics import AxisName, Summary, where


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
        frames = self._summarize_frames(x)
        if (name := self.time_axis_name) is None:
            return self._normalized(x, self._pool(x, frames))
        # A few numbers for each frame and group travel, and not the frames themselves.
        gather = partial(jax.lax.all_gather, axis_name=name, axis=1, tiled=True)
        segments, frames = jax.tree.map(gather, (x.segments, frames))
        time = x.segments.shape[1]

        def own_part(part: Array) -> Array:
            whole = jnp.broadcast_to(part, frames.count.shape)
            return jax.lax.dynamic_slice_in_dim(whole, jax.lax.axis_index(name) * time, time, 1)

        pooled = self._pool(Seq(segments, segments, x.packed), frames)
        return self._normalized(x, jax.tree.map(own_part, pooled))

    def init_state(self, batch_size: int) -> Summary:
        """The state of streams that have heard nothing."""
        self._check_streams()
        shape = (batch_size, 1, 1, self.gamma.shape[-1] // self.group_size, 1)
        return Summary(*[widened(jnp.zeros(shape, self.gamma.dtype))] * 4)

    def step(self, x: Seq, state: Summary, noise: Noise | None = None) -> tuple[Seq, Summary]:
        """Continue each row's stream with the valid frames of `x`."""
        self._check_streams()
        frames = self._summarize_frames(x)
        wanted = (len(x.segments), 1, *frames.count.shape[2:])
        checks.equal("the shape of state", state.count.shape, wanted)
        if x.segments.shape[1] == 0:
            return x, state
        summary = self._pool(x, frames)
        restarted = _per_frame(jnp.cumsum(x.restarts, axis=1) > 0)
        summary = where(restarted, summary, state.joined(summary))
        return self._normalized(x, summary), jax.tree.map(lambda part: part[:, -1:], summary)

    def affine(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        """The gain and the shift that this layer comes to, for moments that are known already."""
        gain = jax.lax.rsqrt(variance + self.eps) * along_channels(1 + self.gamma, variance)
        return gain, add_bias(-mean * gain, self.bias)

    def _check_streams(self) -> None:
        if not self.streams:
            raise ValueError("a GroupNorm streams only with cumulative=True and no time_axis_name")

    def _grouped(self, x: Seq) -> Float[Array, "batch time bands groups group_size"]:
        rows, time, *bands, size = x.values.shape
        shape = (rows, time, math.prod(bands), size // self.group_size, self.group_size)
        return widened(x.cleaned()).reshape(shape)

    def _summarize_frames(self, x: Seq) -> Summary:
        check_width(x, self.gamma.size)
        checks.member("the rank of x", x.values.ndim, (3, 4))
        return Summary.of(self._grouped(x), _per_frame(x.mask), axes=(2, 4))

    def _pool(self, x: Seq, frames: Summary) -> Summary:
        if self.cumulative:
            return frames.accumulated(axis=1, restarts=_per_frame(x.restarts))
        return frames.pooled(x.utterance_sum)

    def _normalized(self, x: Seq, summary: Summary) -> Seq:
        normal = summary.centred(self._grouped(x)) * jax.lax.rsqrt(summary.variance + self.eps)
        normal = normal.reshape(x.values.shape)
        scaled = add_bias(normal * along_channels(1 + self.gamma, normal), self.bias)
        return x.with_values(scaled.astype(x.values.dtype))


def _per_frame(flags: Array) -> Array:
    return flags[:, :, None, None, None]
