"""Choosing between the greedy path and a beam search."""

import heapq
import math
import os
from collections.abc import Iterable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple, Self

import numpy as np

from sonant.decode import GreedySearch
from sonant.decode.beam import BeamSearch, Search
from sonant.decode.greedy import Hypothesis
from sonant.decode.lm_tuning import tune_lm
from sonant.decode.ngram import LanguageModel
from sonant.errors import UsageError
from sonant.records import Alternative
from sonant.text import Normalizer, Vocabulary

_MAX_BEST = 1_000


class Decoding(NamedTuple):
    """The arguments of `BeamSearch` that were given, and the number of texts that are wanted."""

    options: dict[str, Any] | None = None
    n_best: int = 1

    @classmethod
    def of(
        cls,
        lm: str | os.PathLike[str] | None,
        beam: int | None,
        hotwords: Sequence[str],
        lm_weight: float | None,
        word_bonus: float | None,
        unknown_penalty: float | None,
        n_best: int,
    ) -> Self:
        """Check the arguments of `sonant.load`, and read the language model."""
        if not (isinstance(n_best, int) and 1 <= n_best <= _MAX_BEST):
            raise UsageError(f"--n-best must be from 1 to {_MAX_BEST:,}, not {n_best}.")
        if lm is None and (lm_weight, word_bonus, unknown_penalty) != (None, None, None):
            raise UsageError("A weight, bonus or penalty needs a language model: give --lm.")
        given = {
            "lm": None if lm is None else LanguageModel(lm),
            "beam": beam,
            "hotwords": hotwords or None,
            "lm_weight": lm_weight,
            "word_bonus": word_bonus,
            "unknown_penalty": unknown_penalty,
        }
        options = {name: value for name, value in given.items() if value is not None}
        return cls(options if options or n_best > 1 else None, n_best)


class Decoder:
    """Starts a search for each recording."""

    def __init__(self, vocabulary: Vocabulary, normalizer: Normalizer, decoding: Decoding) -> None:
        self._text, (options, self.n_best) = (vocabulary, normalizer), decoding
        self._options = options or {}
        self._beam = None if options is None else BeamSearch(*self._text, **options)

    @property
    def has_lm(self) -> bool:
        return "lm" in self._options

    def start(self) -> GreedySearch | Search:
        return GreedySearch(self._text[0]) if self._beam is None else self._beam.start()

    def alternatives(self, phrases: Iterable[Sequence[Hypothesis]]) -> tuple[Alternative, ...]:
        """The best texts that take one hypothesis from each phrase, if several are wanted."""
        if self.n_best == 1:
            return ()
        best = [("", 0.0)]
        for found in phrases:
            texts = [self._text[0].decode(each.spikes.tokens.tolist()) for each in found]
            scores: dict[str, float] = {}
            for rank, (before, score) in enumerate(best, 1):
                for text, each in zip(texts, found[: self.n_best // rank], strict=False):
                    joined = f"{before} {text}".strip()
                    scores[joined] = max(score + each.score, scores.get(joined, -math.inf))
            best = heapq.nlargest(self.n_best, scores.items(), key=itemgetter(1))
        return tuple(Alternative(text, round(score, 3)) for text, score in best)

    def tune(
        self, log_probs: Sequence[np.ndarray], references: Sequence[str]
    ) -> tuple[float, float, float]:
        """Find the language model's weight, bonus and penalty, and use them from now on."""
        assert self._beam is not None
        fixed = {
            name: self._options[name] for name in self._options.keys() & {"lm", "beam", "hotwords"}
        }
        best = tune_lm(log_probs, references, *self._text, **fixed)
        weights = best.lm_weight, best.word_bonus, best.unknown_penalty
        self._beam = self._beam.reweighted(*weights)
        return weights
