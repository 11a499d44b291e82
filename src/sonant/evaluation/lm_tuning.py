"""Finding the weights of a language model on a development set."""

import dataclasses
import functools
import os
import pickle
import tempfile
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean
from typing import IO, Any

import numpy as np

from sonant.audio.recording import Recording
from sonant.decode.beam import DEFAULT_WORD_BONUS
from sonant.decode.options import LMWeights
from sonant.errors import AudioError, CorpusError, UsageError
from sonant.evaluation.normalization import Normalization
from sonant.recognition.recognizer import Recognizer
from sonant.recognition.transcripts import make_transcripts
from sonant.records import Progress, Transcript, Utterance
from sonant.text import Score
from sonant.text.scoring import pool, score_utterance

_WEIGHTS = (0.0, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.65, 0.8, 1.0, 1.25, 1.6, 2.0, 2.5, 3.2, 4.0)
_BONUSES = tuple(float(bonus) for bonus in range(-6, 11))
_PENALTIES = (0.0, 4.0, 8.0, 16.0)
_AXES = (_WEIGHTS, _BONUSES, _PENALTIES)
# The word errors that a point is charged for its squared steps from the defaults, along each axis.
_PRIOR = np.array([0.1, 0.05, 0.1])

# Higher weights are not tried once the best at one weight has this many times the fewest errors.
_HOPELESS = 1.5
_USUAL_SEARCHES = 100
# So much of the network's output is in memory, and searched, at once.
_GROUP_BYTES = 64 << 20

_Point = tuple[int, int, int]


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
            progress("Tuning", num_searches, max(_USUAL_SEARCHES, num_searches + 1))
            num_searches += 1
            compared = (
                normalization.compare(each, result.text)
                for each, result in zip(utterances, transcribe(weights), strict=True)
                if isinstance(result, Transcript)
            )
            return pool(score_utterance(each.reference, each.hypothesis) for each in compared)

        weights = tune_lm(score_with, fmean(default_weights)) if default_weights else LMWeights()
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


def tune_lm(score_with: Callable[[LMWeights], Score], default_weight: float) -> LMWeights:
    """Search a grid: coarsely, and then downhill from the best point. It decodes some 100 times.

    On a small set, the fewest word errors are largely luck. So a point is judged by the errors in
    both words and characters, and together with its neighbours, and it takes a few saved errors to
    move far from the defaults. `default_weight` is the mean of those that the utterances get.

    Raises:
        CorpusError: The references have no words.
    """
    nearest = int(np.abs(np.subtract(_WEIGHTS, default_weight)).argmin())
    default = nearest, _BONUSES.index(DEFAULT_WORD_BONUS), 0

    @functools.cache
    def cost(point: _Point) -> float:
        found, doubt = score_with(_weights(point)), float(_PRIOR @ np.subtract(point, default) ** 2)
        if not found.words:
            raise CorpusError("The references have no words, so there is nothing to tune on.")
        return found.wer + found.cer + doubt / found.words

    def smoothed(point: _Point) -> float:
        return cost(point) + float(np.mean([cost(near) for near in _around(point)]))

    point = default
    for weight in range(3, len(_WEIGHTS), 3):
        best = min(((weight, bonus, 0) for bonus in range(3, len(_BONUSES), 3)), key=cost)
        if weight > point[0] and cost(best) > _HOPELESS * cost(point):
            break
        point = min(point, best, key=cost)
    while (best := min([point, *_around(point)], key=smoothed)) != point:
        point = best
    return _weights(point)


def _weights(point: _Point) -> LMWeights:
    return LMWeights(*(axis[index] for axis, index in zip(_AXES, point, strict=True)))


def _around(point: _Point) -> list[_Point]:
    """The neighbours. A higher weight wants a higher bonus, so that diagonal counts too."""
    steps = np.array([(1, 0, 0), (0, 1, 0), (0, 0, 1), (1, 1, 0)])
    near = np.r_[point - steps, point + steps]
    inside = ((near >= 0) & (near < [len(axis) for axis in _AXES])).all(axis=1)
    return [tuple(each) for each in near[inside].tolist()]
