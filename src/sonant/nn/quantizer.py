"""The Gumbel vector quantiser of wav2vec 2.0 (Baevski et al., 2020)."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from sonant import checks
from sonant.core import Noise, Ratio, Seq
from sonant.core.arrays import AxisName, is_concrete, upcast
from sonant.core.noise import is_training
from sonant.nn.linear import Activation, Linear, check_width, gelu

_MAX_ENUMERATED_VALUES = 2**28


@dataclass(frozen=True)
class Temperature:
    """The schedule `max(floor, start * decay ** step)`."""

    start: float = 2.0
    floor: float = 0.5
    decay: float = 0.999995

    def __post_init__(self) -> None:
        checks.greater("start", self.start, 0)
        checks.at_least("floor", self.floor, 0)
        checks.between("decay", self.decay, 0, 1, open_low=True)

    def at(self, step: ArrayLike) -> Array:
        """The temperature of a step, which may be traced."""
        # The logarithm is taken in float64: float32 would misread the usual 1 - decay by 0.1%.
        return jnp.maximum(self.floor, self.start * jnp.exp(upcast(step) * math.log(self.decay)))


class Quantized(NamedTuple):
    """What `GumbelQuantizer.quantize` finds. With no frame to count, the three scores are 0.

    Attributes:
        vectors: The chosen entries, joined, in the form and layout of the input.
        codes: `[batch, time, groups]`, and -1 on padding.
        diversity_loss: `1 - perplexity / (groups * entries)`.
        perplexity: The sum over groups of exp(entropy) of the mean softmax, without noise.
        hard_perplexity: The same, of the histogram of the argmax.
        temperature: That of the softmax which carries the gradient.
        usage: That mean softmax `[groups, entries]` over this device's frames, undivided.
    """

    vectors: Any
    codes: Int[Array, "batch time groups"]
    diversity_loss: Array
    perplexity: Array
    hard_perplexity: Array
    temperature: Array
    usage: Ratio


class GumbelQuantizer(eqx.Module):
    """Replace each frame by one codebook entry from each of several groups.

    Evaluation takes the largest logit. Training adds Gumbel noise first, and passes the gradient
    of the softmax at the step's temperature straight through the choice (Jang et al., 2017).

    Args:
        in_size: The width of a frame.
        out_size: The width of the joined entries.
        groups: Must divide `out_size`.
        entries: The number in each group.
        shared: All groups choose from one table.
        depth: The number of linear layers from a frame to its logits.
        factor: The hidden ones have `factor * in_size` units.
        activation: Follows each hidden layer.
        temperature: Its schedule, which reads the step of the `Noise`.
    """

    layers: tuple[Linear, ...]
    codebook: Float[Array, "#groups entries entry_size"]
    groups: int = eqx.field(static=True)
    activation: Activation = eqx.field(static=True)
    temperature: Temperature = eqx.field(static=True)

    def __init__(
        self,
        in_size: int,
        out_size: int,
        *,
        groups: int = 2,
        entries: int = 320,
        shared: bool = False,
        depth: int = 1,
        factor: int = 1,
        activation: Activation = gelu,
        temperature: Temperature = Temperature(),
        key: PRNGKeyArray,
    ) -> None:
        sizes = {"in_size": in_size, "out_size": out_size, "entries": entries}
        for name, value in (sizes | {"depth": depth, "factor": factor}).items():
            checks.count(name, value)
        checks.divides("groups", groups, out_size, other_name="out_size")
        checks.instance("activation", activation, Callable)  # type: ignore[arg-type]
        checks.instance("temperature", temperature, Temperature)
        codebook_key, *keys = jax.random.split(key, 1 + depth)
        widths = [in_size, *[factor * in_size] * (depth - 1), groups * entries]
        pairs = zip(itertools.pairwise(widths), keys, strict=True)
        layers = [Linear(*pair, key=part) for pair, part in pairs]
        if depth == 1:
            normal = jax.random.normal(keys[0], widths, jnp.float32)
            layers = [eqx.tree_at(lambda layer: layer.weight, layers[0], normal)]
        self.layers = tuple(layers)
        shape = (1 if shared else groups, entries, out_size // groups)
        self.codebook = jax.random.uniform(codebook_key, shape, jnp.float32)
        self.groups, self.activation, self.temperature = groups, activation, temperature

    def __call__(self, x: Seq, noise: Noise | None = None) -> Seq:
        return self.quantize(x, noise).vectors

    def quantize(
        self,
        x: Seq | ArrayLike,
        noise: Noise | None = None,
        *,
        mask: ArrayLike | None = None,
        channels_first: bool = False,
        counted: ArrayLike | None = None,
        axis_name: AxisName | None = None,
        gumbel: ArrayLike | None = None,
        temperature: ArrayLike | None = None,
    ) -> Quantized:
        """The vectors, with their codes and the diversity loss.

        Args:
            x: A `Seq`, or a plain `[batch, time, in_size]` array.
            noise: Given in training.
            mask: For a plain array: `[batch, time]`, nonzero on valid frames.
            channels_first: For a plain array: it is `[batch, in_size, time]`.
            counted: `[batch, time]`. Only valid frames where it is true enter the perplexities.
            axis_name: A `shard_map` axis that they pool. The default is that of the `Noise`.
            gumbel: `[batch, time, groups, entries]` noise of your own, which also means training.
            temperature: In place of the schedule's.
        """
        frames = _as_seq(x, mask, channels_first)
        frames = noise.flag_missing_ids(frames) if is_training(noise) else frames
        logits = self._logits(frames)
        if temperature is None:
            temperature = self.temperature.at(0 if noise is None else noise.step)
        elif is_concrete(temperature):
            checks.greater("temperature", temperature, 0)
        temperature = jnp.where(upcast(temperature) > 0, temperature, jnp.nan)
        if gumbel is not None:
            checks.equal("the shape of gumbel", jnp.shape(jnp.asarray(gumbel)), logits.shape)
        elif noise is not None:
            gumbel = -jnp.log(-jnp.log(noise.per_frame(frames, *logits.shape[2:])))

        scores = logits if gumbel is None else logits + frames.with_values(upcast(gumbel)).values
        codes = jnp.where(frames.mask[..., None], scores.argmax(-1), -1)
        # An argmax would hide a frame that is not finite, and with it a run that has diverged.
        finite = jnp.isfinite(scores.max(-1)).all(-1, keepdims=True)
        vectors = jnp.where(finite, self.lookup(codes), jnp.nan)
        if gumbel is not None:
            soft = jax.nn.softmax(scores / temperature)
            tables = jax.lax.stop_gradient(self._tables())
            zero = jnp.einsum("btgv,gve->btge", soft - jax.lax.stop_gradient(soft), tables)
            vectors += zero.reshape(vectors.shape)  # Straight through: it carries only a gradient.
        output: Any = frames.with_values(vectors.astype(frames.values.dtype))
        if not isinstance(x, Seq):
            output = output.values.swapaxes(1, 2) if channels_first else output.values

        included = frames.mask
        if counted is not None:
            checks.equal("the shape of counted", jnp.asarray(counted).shape, included.shape)
            included &= jnp.asarray(counted) != 0
        logits = jnp.where(included[..., None, None], logits, 0)
        usage = _usage(jax.nn.softmax(logits), included)
        histogram = _usage(jax.nn.one_hot(logits.argmax(-1), logits.shape[-1]), included)
        axis_name = axis_name or (noise.axis_name if noise else None)
        soft_ppl, hard_ppl = (perplexity(each, axis_name) for each in (usage, histogram))
        loss = jnp.where(soft_ppl == 0, 0, 1 - soft_ppl / usage.total.size)
        return Quantized(output, codes, loss, soft_ppl, hard_ppl, temperature, usage)

    def lookup(self, codes: Int[ArrayLike, "... groups"]) -> Float[Array, "... out_size"]:
        """The vectors of given codes. A code of -1 gives zeros."""
        codes, (_, entries, size) = jnp.asarray(codes), self.codebook.shape
        checks.equal("the last axis of codes", codes.shape[-1:], (self.groups,))
        if is_concrete(codes):
            checks.between("codes", codes, -1, entries, open_high=True)
        groups = jnp.broadcast_to(jnp.arange(self.groups), codes.shape)
        chosen = self._tables().at[groups, codes].get(mode="fill", wrap_negative_indices=False)
        chosen = jnp.where(codes[..., None] == -1, 0, chosen)
        return chosen.reshape(*codes.shape[:-1], self.groups * size)

    def codewords(self) -> Float[Array, "entries**groups out_size"]:
        """The vector of every combination of codes, with the last group changing fastest."""
        _, entries, size = self.codebook.shape
        values = entries**self.groups * self.groups * size
        checks.at_most("the number of values in all codewords", values, _MAX_ENUMERATED_VALUES)
        return self.lookup(np.indices((entries,) * self.groups).reshape(self.groups, -1).T)

    def sample(self, key: PRNGKeyArray, batch_size: int, count: int) -> Float[Array, "b n out"]:
        """`[batch_size, count]` codewords, drawn uniformly with replacement."""
        checks.count("batch_size", batch_size, 0)
        checks.count("count", count, 0)
        shape = (batch_size, count, self.groups)
        return self.lookup(jax.random.randint(key, shape, 0, self.codebook.shape[1]))

    def _tables(self) -> Float[Array, "groups entries entry_size"]:
        return jnp.broadcast_to(self.codebook, (self.groups, *self.codebook.shape[1:]))

    def _logits(self, x: Seq) -> Float[Array, "batch time groups entries"]:
        check_width(x, self.layers[0].weight.shape[0], rank=3)
        x = x.map(upcast)
        for layer in self.layers[:-1]:
            x = layer(x).map(self.activation)
        shape = (*x.segments.shape, self.groups, self.codebook.shape[1])
        return self.layers[-1](x).values.reshape(shape)


def _as_seq(x: Seq | ArrayLike, mask: ArrayLike | None, channels_first: bool) -> Seq:
    if isinstance(x, Seq):
        if mask is not None or channels_first:
            raise ValueError("mask and channels_first are for a plain array, and x is a Seq")
        return x
    values = jnp.asarray(x)
    checks.equal("the rank of x", values.ndim, 3)
    values = values.swapaxes(1, 2) if channels_first else values
    return Seq.from_lengths(values) if mask is None else Seq.from_mask(values, mask)


def _usage(shares: Float[Array, "batch time groups entries"], included: Array) -> Ratio:
    return Ratio(jnp.where(included[..., None, None], shares, 0).sum((0, 1)), included.sum())


def perplexity(usage: Ratio, axis_name: AxisName | None = None) -> Array:
    """The sum over groups of exp(entropy) of a mean `[groups, entries]`; 0 with no frame."""
    usage = usage if axis_name is None else jax.lax.psum(usage, axis_name)
    shares = usage.mean()
    entropy = -(shares * jnp.log(jnp.where(shares == 0, 1, shares))).sum(-1)
    return jnp.where(usage.weight == 0, 0, jnp.exp(entropy).sum())
