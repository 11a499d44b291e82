"""An encoder-decoder's token loop, as one compiled program for several windows at once.

It is a beam search. With a beam of 1 that is greedy decoding, and with a temperature, sampling. A
window has `beam` consecutive rows, and nothing passes between those of two windows.
"""

import copy
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from sonant.core import Seq
from sonant.core.compiler import jit
from sonant.decode.greedy import check_finite
from sonant.decode.prompts import PromptFormat
from sonant.generation.filters import FILTERS, HISTORY, Written, is_looping
from sonant.models.family import Seq2SeqNetwork
from sonant.nn import KeyValueCache
from sonant.nn.decoder_attention import Memory

MAX_BEAM = 32
# Sampling chooses among this many of the likeliest tokens. The rest are a source of nonsense.
_CANDIDATES = 8
# A prefix is read in steps of this many tokens.
_PREFIX_STEP = 8
# With a beam, fewer windows share a loop, since each row has a key-value cache.
_MOST_ROWS = 32


class Request(NamedTuple):
    """One window to decode. Its `seed` keys the randomness that a `temperature` brings."""

    memory: Memory
    prefix: Sequence[int]
    temperature: float = 0.0
    seed: int = 0


class Generated(NamedTuple):
    """A text's tokens. `log_probs` and `attention` have one more entry, for its end.

    Attributes:
        attention: Where the decoder looked as it chose each token.
        is_looping, is_truncated: Whether it was ended in a loop, or for want of room.
    """

    tokens: Int[np.ndarray, " tokens"]
    log_probs: Float[np.ndarray, " tokens+1"]
    attention: Float[np.ndarray, "tokens+1 frames"]
    is_looping: bool
    is_truncated: bool

    @property
    def score(self) -> float:
        """A mean, since a sum would favour texts that stop early."""
        return float(self.log_probs.mean(dtype=float))


class Opening(NamedTuple):
    """What the model makes of a window before it is told anything."""

    languages: dict[str, float]  # They sum to 1.
    no_speech: float


