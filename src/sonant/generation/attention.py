"""The greedy search of a model that brings only its teacher-forced attention decoder.

Each step runs that decoder on the whole prefix, so the model needs no cache and no second pass.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int32

from sonant.batching import bucket_for, pad_rows
from sonant.core import Seq
from sonant.core.arrays import upcast
from sonant.core.compiler import jit
from sonant.decode.greedy import Hypothesis, TimedTokens, check_finite
from sonant.decode.options import DecodeOptions
from sonant.errors import UsageError

_ROWS, _FEWEST_FRAMES, _FEWEST_TOKENS = 8, 64, 16
# Nobody says more letters than this in a second, so a decoder that writes more is in a loop.
_MOST_TOKENS_A_SECOND = 40


class AttentionSearch:
    """The blank starts each text, and ends it. A token lies where its attention peaks."""

    def __init__(self, network: Any, blank: int, frame_seconds: float) -> None:
        self._network, self._blank, self._frame_seconds = network, blank, frame_seconds
        self._next = jit(_next_token)

    def prepare(self, options: DecodeOptions) -> None:
        asked = {"--beam": (options.beam or 1) > 1, "--n-best": options.n_best > 1}
        for name, is_given in (asked | {"--hotword": options.hotwords}).items():
            if is_given:
                raise UsageError(f"{name} cannot be honoured: this model decodes only greedily.")

    def __call__(
        self, encoded: Sequence[Float[np.ndarray, "frames size"]], options: DecodeOptions
    ) -> list[list[Hypothesis]]:
        groups = (encoded[first : first + _ROWS] for first in range(0, len(encoded), _ROWS))
        return [[each] for group in groups for each in self._search(group)]

    def _search(self, encoded: Sequence[np.ndarray]) -> list[Hypothesis]:
        rows = 1 if len(encoded) == 1 else _ROWS
        sizes = np.array([*map(len, encoded), *[0] * (rows - len(encoded))])
        length = bucket_for(int(sizes.max()), _FEWEST_FRAMES, per_octave=1)
        frames = jax.device_put(pad_rows(encoded, rows, length))
        most = np.ceil(sizes * self._frame_seconds * _MOST_TOKENS_A_SECOND)
        written, is_live = [np.full(rows, self._blank, np.int32)], sizes > 0
        steps, counts = [], np.zeros(rows, int)
        while is_live.any():
            width = bucket_for(len(written), _FEWEST_TOKENS, per_octave=1)
            prefixes = pad_rows(list(np.stack(written, axis=1)), rows, width)
            step = jax.device_get(self._next(self._network, prefixes, frames, len(written) - 1))
            check_finite(step[1][is_live])
            steps.append(step)
            written.append(step[0])
            is_live &= step[0] != self._blank
            counts += is_live
            is_live &= counts < most
        found = np.array(steps, np.float64).reshape(len(steps), 3, rows)
        return [_hypothesis(*found[: counts[row], :, row].T) for row in range(len(encoded))]


def _next_token(
    network: Any, prefixes: Seq, frames: Seq, last: Array
) -> tuple[Int32[Array, " rows"], Float[Array, " rows"], Int32[Array, " rows"]]:
    """The best token after position `last`, its log-probability, and its frame."""
    logits, attention = network.decode(prefixes, frames)
    log_probs = jax.nn.log_softmax(upcast(logits.values[:, last]))
    weights = attention[..., last, :]
    weights = weights.mean(axis=1) if weights.ndim == 3 else weights
    best = log_probs.argmax(axis=-1).astype(jnp.int32)
    return best, log_probs.max(axis=-1), jnp.where(frames.mask, weights, -1).argmax(axis=-1)


def _hypothesis(tokens: np.ndarray, log_probs: np.ndarray, frames: np.ndarray) -> Hypothesis:
    starts = np.maximum.accumulate(frames).astype(np.int32)
    timed = TimedTokens(tokens.astype(np.int32), starts, starts + 1, log_probs.astype(np.float32))
    return Hypothesis(timed, float(log_probs.sum()))
