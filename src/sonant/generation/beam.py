"""Beam search for a transducer, frame by frame, with a scorer for a language model and hotwords.

Paths wait at the frame that their durations lead to, so only those that have read the same audio
compete, and those with the same tokens are summed. The search of a chunk is a generator that asks
for the network's scores, so that one call of the network serves the beams of many chunks.
"""

import heapq
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Generator, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float, Int32

from sonant.core.compiler import with_full_precision
from sonant.decode.greedy import Hypothesis, TimedTokens, check_finite
from sonant.decode.hotwords import HotwordCase
from sonant.decode.scorer import Scorer, Text
from sonant.nn.transducer import Transducer
from sonant.text import Vocabulary

# The network has one shape, so that no score depends on what else is searched.
_ROWS = 16
# A prefix holds the state of the prediction network, so fewer wide beams are searched at once.
_PREFIXES_AT_ONCE = 256
_MAX_TOKENS = 16
# The prediction network is taken to have forgotten what came before this many tokens.
_CONTEXT_TOKENS = 3


class Pruning(NamedTuple):
    """What a search leaves out. Margins are in natural logarithms.

    Attributes:
        beam: The most prefixes that are kept on a frame.
        n_best: The most of those that may differ only in their past, and so are only runners-up.
        margin: How far below the `n_best` best ones a prefix may be.
        reach: How much further a token may fall by sound alone, since the scorer may favour it.
        duration_margin: How far below the likeliest duration another is still followed.
        runner_up_margin: How far below the best the last of the `n_best` counts as being, at most.
    """

    beam: int
    n_best: int
    margin: float
    reach: float
    duration_margin: float = 1.5
    runner_up_margin: float = 10.0


@dataclass(eq=False, slots=True)
class _Prefix:
    """A sequence of tokens. Until it `is_predicted`, `state` is that before its last token."""

    context: tuple[int, ...]
    text: Text
    state: Float[np.ndarray, " state_size"]
    is_predicted: bool = False
    children: dict[int, "_Prefix"] = field(default_factory=dict)


class _Paths(NamedTuple):
    """All the paths that bring a prefix to a frame, and the likeliest, which gives the times."""

    log_prob: float
    best_log_prob: float
    link: tuple  # Its last timed token, paired with the link before.

    def continued(self, log_prob: float, link: tuple) -> "_Paths":
        return _Paths(self.log_prob + log_prob, self.best_log_prob + log_prob, link)


class _Scores(NamedTuple):
    """The likeliest next tokens, best first, and the log-probability of each duration."""

    tokens: list[int]
    log_probs: list[float]
    durations: list[float]


_Request = tuple[_Prefix, Float[np.ndarray, " size"]]
_Search = Generator[list[_Request], list[_Scores], list[Hypothesis]]


