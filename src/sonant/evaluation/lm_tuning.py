"""Finding the weights of a language model on a development set."""

import dataclasses
import functools
import itertools
import os
import pickle
import tempfile
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean
from typing import IO, Any, NamedTuple

import numpy as np

from sonant.audio.recording import Recording
from sonant.decode.beam import DEFAULT_WORD_BONUS
from sonant.decode.options import LMWeights
from sonant.errors import AudioError, CorpusError, UsageError
from sonant.evaluation.normalization import Normalization
from sonant.generation.transducer import WORD_BONUS_PER_WEIGHT
from sonant.recognition.recognizer import Recognizer
from sonant.recognition.transcriber import Emitter
from sonant.recognition.transcripts import make_transcripts
from sonant.records import Progress, Transcript, Utterance
from sonant.text import Score
from sonant.text.scoring import pool, score_utterance

# The word errors that a point is charged for its squared steps from the defaults, along each axis.
_PRIOR = np.array([0.1, 0.05, 0.1])
# So much of the network's output is in memory, and searched, at once.
_GROUP_BYTES = 64 << 20

_Point = tuple[int, int, int]


class Grid(NamedTuple):
    """The values that are tried. A point's bonus is its own plus `bonus_per_weight` of its weight.

    Attributes:
        coarse: Points to try at first, besides the default one.
        usual_searches: About how many points a tuning tries, for the progress bar.
    """

    weights: tuple[float, ...]
    bonuses: tuple[float, ...]
    default_bonus: float
    usual_searches: int
    bonus_per_weight: float = 0.0
    penalties: tuple[float, ...] = (0.0, 4.0, 8.0, 16.0)
    coarse: tuple[_Point, ...] = ()

    def at(self, point: _Point) -> LMWeights:
        weight = self.weights[point[0]]
        bonus = round(self.bonuses[point[1]] + self.bonus_per_weight * weight, 2)
        return LMWeights(weight, bonus, self.penalties[point[2]])

    def around(self, point: _Point) -> list[_Point]:
        """The neighbours. A higher weight wants a higher bonus, so that diagonal counts too."""
        steps = np.array([(1, 0, 0), (0, 1, 0), (0, 0, 1), (1, 1, 0)])
        near = np.r_[point - steps, point + steps]
        sizes = len(self.weights), len(self.bonuses), len(self.penalties)
        return [tuple(each) for each in near[((near >= 0) & (near < sizes)).all(axis=1)].tolist()]


CTC_GRID = Grid(
    weights=(0.0, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.65, 0.8, 1.0, 1.25, 1.6, 2.0, 2.5, 3.2, 4.0),
    bonuses=tuple(map(float, range(-6, 11))),
    default_bonus=DEFAULT_WORD_BONUS,
    usual_searches=100,
    coarse=tuple(itertools.product(range(3, 16, 3), range(3, 17, 3), [0])),
)
# A transducer has a language model of its own, so it wants little weight on another. It drops whole
# phrases unless the bonus keeps up with that weight.
TRANSDUCER_GRID = Grid(
    weights=(0.0, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.65, 0.8, 1.0),
    bonuses=(-3.0, -2.0, -1.5, -1.0, -0.6, -0.3, 0.0, 0.3, 0.6, 1.0, 1.5, 2.0),
    default_bonus=0.0,
    usual_searches=60,
    bonus_per_weight=WORD_BONUS_PER_WEIGHT,
)


def transcribe_tuned(
    model: Recognizer,
    utterances: Sequence[Utterance],
    normalization: Normalization,
    progress: Progress,
) -> tuple[LMWeights, list[Transcript | AudioError]]:
    """The best weights for a corpus, and its transcripts with them.

    The network runs once. Its outputs wait in a file, so that memory does not grow with the corpus.
    """
    head = model.tunable()
    if not head.has_lm:
        raise UsageError("--tune-lm needs a language model: give --lm.")
    grid = CTC_GRID if isinstance(head, Emitter) else TRANSDUCER_GRID
    recordings = [Recording(each, model.sample_rate) for each in utterances]
    errors: dict[int, AudioError] = {}
    default_weights, num_searches = [], 0
    with tempfile.TemporaryFile() as file:
        for index, (_, encoded) in enumerate(head.encode(recordings, model.options)):
            if isinstance(encoded, AudioError):
                errors[index] = encoded
            else:
                default_weights.append(head.default_lm_weight(encoded, model.options))
                pickle.dump(encoded, file, pickle.HIGHEST_PROTOCOL)
            progress("Running the model", index + 1, len(utterances))

        def transcribe(weights: LMWeights) -> Iterator[Transcript | AudioError]:
            options = dataclasses.replace(model.options, weights=weights)
            found = (each for group in _groups(file) for each in head.search(group, options))
            return make_transcripts(
                (each, errors.get(index) or next(found)) for index, each in enumerate(recordings)
            )

        def score_with(weights: LMWeights) -> Score:
            nonlocal num_searches
            progress("Tuning", num_searches, max(grid.usual_searches, num_searches + 1))
            num_searches += 1
            compared = (
                normalization.compare(each, result.text)
                for each, result in zip(utterances, transcribe(weights), strict=True)
                if isinstance(result, Transcript)
            )
            return pool(score_utterance(each.reference, each.hypothesis) for each in compared)

        weights = LMWeights()
        if default_weights:
            weights = tune_lm(score_with, fmean(default_weights), grid)
        return weights, list(transcribe(weights))


def _groups(file: IO[bytes]) -> Iterator[list[Any]]:
    """What `transcribe_tuned` pickled. The file has no name, so nothing else has written to it."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    while (start := file.tell()) < size:
        group = []
        while file.tell() < min(start + _GROUP_BYTES, size):
            group.append(pickle.load(file))
        yield group


def tune_lm(
    score_with: Callable[[LMWeights], Score], default_weight: float, grid: Grid = CTC_GRID
) -> LMWeights:
    """Search a grid: coarsely, and then downhill from the best point.

    On a small set, the fewest word errors are largely luck. So a point is judged by the errors in
    both words and characters, and together with its neighbours, and it takes a few saved errors to
    move far from the defaults. `default_weight` is the mean of those that the utterances get.

    Raises:
        CorpusError: The references have no words.
    """
    nearest = int(np.abs(np.subtract(grid.weights, default_weight)).argmin())
    default = nearest, grid.bonuses.index(grid.default_bonus), 0

    @functools.cache
    def error_rates(point: _Point) -> tuple[float, int]:
        if not (found := score_with(grid.at(point))).words:
            raise CorpusError("The references have no words, so there is nothing to tune on.")
        return found.wer + found.cer, found.words

    def cost(point: _Point) -> float:
        rates, words = error_rates(point)
        return rates + float(_PRIOR @ np.subtract(point, default) ** 2) / words

    def smoothed(point: _Point) -> float:
        return cost(point) + float(np.mean([cost(near) for near in grid.around(point)]))

    point = min([default, *grid.coarse], key=cost)
    while (best := min([point, *grid.around(point)], key=smoothed)) != point:
        point = best
    return grid.at(min(point, default, key=error_rates))
