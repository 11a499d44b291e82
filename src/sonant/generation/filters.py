"""The rules of an encoder-decoder's search. Each is a filter on the logits of the next token."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from sonant.decode.prompts import PromptFormat

Logits = Float[Array, "rows tokens"]

# A text is in a loop once it has repeated a phrase of up to this many tokens, this many times after
# the first, and for at least so many tokens. People do say a thing three or four times.
_LONGEST_PHRASE, _REPEATS, _LEAST_REPEATED = 48, 4, 32
HISTORY = (_REPEATS + 1) * _LONGEST_PHRASE


class Written(NamedTuple):
    """What each row has written so far, and may write.

    Attributes:
        length: The number of its tokens, without the prefix.
        latest: Its last tokens, newest first. Distinct negative numbers stand before the first.
    """

    length: Int[Array, ""]
    latest: Int[Array, "rows history"]
    limit: Int[Array, " rows"]
    cuts_loops: Bool[Array, ""]


Filter = Callable[[Logits, Written, PromptFormat], Logits]


def suppress_tokens(logits: Logits, written: Written, format: PromptFormat) -> Logits:
    """Symbols that mark speakers and sounds, and tokens that only a prefix has."""
    return jnp.where(_is_among(logits, format.suppressed), -jnp.inf, logits)


def suppress_blank(logits: Logits, written: Written, format: PromptFormat) -> Logits:
    """A text starts with neither a space alone nor its end."""
    is_blank = _is_among(logits, format.suppressed_first)
    return jnp.where(is_blank & (written.length == 0), -jnp.inf, logits)


def end_loops(logits: Logits, written: Written, format: PromptFormat) -> Logits:
    return _end_where(written.cuts_loops & is_looping(written.latest), logits, format)


def end_at_limit(logits: Logits, written: Written, format: PromptFormat) -> Logits:
    return _end_where(written.length >= written.limit, logits, format)


FILTERS: tuple[Filter, ...] = (suppress_tokens, suppress_blank, end_loops, end_at_limit)


def is_looping(latest: Int[Array, "rows history"]) -> Bool[Array, " rows"]:
    periods, places = (
        np.arange(1, _LONGEST_PHRASE + 1)[:, None],
        np.arange(HISTORY - _LONGEST_PHRASE),
    )
    is_repeat = latest[:, places[None]] == latest[:, places[None] + periods]
    is_older = places[None] >= np.maximum(_REPEATS * periods, _LEAST_REPEATED)
    return (is_repeat | is_older[None]).all(axis=2).any(axis=1)


def count_looped(tokens: Int[np.ndarray, " tokens"]) -> int:
    """How many at the end of a text that is in a loop only repeat what came before."""
    counts = [0]
    for period in range(1, min(_LONGEST_PHRASE, len(tokens)) + 1):
        is_repeat = (tokens[period:] == tokens[:-period])[::-1]
        counts.append(int(np.append(is_repeat, False).argmin()))
    return max(counts)


def _is_among(logits: Logits, ids: tuple[int, ...]) -> Bool[np.ndarray, "1 tokens"]:
    return np.isin(np.arange(logits.shape[1]), ids)[None]


def _end_where(is_ended: Bool[Array, " rows"], logits: Logits, format: PromptFormat) -> Logits:
    only_end = jnp.where(jnp.arange(logits.shape[1]) == format.end, 0.0, -jnp.inf)
    return jnp.where(is_ended[:, None], only_end[None], logits)
