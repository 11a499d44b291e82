"""The native beam search, behind the interface of `beam_python.py`."""

import ctypes
import weakref
from collections.abc import Sequence
from itertools import chain

import numpy as np

from sonant.decode.beam_python import TIMED_TOKEN, Pruning
from sonant.decode.hotwords import Match
from sonant.decode.lexicon import SPACE, Lexicon, Symbols
from sonant.decode.library import Handle

_MATCH = np.dtype("u4, u4, u4, f4, f4")
# Scorers that differ only in their weights share a trie.
_TRIES: weakref.WeakKeyDictionary[Lexicon, Handle] = weakref.WeakKeyDictionary()


class Scorer(Handle):
    def __init__(
        self,
        lexicon: Lexicon | None,
        lm_weight: float,
        word_bonus: float,
        matches: Sequence[Match],
        tokens: Sequence[Symbols],
    ) -> None:
        super().__init__(
            "scorer",
            lexicon and _trie(lexicon),
            float(lm_weight),
            float(word_bonus),
            np.array(matches, _MATCH),
            len(matches),
            np.fromiter(chain(*tokens), np.uint32),
            np.cumsum([0, *map(len, tokens)], dtype=np.int64),
            len(tokens),
        )


class Search(Handle):
    def __init__(self, scorer: Scorer, blank: int, pruning: Pruning) -> None:
        super().__init__("search", scorer, blank, *pruning)

    def push(self, log_probs: np.ndarray) -> None:
        self.call("push", log_probs, len(log_probs))

    def best(self, count: int) -> list[tuple[np.ndarray, float]]:
        results, score = [], ctypes.c_double()
        for place in range(min(count, self.call("finish"))):
            rows = self.read("result", place, ctypes.byref(score))
            results.append((np.frombuffer(rows, TIMED_TOKEN), score.value))
        return results


def _trie(lexicon: Lexicon) -> Handle:
    if lexicon not in _TRIES:
        ids, probs = zip(*lexicon.words.values(), strict=True)
        _TRIES[lexicon] = Handle(
            "lexicon",
            lexicon.table,
            lexicon.spelling,
            lexicon.unknown_log_share,
            np.fromiter(chain.from_iterable((*word, SPACE) for word in lexicon.words), np.uint32),
            np.array(ids, np.uint32),
            np.array(probs),
            len(ids),
        )
    return _TRIES[lexicon]
