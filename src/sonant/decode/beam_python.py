"""The beam search in Python: for an install without a compiler, and the native one's oracle.

It follows `native/beam.cc` step for step.
"""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from sonant.decode.scorer import Scorer, Text

TIMED_TOKEN = np.dtype([("token", "i4"), ("start", "i4"), ("end", "i4"), ("peak", "f4")])


class Pruning(NamedTuple):
    """What a search leaves out. Margins are in natural logarithms.

    Attributes:
        beam: The most prefixes that are kept.
        margin: How far below the best a prefix may be.
        max_tokens: The most tokens that are tried on a frame.
        settle_frames: This often, what was still open the time before is decided.
        reach: A token is not even tried where, by sound alone, it falls behind a full beam. Unless
            it is this near the best, since the language model may yet favour it.
    """

    beam: int
    margin: float
    max_tokens: int = 32
    settle_frames: int = 2_000
    reach: float = 6.0


class _Path(NamedTuple):
    """The likeliest single path to a prefix, which gives its times."""

    log_prob: float
    last: tuple[int, int, int, float]  # The run of frames that it is in, as a TIMED_TOKEN.
    before: tuple = ()  # The timed token before that, paired with what came before it in turn.
    origin: int = 0  # Its place in the beam when that last settled.


class _Prefix(NamedTuple):
    """All paths that write one text and are now on one token."""

    text: Text
    log_prob: float
    path: _Path

    @property
    def rank(self) -> float:
        return self.log_prob + self.text.outlook


class Search:
    def __init__(self, scorer: Scorer, blank: int, pruning: Pruning) -> None:
        self._scorer, self._blank, self._pruning, self._frame = scorer, blank, pruning, 0
        self._beam = [_Prefix(Text(), 0, _Path(0, (blank, 0, 0, 0)))]

    def push(self, log_probs: np.ndarray) -> None:
        for row in log_probs:
            self._prune(self._extend(row.astype(float)))
            self._frame += 1
            if self._frame % self._pruning.settle_frames == 0:
                agree = (p for p in self._beam if p.path.origin == self._beam[0].path.origin)
                self._beam = [
                    p._replace(path=p.path._replace(origin=n)) for n, p in enumerate(agree)
                ]

    def best(self, count: int) -> list[tuple[np.ndarray, float]]:
        texts: dict[Hashable, _Prefix] = {}
        for prefix in self._beam:
            text = self._scorer.ended(prefix.text)
            _merge(texts, text.finished, prefix._replace(text=text))
        results = []
        for prefix in sorted(texts.values(), key=lambda prefix: -prefix.rank)[:count]:
            tokens, link = [], self._closed(prefix.path)
            while link:
                run, link = link
                tokens.append(run)
            results.append((np.array(tokens[::-1], TIMED_TOKEN), prefix.rank))
        return results

    def _extend(self, row: np.ndarray) -> list[_Prefix]:
        pruning, frame, top = self._pruning, self._frame, row.max()
        tokens = np.argsort(-row, kind="stable")[: pruning.max_tokens]
        floor = self._beam[0].rank - pruning.margin
        if len(self._beam) == pruning.beam:
            floor = min(self._beam[-1].rank, self._beam[0].rank - pruning.reach)
        candidates: dict[Hashable, _Prefix] = {}
        for prefix in self._beam:
            for token, log_prob in zip(tokens.tolist(), row[tokens].tolist(), strict=True):
                if prefix.rank + (log_prob - top) < floor:
                    break
                text, total, path = prefix
                last, start, _, peak = path.last
                if token == last:
                    run, before = (token, start, frame + 1, max(peak, log_prob)), path.before
                else:
                    run, before = (token, frame, frame + 1, log_prob), self._closed(path)
                    text = text if token == self._blank else self._scorer.extended(text, token)
                path = _Path(path.log_prob + log_prob, run, before, path.origin)
                _merge(candidates, (*text[:2], token), _Prefix(text, total + log_prob, path))
        return sorted(candidates.values(), key=lambda prefix: -prefix.rank)

    def _prune(self, ranked: list[_Prefix]) -> None:
        """Prefixes with the same future as a better one get no more than half of the beam."""
        self._beam = []
        futures: set[Hashable] = set()
        for prefix in ranked:
            full = len(self._beam) == self._pruning.beam
            if full or prefix.rank < ranked[0].rank - self._pruning.margin:
                break
            future = (prefix.text.word, prefix.text.history, prefix.text.match, prefix.path.last[0])
            if future not in futures or len(self._beam) - len(futures) < self._pruning.beam // 2:
                self._beam.append(prefix)
                futures.add(future)

    def _closed(self, path: _Path) -> tuple:
        return path.before if path.last[0] == self._blank else (path.last, path.before)


def _merge(prefixes: dict[Hashable, _Prefix], key: Hashable, new: _Prefix) -> None:
    if old := prefixes.get(key):
        path = new.path if new.path.log_prob > old.path.log_prob else old.path
        new = _Prefix(old.text, float(np.logaddexp(old.log_prob, new.log_prob)), path)
    prefixes[key] = new
