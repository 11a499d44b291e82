"""Guided attention (Tachibana et al., 2017): a penalty on attention far from the diagonal."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Bool, Float

from sonant import checks
from sonant.core import Ratio, Seq
from sonant.core.arrays import Lengths, is_concrete, length_mask, numeric, upcast
from sonant.losses.means import MeanLoss


def attention_guide(
    decoder_lengths: Lengths | Seq | None,
    encoder_lengths: Lengths | Seq | None,
    shape: Sequence[int],
    width: ArrayLike,
    dtype: DTypeLike = jnp.float32,
) -> Float[Array, "batch decoder encoder"]:
    """1 - exp(-(n / N - t / T)² / (2 width²)) for step n of N and input t of T, and else 0.

    Args:
        decoder_lengths: N of each row, or None if it is not padded. For packed rows, the `Seq`.
        encoder_lengths: T, likewise. Packed utterances are paired by their segment number.
        shape: The padded sizes: (decoder, encoder), or (batch, decoder, encoder).
        width: The paper uses 0.2.
        dtype: That of the result. It is computed in at least float32.
    """
    checks.member("the length of shape", len(shape), (2, 3))
    if not jnp.issubdtype(dtype, jnp.floating):
        raise ValueError(f"dtype must be floating point, not {dtype}")
    if len(shape) == 2:
        given = encoder_lengths if decoder_lengths is None else decoder_lengths
        if given is None:
            raise ValueError("shape must be (batch, decoder, encoder) if both lengths are None")
        rows = given.segments if isinstance(given, Seq) else jnp.atleast_1d(jnp.asarray(given))
        shape = (len(rows), *shape)
    decoder = _as_seq("decoder_lengths", decoder_lengths, shape[0], shape[1], dtype)
    encoder = _as_seq("encoder_lengths", encoder_lengths, shape[0], shape[2], dtype)
    return _guide(decoder, encoder, width).astype(dtype)


@MeanLoss
def guided_attention_loss(
    attention: ArrayLike,
    decoder_lengths: Lengths | Seq | None,
    encoder_lengths: Lengths | Seq | None,
    width: ArrayLike,
) -> Ratio:
    """The mean over utterances of Σ guide * attention / (N T). Empty ones are left out.

    `attention` is `[batch, decoder, encoder]`, or `[batch, heads, decoder, encoder]` for the mean
    over its heads. The rest are the arguments of `attention_guide`.
    """
    attention = upcast(numeric("attention", attention))
    checks.member("the rank of attention", attention.ndim, (3, 4))
    if attention.ndim == 4:
        checks.count("the number of heads in attention", attention.shape[1])
        attention = attention.mean(axis=1)
    rows, steps, inputs = attention.shape
    decoder = _as_seq("decoder_lengths", decoder_lengths, rows, steps, attention.dtype)
    encoder = _as_seq("encoder_lengths", encoder_lengths, rows, inputs, attention.dtype)
    pairs = _pairs(decoder, encoder)
    area = _length(decoder)[:, :, None] * _length(encoder)[:, None, :]
    total = (_guide(decoder, encoder, width) / area * jnp.where(pairs, attention, 0)).sum()
    return Ratio(total, (decoder.starts & pairs.any(axis=2)).sum())


def _as_seq(
    name: str, lengths: Lengths | Seq | None, rows: int, size: int, dtype: DTypeLike
) -> Seq:
    """The decoder's or the encoder's frames as a `Seq` of ones, or NaN for a bad length."""
    checks.count("each size in shape", size, 0)
    ones = upcast(jnp.ones((rows, size), dtype))
    if isinstance(lengths, Seq):
        checks.equal(f"the shape of {name}", lengths.segments.shape, ones.shape)
        return lengths.with_values(ones)
    mask, bad = length_mask(name, lengths, ones.shape)
    return Seq.from_mask(jnp.where(bad[:, None], jnp.nan, ones), mask)


def _length(side: Seq) -> Float[Array, "batch #time"]:
    return jnp.maximum(side.utterance_sum(side.values), 1)


def _pairs(decoder: Seq, encoder: Seq) -> Bool[Array, "batch decoder encoder"]:
    return decoder.mask[:, :, None] & (decoder.segments[:, :, None] == encoder.segments[:, None, :])


def _guide(decoder: Seq, encoder: Seq, width: ArrayLike) -> Float[Array, "batch decoder encoder"]:
    checks.equal("the shape of width", jnp.shape(numeric("width", width)), ())
    if is_concrete(width):
        checks.greater("width", width, 0)
    width = jnp.where(upcast(width) > 0, width, jnp.nan)
    steps, inputs = (side.positions / _length(side) for side in (decoder, encoder))
    distance = (steps[:, :, None] - inputs[:, None, :]) / width
    return jnp.where(_pairs(decoder, encoder), -jnp.expm1(-(distance**2) / 2), 0)
