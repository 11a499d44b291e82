"""Finding the weights of a language model on a development set."""

import dataclasses
import functools
import itertools
import os
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from jaxtyping import Float32

from sonant.audio.recording import Recording
from sonant.decode.beam import DEFAULT_WORD_BONUS, BeamSearch
from sonant.decode.options import LMWeights
from sonant.errors import AudioError, SonantWarning, UsageError
from sonant.recognition.recognizer import Recognizer
from sonant.recognition.transcriber import Frames
from sonant.recognition.transcripts import make_transcripts
from sonant.records import Progress, Transcript, Utterance
from sonant.text import Score, score

_WEIGHTS = (0.0, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.65, 0.8, 1.0, 1.25, 1.6, 2.0, 2.5, 3.2, 4.0)
_BONUSES = tuple(float(bonus) for bonus in range(-6, 11))
_PENALTIES = (0.0, 4.0, 8.0, 16.0)
_AXES = (_WEIGHTS, _BONUSES, _PENALTIES)
_COARSE = list(itertools.product(range(3, len(_WEIGHTS), 3), range(3, len(_BONUSES), 3), [0]))
# The word errors that a point is charged for its squared steps from the defaults, along each axis.
_PRIOR = np.array([0.1, 0.05, 0.1])

_Point = tuple[int, int, int]


def transcribe_tuned(
    model: Recognizer, utterances: Sequence[Utterance], normalization: object, progress: Progress
) -> tuple[LMWeights, Iterator[Transcript | AudioError]]:
    """The best weights for a corpus, and its transcripts with them. The network runs once."""
    head = model.emitter("--tune-lm")
    if not head.has_lm:
        raise UsageError("--tune-lm needs a language model: give --lm.")
    emitted: list[tuple[Recording, list[Frames] | AudioError]] = []
    log_probs, references = [], []
    results = head.emissions(Recording(each, model.sample_rate) for each in utterances)
    for utterance, (recording, frames) in zip(utterances, results, strict=True):
        try:
            emitted.append((recording, parts := list(frames)))
            log_probs.append(np.concatenate([each.log_probs for each in parts]))
            references.append(utterance.text or "")
        except AudioError as error:
            emitted.append((recording, error))
        progress("Running the model", len(emitted), len(utterances))
    progress("Tuning", 0, 1)
    search = head.beam_search(model.options)
    weights = tune_lm(search, log_probs, references) if log_probs else LMWeights()
    options = dataclasses.replace(model.options, weights=weights)
    return weights, make_transcripts(
        (each, kept if isinstance(kept, AudioError) else head.decode(kept, options, each.offset))
        for each, kept in emitted
    )


def tune_lm(
    search: BeamSearch,
    log_probs: Sequence[Float32[np.ndarray, "frames tokens"]],
    references: Sequence[str],
) -> LMWeights:
    """Search a grid: coarsely, and then downhill from the best point. It decodes some 100 times.

    On a small set, the fewest word errors are largely luck. So a point is judged by the errors in
    both words and characters, and together with its neighbours, and it takes a few saved errors to
    move far from the defaults, where the weight is the mean of those that the utterances get.

    Raises:
        CorpusError: The references have no words.
    """
    vocabulary, normalizer = search.vocabulary, search.normalizer
    references = [normalizer(reference) for reference in references]
    derived = np.mean([search.lm_weight_for(frames) for frames in log_probs] or [0])
    nearest = int(np.abs(np.subtract(_WEIGHTS, derived)).argmin())
    default = nearest, _BONUSES.index(DEFAULT_WORD_BONUS), 0

    def transcribe(weighted: BeamSearch, frames: np.ndarray) -> str:
        state = weighted.start()
        state.push(frames)
        return normalizer(vocabulary.decode(state.hypotheses()[0].spikes.tokens.tolist()))

    @functools.cache
    def score_at(point: _Point) -> Score:
        weighted = search.with_options(dataclasses.replace(search.options, weights=_weights(point)))
        texts = list(threads.map(functools.partial(transcribe, weighted), log_probs))
        with warnings.catch_warnings(action="ignore", category=SonantWarning):  # Or each time.
            return score(references, texts)

    def cost(point: _Point) -> float:
        found, doubt = score_at(point), float(_PRIOR @ np.subtract(point, default) ** 2)
        return found.wer + found.cer + doubt / found.words

    def smoothed(point: _Point) -> float:
        return cost(point) + float(np.mean([cost(near) for near in _around(point)]))

    with ThreadPoolExecutor(os.cpu_count()) as threads:
        point = min([default, *_COARSE], key=cost)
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
