"""Greedy decoding of a transducer, with the whole token loop in one compiled program."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int32

from sonant.batching.buckets import bucket_for
from sonant.batching.padding import pad_rows
from sonant.core import Seq
from sonant.core.compiler import jit
from sonant.decode.greedy import Hypothesis, TimedTokens, check_finite
from sonant.nn.transducer import PredictionState, Transducer

# A step reads all the weights for however few rows, so chunks are decoded side by side. A lone one
# has a program of its own, since the spare rows would double its time.
_ROWS = 16
# The loop stops at the last valid frame, so padding costs only memory, and one bucket holds 40 s.
_SHORTEST_BUCKET = 512


class Steps(NamedTuple):
    """Each step's token or blank, the frame that it read and the frames that it then advanced.

    After a row's last step come blanks that advance by 0, with a log-probability of 0.
    """

    tokens: Int32[Array, "steps batch"]
    frames: Int32[Array, "steps batch"]
    durations: Int32[Array, "steps batch"]
    log_probs: Float[Array, "steps batch"]


class _Loop(NamedTuple):
    step: Int32[Array, ""]
    last: Int32[Array, " batch"]  # What the last step chose.
    frame: Int32[Array, " batch"]
    symbols: Int32[Array, " batch"]  # How many tokens have been emitted on this frame.
    state: PredictionState
    steps: Steps


def token_loop(transducer: Transducer, encoded: Seq, allowed: Bool[Array, " tokens"]) -> Steps:
    """Take the likeliest allowed token and duration, until each row has passed its last frame.

    `encoded` has one utterance a row, padded on the right.
    """
    (rows, time), lengths, blank = encoded.segments.shape, encoded.lengths, transducer.blank

    def take_step(loop: _Loop) -> _Loop:
        active = loop.frame < lengths
        # The prediction network starts on the blank, and from then on takes only tokens.
        emitted = active & ((loop.last != blank) | (loop.step == 0))
        state = transducer.predict(loop.last, loop.state, mask=emitted)
        frames = jnp.asarray(encoded.values).at[np.arange(rows), loop.frame].get(mode="clip")
        logits, duration_logits = transducer.join(frames, state, mask=active)
        token, log_prob = _likeliest(jnp.where(allowed[None], logits, -jnp.inf))
        duration = jnp.zeros_like(token)
        if transducer.durations:
            duration = jnp.array(transducer.durations, jnp.int32)[duration_logits.argmax(axis=1)]
            log_prob = jnp.where(jnp.isnan(duration_logits).any(axis=1), jnp.nan, log_prob)
        must_advance = (token == blank) | (loop.symbols + 1 >= transducer.max_symbols)
        duration = jnp.where(active, jnp.maximum(duration, must_advance), 0)
        token, log_prob = jnp.where(active, token, blank), jnp.where(active, log_prob, 0)
        step = Steps(token, loop.frame, duration, log_prob)
        return _Loop(
            step=loop.step + 1,
            last=token,
            frame=loop.frame + duration,
            symbols=jnp.where(duration > 0, 0, loop.symbols + 1),
            state=state,
            steps=jax.tree.map(lambda all, new: all.at[loop.step].set(new), loop.steps, step),
        )

    blanks = jnp.full((time * transducer.max_symbols, rows), blank, jnp.int32)
    zeros = jnp.zeros_like(blanks)
    steps = Steps(blanks, zeros, zeros, zeros.astype(jnp.float32))
    start = _Loop(jnp.int32(0), blanks[0], zeros[0], zeros[0], transducer.init_state(rows), steps)
    return jax.lax.while_loop(lambda loop: (loop.frame < lengths).any(), take_step, start).steps


def _likeliest(logits: Float[Array, "batch tokens"]) -> tuple[Array, Array]:
    """The first best token, and its log-probability. On a CPU `argmax` takes far longer."""
    shifted = logits - logits.max(axis=1, keepdims=True)
    ids = jnp.arange(logits.shape[1], dtype=jnp.float32)[None]
    token = jnp.where(shifted == 0, ids, logits.shape[1] - 1).min(axis=1)
    return token.astype(jnp.int32), -jnp.log(jnp.exp(shifted).sum(axis=1))


@functools.cache
def _compiled_loop() -> Callable[..., Any]:
    """Not at import: `jit` starts JAX's back end, which training must first configure."""
    return jit(token_loop)


def greedy_search(
    transducer: Transducer,
    chunks: Sequence[Float[np.ndarray, "frames size"]],
    allowed: Bool[np.ndarray, " tokens"],
) -> list[Hypothesis]:
    """The greedy path of each chunk. Its score is that of its tokens and blanks."""
    found: dict[int, Hypothesis] = {}
    waiting = sorted(range(len(chunks)), key=lambda index: -len(chunks[index]))
    while waiting:
        length = bucket_for(len(chunks[waiting[0]]), _SHORTEST_BUCKET, per_octave=1)
        rows = 1 if len(waiting) == 1 else max(1, _ROWS * _SHORTEST_BUCKET // length)
        batch, waiting = waiting[:rows], waiting[rows:]
        encoded = pad_rows([chunks[index] for index in batch], rows, length)
        steps = jax.device_get(_compiled_loop()(transducer, encoded, allowed))
        check_finite(steps.log_probs)
        for row, index in enumerate(batch):
            tokens, starts, durations, log_probs = (each[:, row] for each in steps)
            ends = (starts + durations.clip(1)).clip(max=len(chunks[index]))
            kept = tokens != transducer.blank
            timed = TimedTokens(tokens[kept], starts[kept], ends[kept], log_probs[kept])
            found[index] = Hypothesis(timed, float(log_probs.sum(dtype=float)))
    return [found[index] for index in range(len(chunks))]
