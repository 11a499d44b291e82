"""Random masks for training, drawn for each utterance alone: span masks and SpecAugment."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Literal, NamedTuple, get_args

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from sonant import checks
from sonant.core import Noise, Seq
from sonant.core.arrays import Lengths, length_mask, varying_like
from sonant.core.noise import is_training

_Kind = Literal["static", "uniform", "normal", "poisson"]
_MAX_SPAN = 1_000_000


class Spans(NamedTuple):
    """A mask, true where masked, and the number of spans that were placed in each row."""

    mask: Bool[Array, "batch time"]
    num_spans: Int[Array, " batch"]


class SpanMask(eqx.Module):
    """In training, zero random spans of frames or of channels (Baevski et al., 2020).

    An utterance of length L draws `max(min_spans, floor(rate * L / span + u))` spans, with u
    uniform in [0, 1). Spans may overlap, so the defaults cover 49% of a long utterance, not 65%.

    Attributes:
        rate: The share that would be masked if no spans overlapped.
        span: Their typical length.
        kind: "static" gives `span`; "uniform" an integer from `spread` to `2 * span`; "normal"
            rounds a draw of mean `span` and deviation `spread`, to at least 1; "poisson" has mean
            `span`.
        spread: See `kind`.
        min_spans: The fewest spans that an utterance draws.
        no_overlap: Place the longest first, each where there is room, and drop what cannot fit.
        min_gap: With `no_overlap`, the frames left between spans.
        equal_counts: Unmask random frames until every utterance has as few as the one with the
            fewest. A mask then depends on the rest of the batch.
        axis: "time", or "channels" for the last axis.
    """

    rate: float = eqx.field(static=True, default=0.65)
    span: int = eqx.field(static=True, default=10)
    kind: _Kind = eqx.field(static=True, default="static")
    spread: float = eqx.field(static=True, default=0.0)
    min_spans: int = eqx.field(static=True, default=0)
    no_overlap: bool = eqx.field(static=True, default=False)
    min_gap: int = eqx.field(static=True, default=0)
    equal_counts: bool = eqx.field(static=True, default=False)
    axis: Literal["time", "channels"] = eqx.field(static=True, default="time")

    def __check_init__(self) -> None:
        for name, least in (("span", 1), ("min_spans", 0), ("min_gap", 0)):
            checks.count(name, getattr(self, name), least)
            checks.at_most(name, getattr(self, name), _MAX_SPAN)
        checks.between("rate", self.rate, 0, self.span)  # That high, every frame starts a span.
        checks.member("kind", self.kind, get_args(_Kind))
        widest = 2 * self.span if self.kind == "uniform" else _MAX_SPAN
        checks.between("spread", self.spread, 0, widest)
        checks.member("axis", self.axis, ("time", "channels"))

    def __call__(self, x: Seq, noise: Noise | None = None) -> Seq:
        checks.instance("x", x, Seq)
        if not is_training(noise):
            return x.with_values(x.values)
        x, mask = noise.flag_missing_ids(x), self.mask(x, noise)
        others = range(2, x.values.ndim - (self.axis == "channels"))
        return x.with_values(jnp.where(jnp.expand_dims(mask, others), 0, x.values))

    def mask(self, x: Seq, noise: Noise) -> Bool[Array, "batch time *channels"]:
        """What a call would zero: `[batch, time]`, or `[batch, time, channels]`. Never padding."""
        columns, rows = noise.columns(x), jnp.arange(len(x.segments))[:, None]
        lengths = jnp.zeros(noise.keys.shape, jnp.int32).at[rows, columns].add(x.mask)
        if self.axis == "time":
            masks, _ = self._draw(noise, lengths, x.segments.shape[1])
            return masks[rows, columns, x.positions] & x.mask
        checks.at_least("the rank of x", x.values.ndim, 3)
        size = x.values.shape[-1]
        masks, _ = self._draw(noise, jnp.where(lengths > 0, size, 0), size)
        return masks[rows, columns] & x.mask[..., None]

    def sample(
        self, key: PRNGKeyArray, shape: Sequence[int], lengths: Lengths | None = None
    ) -> Spans:
        """Draw a mask of a plain `[batch, time]` shape.

        A row's mask depends on the key, the row's index and its length. A row whose traced length
        is out of range gets none.
        """
        checks.equal("the length of shape", len(shape), 2)
        for size in shape:
            checks.count("each size in shape", size, 0)
        valid, bad = length_mask("lengths", lengths, shape)
        words = jax.random.bits(key, (2,), jnp.uint32)
        noise = Noise.create(words[0], words[1], jnp.arange(shape[0]))
        masks, counts = self._draw(noise, jnp.where(bad, 0, valid.sum(1))[:, None], shape[1])
        return Spans(masks[:, 0], counts[:, 0])

    def _draw(
        self, noise: Noise, lengths: Int[Array, "batch segments"], size: int
    ) -> tuple[Bool[Array, "batch segments size"], Int[Array, "batch segments"]]:
        """Each draw is keyed by its own index, so `size`, which includes padding, changes none."""
        if size == 0:
            return jnp.zeros((*lengths.shape, 0), bool), jnp.zeros_like(lengths)
        most = max(self.min_spans, int(self.rate * size / self.span) + 2)
        wanted = lengths * (self.rate / self.span) + noise.site("count").per_segment(1)[..., 0]
        counts = jnp.maximum(self.min_spans, wanted.astype(jnp.int32))
        widths = self._widths(noise.site("widths").per_segment(most))
        draws = noise.site("places").per_segment(2 * most if self.no_overlap else size + 1)
        place = jax.vmap(jax.vmap(partial(self._place, size)))
        masks, counts = place(lengths, counts, widths, draws)
        if self.equal_counts:
            fewest = jnp.where(lengths > 0, masks.sum(-1), size).min(initial=size)
            if noise.axis_name is not None:
                fewest = jax.lax.pmin(fewest, noise.axis_name)
            order = jnp.where(masks, noise.site("thinning").per_segment(size), 2).argsort(-1)
            masks &= order.argsort(-1) < fewest
        return masks, counts

    def _widths(self, draws: Float[Array, "..."]) -> Int[Array, "..."]:
        match self.kind:
            case "static":
                return jnp.full(draws.shape, self.span, jnp.int32)
            case "uniform":
                least = math.ceil(self.spread)
                return least + _randint(draws, 2 * self.span - least + 1)
            case "normal":
                widths = jnp.round(self.span + self.spread * jax.scipy.special.ndtri(draws))
                return jnp.maximum(1, widths).astype(jnp.int32)
            case "poisson":
                values = np.arange(1, self.span + 10 * math.isqrt(self.span) + 20)
                logs = np.cumsum([-self.span, *np.log(self.span / values)])
                return jnp.searchsorted(np.cumsum(np.exp(logs)), draws).astype(jnp.int32)

    def _place(
        self, size: int, length: Array, count: Array, widths: Array, draws: Array
    ) -> tuple[Array, Array]:
        """The mask of one utterance, and its number of spans."""
        live = (jnp.arange(len(widths)) < count) & (length > 0)
        widths = jnp.where(live, widths, 0)
        first_width = jnp.where(
            live[0] & ~widths.any(), jnp.minimum(self.span, length - 1), widths[0]
        )
        widths = widths.at[0].set(first_width)
        if self.no_overlap:
            return _place_without_overlap(size, length, widths, draws.reshape(-1, 2), self.min_gap)
        num_starts = length - jnp.where(live, widths, size).min() + 1
        # The candidates with the smallest draws are distinct starts, uniformly chosen.
        order = jnp.where(jnp.arange(size + 1) < num_starts, draws, 2).argsort()
        index = jnp.arange(len(widths))
        starts, live = order[jnp.minimum(index, size)], live & (index < num_starts)
        edges = jnp.zeros(size + 1, jnp.int32).at[starts].add(live)
        edges = edges.at[jnp.minimum(starts + widths, length)].subtract(live)
        return jnp.cumsum(edges)[:size] > 0, live.sum()


def _place_without_overlap(
    size: int, length: Array, widths: Array, draws: Float[Array, "spans 2"], gap: int
) -> tuple[Array, Array]:
    frames = jnp.arange(size)

    def place(state: tuple, span: tuple[Array, Array]) -> tuple[tuple, Array]:
        (mask, blocked), (width, (choice, shift)) = state, span
        first = jax.lax.cummax(jnp.where(blocked, frames + 1, 0))
        room = jax.lax.cummin(jnp.where(blocked, frames, size), reverse=True) - first
        # A uniform frame among the stretches with room picks each in proportion to its size.
        eligible = jnp.cumsum(~blocked & (room >= width))
        chosen = jnp.argmax(eligible > _randint(choice, eligible[-1]))
        offset = frames - first[chosen] - _randint(shift, room[chosen] - width + 1)
        fits = (eligible[-1] > 0) & (width > 0)
        mask |= fits & (offset >= 0) & (offset < width)
        return (mask, blocked | fits & (offset >= -gap) & (offset < width + gap)), fits

    start = tuple(varying_like(flags, widths) for flags in (frames < 0, frames >= length))
    (mask, _), placed = jax.lax.scan(place, start, (jnp.sort(widths, descending=True), draws))
    return mask, placed.sum()


def _randint(draws: Array, bound: Array | int) -> Array:
    """Uniform integers from 0 to `bound - 1`."""
    return jnp.minimum((draws * bound).astype(jnp.int32), bound - 1)


class SpecAugment(eqx.Module):
    """In training, zero random spans of `[batch, time, channels]` features (Park et al., 2019).

    Attributes:
        band_masks: The number of frequency bands masked in each utterance.
        band_width: The widest band, in channels.
        time_masks: The number of time spans masked in each utterance.
        time_share: The longest time span, as a share of the utterance, so that short and long
            utterances lose equally much.
    """

    band_masks: int = eqx.field(static=True, default=2)
    band_width: int = eqx.field(static=True, default=27)
    time_masks: int = eqx.field(static=True, default=10)
    time_share: float = eqx.field(static=True, default=0.05)

    def __check_init__(self) -> None:
        for name in ("band_masks", "band_width", "time_masks"):
            checks.count(name, getattr(self, name), 0)
        checks.between("time_share", self.time_share, 0, 1)

    def __call__(self, x: Seq, noise: Noise | None = None) -> Seq:
        checks.instance("x", x, Seq)
        checks.equal("the rank of x", x.values.ndim, 3)
        if not is_training(noise):
            return x.with_values(x.values)
        x = noise.flag_missing_ids(x)
        channels = x.values.shape[2]
        draws = noise.per_utterance(x, 2, self.band_masks + self.time_masks, 1)
        band_draws, time_draws = jnp.split(draws, [self.band_masks], axis=3)
        widest = min(self.band_width, channels)
        bands = _covered(jnp.arange(channels)[None, None, None], band_draws, widest, channels)
        length = x.utterance_sum(jnp.ones(x.segments.shape))[..., None, None]
        times = _covered(x.positions[..., None, None], time_draws, self.time_share * length, length)
        return x.with_values(jnp.where(bands | times, 0, x.values))


def _covered(
    index: Array, draws: Array, max_width: Array | int, length: Array | int
) -> Bool[Array, "batch #time #channels"]:
    """Whether `index` lies in any of the spans that `draws` `[batch, time, 2, spans, 1]` place."""
    width = jnp.floor(draws[:, :, 0] * jnp.floor(max_width + 1.0))
    start = jnp.floor(draws[:, :, 1] * (length - width + 1))
    offset = index.astype(start.dtype) - start
    return ((offset >= 0) & (offset < width)).any(axis=2)