class TokenSearch:
    """Each call takes any number of windows, and runs up to `batch_size` of them at once."""

    def __init__(
        self, network: Seq2SeqNetwork | None, format: PromptFormat, batch_size: int
    ) -> None:
        self._network, self._format, self.batch_size = network, format, batch_size
        self._open = jit(partial(_open, format=format))
        self._loop = jit(partial(_loop, format=format), static_argnames="beam")

    def with_network(self, network: Seq2SeqNetwork) -> Self:
        """The same compiled programs, for other weights."""
        search = copy.copy(self)
        search._network = network
        return search

    def open(self, memories: Sequence[Memory]) -> list[Opening]:
        openings = []
        for first in range(0, len(memories), self.batch_size):
            batch = memories[first : first + self.batch_size]
            filled, is_used = _fill(batch, self.batch_size)
            languages, no_speech = jax.device_get(self._open(self._network, filled, is_used))
            check_finite(no_speech[is_used])
            for row in range(len(batch)):
                shares = zip(self._format.languages, languages[row].tolist(), strict=True)
                openings.append(Opening(dict(shares), float(no_speech[row])))
        return openings

    def __call__(
        self, requests: Sequence[Request], *, beam: int = 1, cuts_loops: bool = False
    ) -> list[list[Generated]]:
        """Up to `beam` texts for each, best first."""
        size, results = min(self.batch_size, _MOST_ROWS // beam), []
        for first in range(0, len(requests), size):
            batch = requests[first : first + size]
            filled, is_used = _fill(batch, size)
            capacity = self._format.max_tokens
            prefixes = [np.array(each.prefix, np.int32) for each in filled]
            inputs = _Inputs(
                prefixes=np.stack([np.resize(each, capacity + _PREFIX_STEP) for each in prefixes]),
                prefix_lengths=np.array([len(each) for each in prefixes], np.int32),
                is_used=is_used,
                noise=np.stack([_gumbel_noise(each, capacity) for each in filled]),
                cuts_loops=np.bool_(cuts_loops),
            )
            memories = tuple(each.memory for each in filled)
            trail = jax.device_get(self._loop(self._network, memories, inputs, beam=beam))
            for window, request in enumerate(batch):
                rows = range(window * beam, (window + 1) * beam)
                texts = _trace_back(trail, rows, limit=capacity - len(request.prefix))
                results.append(texts[:beam])
        return results


def _fill(batch: Sequence, size: int) -> tuple[tuple, Bool[np.ndarray, " windows"]]:
    """Two sizes are compiled: one window, and a whole batch. An unused row costs little."""
    size = size if len(batch) > 1 else 1
    return (*batch, *[batch[0]] * (size - len(batch))), np.arange(size) < len(batch)


def _gumbel_noise(request: Request, steps: int) -> Float[np.ndarray, "steps candidates"]:
    """The largest log-probability plus this is a sample at the request's temperature."""
    draws = np.random.default_rng(request.seed).gumbel(size=(steps, _CANDIDATES))
    return (request.temperature * draws).astype(np.float32)


class _Inputs(NamedTuple):
    prefixes: Int[np.ndarray, "windows tokens"]
    prefix_lengths: Int[np.ndarray, " windows"]
    is_used: Bool[np.ndarray, " windows"]
    noise: Float[np.ndarray, "windows steps candidates"]
    cuts_loops: np.bool_


class _Trail(NamedTuple):
    """What each step did. `tokens`, `log_probs` and `parents` are of the rows that it leaves.

    The rest are of those that it found. `ends` is the log-probability of the end, where a row's
    text was finished by it, and otherwise -inf.
    """

    tokens: Int[Array, "steps rows"]
    log_probs: Float[Array, "steps rows"]
    parents: Int[Array, "steps rows"]
    ends: Float[Array, "steps rows"]
    is_looping: Bool[Array, "steps rows"]
    attention: Float[Array, "steps rows frames"]


class _State(NamedTuple):
    """A row whose score is -inf is not in use."""

    step: Int[Array, ""]
    cache: KeyValueCache
    last: Int[Array, " rows"]
    latest: Int[Array, "rows history"]
    scores: Float[Array, " rows"]
    num_finished: Int[Array, " windows"]
    trail: _Trail


def _open(
    network: Seq2SeqNetwork, memories: tuple[Memory, ...], is_used: Array, *, format: PromptFormat
) -> tuple[Float[Array, "windows languages"], Float[Array, " windows"]]:
    starts = Seq.from_mask(jnp.full((len(memories), 1), format.start), is_used[:, None])
    hidden, _, _ = network.step(starts, network.init_cache(len(memories)), _joined(memories))
    logits = network.head(hidden).values[:, 0].astype(jnp.float32)
    languages = logits[:, np.array([*format.languages.values()], np.int32)]
    languages = jax.nn.softmax(languages) if format.languages else languages
    return languages, jax.nn.softmax(logits)[:, format.no_speech]


def _joined(memories: tuple) -> Memory:
    return type(memories[0]).concatenate(memories)


def _loop(
    network: Seq2SeqNetwork,
    memories: tuple[Memory, ...],
    inputs: _Inputs,
    *,
    beam: int,
    format: PromptFormat,
) -> _Trail:
    memory, rows, steps = _joined(memories), len(memories) * beam, format.max_tokens
    # A window starts with one text, in its first row.
    is_first = jnp.repeat(inputs.is_used, beam) & (jnp.arange(rows) % beam == 0)
    prefixes = jnp.repeat(inputs.prefixes, beam, axis=0)
    lengths = jnp.repeat(inputs.prefix_lengths, beam)

    def read_prefix(index: Array, cache: KeyValueCache) -> KeyValueCache:
        first = index * _PREFIX_STEP
        tokens = jax.lax.dynamic_slice_in_dim(prefixes, first, _PREFIX_STEP, axis=1)
        is_before_last = first + jnp.arange(_PREFIX_STEP)[None] < lengths[:, None] - 1
        mask = is_first[:, None] & is_before_last
        return network.step(Seq.from_mask(tokens, mask), cache, memory)[1]

    def step(state: _State) -> _State:
        tokens = Seq.from_mask(state.last[:, None], state.scores[:, None] > -jnp.inf)
        hidden, cache, attention = network.step(tokens, state.cache, memory)
        logits = network.head(hidden).values[:, 0].astype(jnp.float32)
        written = Written(state.step, state.latest, steps - lengths, jnp.asarray(inputs.cuts_loops))
        for apply in FILTERS:
            logits = apply(logits, written, format)
        noise = jnp.asarray(inputs.noise)[:, state.step]
        chosen = _choose(logits, state.scores, noise, end=format.end)
        num_finished = state.num_finished + (chosen.ends > -jnp.inf).reshape(-1, beam).sum(axis=1)
        scores = state.scores[chosen.parents] + chosen.log_probs
        done = _Trail(*chosen, is_looping(state.latest) & inputs.cuts_loops, attention[:, 0])
        return _State(
            step=state.step + 1,
            cache=cache.select(chosen.parents) if beam > 1 else cache,
            last=chosen.tokens,
            latest=jnp.hstack([chosen.tokens[:, None], state.latest[chosen.parents, :-1]]),
            scores=jnp.where(jnp.repeat(num_finished < beam, beam), scores, -jnp.inf),
            num_finished=num_finished.astype(jnp.int32),
            trail=jax.tree.map(lambda all, new: all.at[state.step].set(new), state.trail, done),
        )

    num_steps = (lengths.max() + _PREFIX_STEP - 2) // _PREFIX_STEP
    ids = jnp.zeros((steps, rows), jnp.int32)
    never = jnp.full((steps, rows), -jnp.inf, jnp.float32)
    attention = jnp.zeros((steps, rows, memory.segments.shape[-1]), jnp.float32)
    start = _State(
        step=jnp.int32(0),
        cache=jax.lax.fori_loop(0, num_steps, read_prefix, network.init_cache(rows)),
        last=prefixes[jnp.arange(rows), lengths - 1],
        latest=jnp.tile(-1 - jnp.arange(HISTORY, dtype=jnp.int32)[None], (rows, 1)),
        scores=jnp.where(is_first, jnp.float32(0), -jnp.inf),
        num_finished=jnp.zeros(len(memories), jnp.int32),
        trail=_Trail(ids, never, ids, never, ids.astype(bool), attention),
    )
    return jax.lax.while_loop(lambda state: (state.scores > -jnp.inf).any(), step, start).trail


class _Choice(NamedTuple):
    tokens: Int[Array, " rows"]
    log_probs: Float[Array, " rows"]
    parents: Int[Array, " rows"]
    ends: Float[Array, " rows"]


def _choose(
    logits: Float[Array, "rows tokens"],
    scores: Float[Array, " rows"],
    noise: Float[Array, "windows candidates"],
    *,
    end: int,
) -> _Choice:
    """Each window's best texts that go on. An end counts if it is among its best of all."""
    rows, windows = len(scores), len(noise)
    beam = rows // windows
    count = min(max(beam + 1, _CANDIDATES), logits.shape[1])
    best, tokens = jax.lax.top_k(logits, count)
    log_probs = best - jax.nn.logsumexp(logits, axis=1, keepdims=True)
    # Without a beam, the logits decide: rounding a sum of log-probabilities could make two equal.
    ranks = best + noise[:, :count] if beam == 1 else scores[:, None] + log_probs
    ranks = jnp.where((scores > -jnp.inf)[:, None], ranks, -jnp.inf).reshape(windows, -1)
    is_end = (tokens == end).reshape(windows, -1)
    is_finished = is_end & (ranks >= jax.lax.top_k(ranks, beam)[0][:, -1:]) & (ranks > -jnp.inf)
    ends = jnp.where(is_finished.reshape(rows, count), log_probs, -jnp.inf).max(axis=1)
    kept, places = jax.lax.top_k(jnp.where(is_end, -jnp.inf, ranks), beam)
    places = (places + jnp.arange(windows)[:, None] * beam * count).ravel().astype(jnp.int32)
    log_probs = jnp.where(kept.ravel() > -jnp.inf, log_probs.ravel()[places], -jnp.inf)
    return _Choice(tokens.ravel()[places], log_probs, places // count, ends)


def _trace_back(trail: _Trail, rows: range, *, limit: int) -> list[Generated]:
    """The finished texts of one window. Those that were cut come last."""
    texts = []
    for last, row in np.argwhere(trail.ends[:, rows] > -np.inf) + np.array([0, rows.start]):
        path = [row]  # The row that each step found the text in.
        for step in reversed(range(last)):
            path.append(trail.parents[step, path[-1]])
        steps, found = np.arange(last + 1), np.array(path[::-1])
        left = steps[:-1], found[1:]
        texts.append(
            Generated(
                tokens=np.asarray(trail.tokens[left]),
                log_probs=np.append(trail.log_probs[left], trail.ends[last, row]),
                attention=np.asarray(trail.attention[steps, found]),
                is_looping=bool(trail.is_looping[last, row]),
                is_truncated=bool(last >= limit),
            )
        )
    # Only NaN ends a search with no text.
    check_finite(np.array([each.score for each in texts] or [np.nan]))
    return sorted(texts, key=lambda each: (each.is_looping or each.is_truncated, -each.score))
