"""Finding the weight and word bonus of a language model on a development set."""

import functools
import itertools
import os
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import msgspec
import numpy as np
from jaxtyping import Float32

from sonant.decode.beam import DEFAULT_BEAM, DEFAULT_LM_WEIGHT, DEFAULT_WORD_BONUS, BeamSearch
from sonant.decode.ngram import LanguageModel
from sonant.errors import SonantWarning
from sonant.text import Normalizer, Score, Vocabulary, score

_WEIGHTS = (0.0, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.65, 0.8, 1.0, 1.25, 1.6, 2.0, 2.5, 3.2, 4.0)
_BONUSES = tuple(float(bonus) for bonus in range(-6, 11))
_SHAPE = (len(_WEIGHTS), len(_BONUSES))
_COARSE = list(itertools.product(range(3, _SHAPE[0], 3), range(3, _SHAPE[1], 3)))
_DEFAULT = (_WEIGHTS.index(DEFAULT_LM_WEIGHT), _BONUSES.index(DEFAULT_WORD_BONUS))
# The word errors that a point is charged for its squared steps from the defaults, along each axis.
_PRIOR = np.array([0.1, 0.05])

_Point = tuple[int, int]


class Tuning(msgspec.Struct, frozen=True):
    """The settings that were chosen, and the word error rate with them."""

    lm_weight: float
    word_bonus: float
    wer: float


def tune_lm(
    log_probs: Sequence[Float32[np.ndarray, "frames tokens"]],
    references: Sequence[str],
    vocabulary: Vocabulary,
    normalizer: Normalizer,
    lm: LanguageModel,
    *,
    beam: int = DEFAULT_BEAM,
    hotwords: Sequence[str] = (),
) -> Tuning:
    """Search a grid: coarsely, and then downhill from the best point. It decodes some 40 times.

    On a small set, the fewest word errors are largely luck. So a point is judged by the errors in
    both words and characters, and together with its neighbours, and it takes a few saved errors to
    move far from the defaults.

    Raises:
        CorpusError: The references have no words.
    """
    search = BeamSearch(vocabulary, normalizer, beam=beam, lm=lm, hotwords=hotwords)
    references = [normalizer(reference) for reference in references]

    def transcribe(weighted: BeamSearch, frames: np.ndarray) -> str:
        state = weighted.start()
        state.push(frames)
        return normalizer(vocabulary.decode(state.hypotheses()[0].spikes.tokens.tolist()))

    @functools.cache
    def score_at(point: _Point) -> Score:
        weighted = search.reweighted(_WEIGHTS[point[0]], _BONUSES[point[1]])
        texts = list(threads.map(functools.partial(transcribe, weighted), log_probs))
        with warnings.catch_warnings(action="ignore", category=SonantWarning):  # Or 40 times over.
            return score(references, texts)

    def cost(point: _Point) -> float:
        found, doubt = score_at(point), float(_PRIOR @ np.subtract(point, _DEFAULT) ** 2)
        return found.wer + found.cer + doubt / found.words

    def smoothed(point: _Point) -> float:
        return cost(point) + float(np.mean([cost(near) for near in _around(point)]))

    with ThreadPoolExecutor(os.cpu_count()) as threads:
        point = min([_DEFAULT, *_COARSE], key=cost)
        while (best := min([point, *_around(point)], key=smoothed)) != point:
            point = best
    return Tuning(_WEIGHTS[point[0]], _BONUSES[point[1]], score_at(point).wer)


def _around(point: _Point) -> list[_Point]:
    """The four neighbours. A higher weight wants a higher bonus, so that diagonal counts too."""
    steps = ((-1, 0), (1, 0), (0, -1), (0, 1), (-1, -1), (1, 1))
    near = ((point[0] + down, point[1] + across) for down, across in steps)
    return [
        (row, column) for row, column in near if 0 <= row < _SHAPE[0] and 0 <= column < _SHAPE[1]
    ]