@dataclass(frozen=True)
class BeamSearch:
    """The settings of a search, which chunks and threads can share. Only `allowed` tokens count."""

    transducer: Transducer
    vocabulary: Vocabulary
    scorer: Scorer
    recase: HotwordCase
    allowed: Bool[np.ndarray, " tokens"]
    pruning: Pruning

    def __call__(
        self, chunks: Sequence[Float[np.ndarray, "frames size"]]
    ) -> list[list[Hypothesis]]:
        """Up to `n_best` distinct texts for each chunk, best first."""
        waiting = enumerate(map(self._search, chunks))
        at_once = max(1, _PREFIXES_AT_ONCE // self.pruning.beam)
        running: dict[int, tuple[_Search, list[_Request]]] = {}
        found: dict[int, list[Hypothesis]] = {}
        while len(found) < len(chunks):
            for index, search in itertools.islice(waiting, at_once - len(running)):
                running[index] = search, next(search)
            scores = self._score([each for _, requests in running.values() for each in requests])
            for index, (search, requests) in list(running.items()):
                try:
                    running[index] = search, search.send([next(scores) for _ in requests])
                except StopIteration as stop:
                    found[index] = stop.value
                    del running[index]
        return [found[index] for index in range(len(chunks))]

    def _search(self, frames: Float[np.ndarray, "frames size"]) -> _Search:
        transducer = self.transducer
        # A place is a frame, and the number of tokens that have been emitted on it.
        places: dict[tuple[int, int], dict[_Prefix, _Paths]] = defaultdict(dict)
        size = transducer.embedding.shape[1] + sum(cell.state_size for cell in transducer.cells)
        places[0, 0][_Prefix((transducer.blank,), Text(), np.zeros(size))] = _Paths(0, 0, ())
        yield []  # So that a chunk with no frames starts as the others do.
        while (place := min(places))[0] < len(frames):
            floor = self._floor(places.values())
            if not (beam := self._prune(places.pop(place), floor)):
                continue
            scores = yield [(prefix, frames[place[0]]) for prefix, _ in beam]
            for after, prefix, paths in self._extend(beam, scores, place, floor, len(frames)):
                _merge(places[after], prefix, paths)
        return self._hypotheses(places[place])

    def _floor(self, places: Iterable[dict[_Prefix, _Paths]]) -> float:
        """The lowest rank that is kept.

        It leaves out the credit of hotwords that have only begun. Otherwise one that then fails
        would have pruned what was said.
        """
        pruning, earned = self.pruning, dict[_Prefix, float]()
        for prefix, paths in itertools.chain.from_iterable(each.items() for each in places):
            rank = _rank((prefix, paths)) - self.scorer.credit(prefix.text)
            earned[prefix] = max(rank, earned.get(prefix, rank))
        best = heapq.nlargest(pruning.n_best, earned.values())
        last = best[-1] if len(best) == pruning.n_best else -math.inf
        return max(last, best[0] - pruning.runner_up_margin) - pruning.margin

    def _prune(self, waiting: dict[_Prefix, _Paths], floor: float) -> list[tuple[_Prefix, _Paths]]:
        beam, futures = [], Counter[Hashable]()
        for prefix, paths in sorted(waiting.items(), key=_rank, reverse=True):
            future = prefix.context, prefix.text.word, prefix.text.history, prefix.text.match
            futures[future] += 1
            if futures[future] <= self.pruning.n_best and _rank((prefix, paths)) >= floor:
                beam.append((prefix, paths))
        return beam[: self.pruning.beam]

    def _extend(
        self,
        beam: list[tuple[_Prefix, _Paths]],
        scores: list[_Scores],
        place: tuple[int, int],
        floor: float,
        num_frames: int,
    ) -> Iterator[tuple[tuple[int, int], _Prefix, _Paths]]:
        """Each way on from a place: where it leads, with which prefix, and by which paths."""
        (frame, symbols), transducer, pruning = place, self.transducer, self.pruning
        is_capped = symbols + 1 >= transducer.max_symbols
        floor += min(each.log_probs[0] for each in scores) - pruning.reach
        for (prefix, paths), (tokens, log_probs, by_duration) in zip(beam, scores, strict=True):
            durations = _likely(transducer.durations, by_duration, pruning.duration_margin)
            for token, log_prob in zip(tokens, log_probs, strict=True):
                if _rank((prefix, paths)) + log_prob < floor:
                    break
                is_blank = token == transducer.blank
                child = prefix if is_blank else self._child(prefix, token)
                for duration, duration_log_prob in durations:
                    end = min(frame + max(duration, 1), num_frames)
                    after = (end, 0) if duration or is_blank or is_capped else (frame, symbols + 1)
                    link = paths.link if is_blank else ((token, frame, end, log_prob), paths.link)
                    yield after, child, paths.continued(log_prob + duration_log_prob, link)

    def _child(self, prefix: _Prefix, token: int) -> _Prefix:
        if token not in prefix.children:
            context = (*prefix.context, token)[-_CONTEXT_TOKENS:]
            text = self.scorer.extended(prefix.text, token)
            prefix.children[token] = _Prefix(context, text, prefix.state)
        return prefix.children[token]

    def _hypotheses(self, ended: dict[_Prefix, _Paths]) -> list[Hypothesis]:
        """Prefixes that split one text into other tokens are summed."""
        texts: dict[Hashable, _Paths] = {}
        for prefix, paths in ended.items():
            text = self.vocabulary.decode(self.recase(_traced(paths.link)).tokens.tolist())
            score = paths.log_prob + self.scorer.ended(prefix.text).outlook
            _merge(texts, text, paths._replace(log_prob=score))
        best = sorted(texts.values(), key=lambda paths: -paths.log_prob)[: self.pruning.n_best]
        return [Hypothesis(self.recase(_traced(each.link)), each.log_prob) for each in best]

    def _score(self, requests: list[_Request]) -> Iterator[_Scores]:
        """Run the network for each prefix on its frame, and have the prefix keep its state."""
        for first in range(0, len(requests), _ROWS):
            prefixes, frames = zip(*requests[first : first + _ROWS], strict=True)
            rows = _Rows(
                tokens=_padded([each.context[-1] for each in prefixes], np.int32),
                states=_padded([each.state for each in prefixes], np.float32),
                is_new=_padded([not each.is_predicted for each in prefixes], bool),
                frames=_padded(frames, np.float32),
                is_valid=np.arange(_ROWS) < len(prefixes),
            )
            outputs = _compiled_step(self.transducer, rows, self.allowed)
            states, tokens, log_probs, durations = (np.asarray(o)[: len(prefixes)] for o in outputs)
            check_finite(log_probs[:, 0] + durations.sum(axis=1))
            for prefix, state in zip(prefixes, states, strict=True):
                if not prefix.is_predicted:
                    prefix.state, prefix.is_predicted = state.copy(), True
            yield from map(_Scores, tokens.tolist(), log_probs.tolist(), durations.tolist())


def _rank(waiting: tuple[_Prefix, _Paths]) -> float:
    return waiting[1].log_prob + waiting[0].text.outlook


def _merge(merged: dict, key: Hashable, new: _Paths) -> None:
    if old := merged.get(key):
        high, low = max(old.log_prob, new.log_prob), min(old.log_prob, new.log_prob)
        best = new if new.best_log_prob > old.best_log_prob else old
        new = _Paths(high + math.log1p(math.exp(low - high)), best.best_log_prob, best.link)
    merged[key] = new


def _likely(
    durations: tuple[int, ...], log_probs: list[float], margin: float
) -> list[tuple[int, float]]:
    """The durations within `margin` of the best, which share the probability of the others."""
    if not durations:
        return [(0, 0.0)]
    floor = max(log_probs) - margin
    kept = [each for each in zip(durations, log_probs, strict=True) if each[1] >= floor]
    total = math.log(sum(math.exp(log_prob) for _, log_prob in kept))
    return [(duration, log_prob - total) for duration, log_prob in kept]


def _traced(link: tuple) -> TimedTokens:
    rows = []
    while link:
        row, link = link
        rows.append(row)
    columns = np.array(rows[::-1], float).reshape(-1, 4).T
    tokens, starts, ends = columns[:3].astype(np.int32)
    return TimedTokens(tokens, starts, ends, columns[3].astype(np.float32))


def _padded(rows: Sequence, dtype: type) -> np.ndarray:
    padded = np.zeros((_ROWS, *np.shape(rows[0])), dtype)
    padded[: len(rows)] = rows
    return padded


class _Rows(NamedTuple):
    """A prefix and a frame in each valid row. One that `is_new` has yet to take its last token."""

    tokens: Int32[np.ndarray, " rows"]
    states: Float[np.ndarray, "rows state_size"]
    is_new: Bool[np.ndarray, " rows"]
    frames: Float[np.ndarray, "rows size"]
    is_valid: Bool[np.ndarray, " rows"]


def _step(
    transducer: Transducer, rows: _Rows, allowed: Bool[Array, " tokens"]
) -> tuple[Array, ...]:
    """The states, as one vector each, and the fields of `_Scores`."""
    tokens, states, is_new, frames, is_valid = map(jnp.asarray, rows)
    _, unravel = ravel_pytree(jax.tree.map(lambda each: each[0], transducer.init_state(1)))
    state = transducer.predict(tokens, jax.vmap(unravel)(states), mask=is_new)
    logits, duration_logits = transducer.join(frames, state, mask=is_valid)
    count = min(_MAX_TOKENS, len(allowed))

    def choose(row: int, chosen: tuple[Array, Array]) -> tuple[Array, Array]:
        log_probs = jax.nn.log_softmax(jnp.where(allowed, logits[row], -jnp.inf))
        best, ids = jax.lax.top_k(log_probs, count)
        return chosen[0].at[row].set(ids), chosen[1].at[row].set(best)

    # Row by row, since for the rows that are not valid this would take longer than the network.
    empty = jnp.zeros((_ROWS, count), jnp.int32), jnp.zeros((_ROWS, count), jnp.float32)
    tokens, log_probs = jax.lax.fori_loop(0, is_valid.sum(), choose, empty)
    states = jnp.concatenate(jax.tree.leaves(state), axis=1)
    return states, tokens, log_probs, jax.nn.log_softmax(duration_logits)


_compiled_step = jax.jit(with_full_precision(_step))
