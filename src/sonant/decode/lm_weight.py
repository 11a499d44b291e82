"""Choosing a language model's weight for one utterance, from its greedy text.

A language model mends the words that a recogniser misspells, and spoils the right ones that it
lacks. So the weight rises with the recogniser's uncertainty, and falls with the unknown words:

    weight = min(base + (uncertainty / scale) ** 2, cap) * coverage ** 2
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from sonant.decode import beam_native, beam_python
from sonant.decode.greedy import GreedySearch, TimedTokens
from sonant.decode.lexicon import SPACE, Alphabet, Lexicon, Symbols
from sonant.text import Vocabulary

State = beam_native.Search | beam_python.Search

WEIGHTS = (0.05, 0.1, 0.15, 0.25, 0.4, 0.65, 1.0)
# From development sets, on which the uncertainty was near 0.003 at 4% WER, and over 0.03 at 50%.
_BASE, _SCALE, _CAP = 0.05, 0.025, 1.6
# Recognisers are overconfident, so a word's probability is raised to this power.
_CONFIDENCE_POWER = 6
# One word is added to the count, so that an utterance of few words still has a coverage.
_PRIOR_COVERAGE = 0.75
# Up to this many frames are kept, so that only the weights that are asked for are searched with.
_MAX_KEPT_FRAMES = 2_000


def derive_lm_weight(greedy: TimedTokens, alphabet: Alphabet, lexicon: Lexicon) -> float:
    """The nearest of `WEIGHTS` to what the greedy tokens call for.

    The uncertainty is the number of wrong tokens that the recogniser expects, per character.
    The coverage is the share of the words that the language model knows. An unknown word counts
    only as far as it is likely to be right, since a misspelling says nothing against that model.
    """
    known, unknown, num_characters = _PRIOR_COVERAGE, 1 - _PRIOR_COVERAGE, 0
    for word, log_prob in _words(greedy, alphabet):
        num_characters += len(word) + 1
        if word in lexicon.words:
            known += 1
        else:
            unknown += math.exp(_CONFIDENCE_POWER * log_prob)
    uncertainty = -np.expm1(greedy.peaks.clip(max=0)).sum(dtype=float) / max(num_characters, 1)
    weight = min(_BASE + (uncertainty / _SCALE) ** 2, _CAP) * (known / (known + unknown)) ** 2
    return min(WEIGHTS, key=lambda each: abs(math.log(each / weight)))


def _words(greedy: TimedTokens, alphabet: Alphabet) -> Iterator[tuple[Symbols, float]]:
    """Each word, and the log-probability of its tokens, with the space after it."""
    word, log_prob = list[int](), 0.0
    for token, peak in zip(greedy.tokens.tolist(), greedy.peaks.tolist(), strict=True):
        for symbol in (symbols := alphabet.tokens[token]):
            log_prob += min(peak, 0) / len(symbols)
            if symbol != SPACE:
                word.append(symbol)
            elif word:
                yield tuple(word), log_prob
                word, log_prob = [], 0.0
    if word:
        yield tuple(word), log_prob


class DerivedWeightSearch:
    """The search with the weight that all the frames so far call for.

    A long recording is searched with every weight side by side, so no frames pile up.
    `start` begins a search with a weight, and `derive` chooses one for the greedy tokens.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        start: Callable[[float], State],
        derive: Callable[[TimedTokens], float],
    ) -> None:
        self._greedy, self._start, self._derive = GreedySearch(vocabulary), start, derive
        self._searches: dict[float, State] = {}
        self._kept: list[np.ndarray] = []
        self._num_frames = 0

    def push(self, log_probs: np.ndarray) -> None:
        self._greedy.push(log_probs)
        self._num_frames += len(log_probs)
        if self._num_frames <= _MAX_KEPT_FRAMES:
            self._kept.append(log_probs.copy())  # The caller may use its array again.
        else:
            for weight in WEIGHTS:
                self._search(weight)
            self._kept.clear()
        for search in self._searches.values():
            search.push(log_probs)

    def best(self, count: int) -> list[tuple[np.ndarray, float]]:
        return self._search(self._derive(self._greedy.hypotheses()[0].spikes)).best(count)

    def _search(self, weight: float) -> State:
        if weight not in self._searches:
            self._searches[weight] = search = self._start(weight)
            for log_probs in self._kept:
                search.push(log_probs)
        return self._searches[weight]
