"""Saying sentences a step at a time, with attention that can only move on."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from sonant.core import Seq
from sonant.losses.attention_scores import MAX_ADVANCE
from sonant.models.dctts import DCTTS, DecoderState, Memory

STOP_STEPS = 2
"""The steps at the end of an utterance that are labelled "stop". One alone is too easily missed."""

_LOOK_BACK = 1
_MAX_SECONDS_ON_A_SYMBOL = 0.5


class Speaking(NamedTuple):
    """Where each row's sentence has got to.

    Attributes:
        mels: Its latest step.
        num_steps: The steps that it has had.
        symbol: The furthest that its attention has peaked on.
        waited: The steps since that changed.
        remaining: The steps that it still has, once its end is known; until then, -1.
        stopped: Whether the model chose that end. If not, it overstayed on the last symbol.
    """

    state: DecoderState
    mels: Float[Array, "batch 1 step_size"]
    num_steps: Int[Array, " batch"]
    symbol: Int[Array, " batch"]
    waited: Int[Array, " batch"]
    remaining: Int[Array, " batch"]
    stopped: Bool[Array, " batch"]


def start_speaking(model: DCTTS, memory: Memory) -> Speaking:
    """The state before the first step. A row with no symbols has ended already."""
    rows = len(memory.keys.mask)
    zeros, mels = jnp.zeros(rows, jnp.int32), jnp.zeros((rows, 1, model.config.spectra.step_size))
    remaining = jnp.where(memory.keys.lengths > 0, -1, zeros)
    return Speaking(model.init_state(rows), mels, zeros, zeros, zeros, remaining, zeros != 0)


def speak_on(
    model: DCTTS, memory: Memory, speaking: Speaking, num_steps: int
) -> tuple[Speaking, Float[Array, "num_steps batch step_size"]]:
    """So many more steps. Those after a row's end are zeros.

    Attention sees only the symbols around its peak, and is pushed off one that it lingers on. So a
    sentence can neither skip nor repeat a word, and ends in a time that its length bounds.
    """
    spectra, last = model.config.spectra, memory.keys.lengths - 1
    patience = round(_MAX_SECONDS_ON_A_SYMBOL * spectra.sample_rate / spectra.window.stride)
    symbols = jnp.arange(memory.keys.mask.shape[1])[None]

    def step(now: Speaking, _: None) -> tuple[Speaking, Array]:
        is_active, is_stuck = now.remaining != 0, now.waited >= patience
        low = jnp.minimum(now.symbol + jnp.where(is_stuck, 1, -_LOOK_BACK), last)
        high = jnp.minimum(now.symbol + MAX_ADVANCE, last)
        allowed = (low[:, None] <= symbols) & (symbols <= high[:, None])
        before = Seq.from_mask(now.mels, is_active[:, None])
        (mels, stop, attention), state = model.step(before, memory, allowed[:, None], now.state)
        # The lower bound also holds if the weights give NaN.
        symbol = jnp.maximum(attention[:, 0].argmax(axis=1), jnp.maximum(now.symbol, low))
        is_open = now.remaining < 0
        stops = is_open & (stop.values[:, 0].argmax(axis=1) == 1) & (high == last)
        ends = stops | (is_open & is_stuck & (now.symbol == last))
        remaining = jnp.where(ends, STOP_STEPS, now.remaining)
        return Speaking(
            state,
            mels.values,
            now.num_steps + is_active,
            symbol,
            jnp.where(symbol == now.symbol, now.waited + 1, 0),
            remaining - (remaining > 0),
            now.stopped | stops,
        ), mels.values[:, 0]

    return jax.lax.scan(step, speaking, length=num_steps)
