"""Cutting a recording of any length at its pauses, into chunks that are recognised apart.

Lengths and places are in the detector's steps of 10 ms, unless they are called samples.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sonant.audio.chunks import Samples, cut_chunks
from sonant.audio.loudness import measure_levels
from sonant.decode.greedy import Hypothesis
from sonant.recognition import vad as detector
from sonant.recognition.vad import Probabilities
from sonant.text import Vocabulary

_LONGEST, _SHORTEST = 3000, 1000
_LONGEST_CUT, _SHORTEST_REST = 2000, 300
# A pause is judged by the levels this far to each side, so that it is both deep and long.
_REACHES = (10, 40)
# Levels further below the peak are all alike, and detected speech counts as this much louder.
_RANGE_DECIBELS, _SPEECH_DECIBELS = 60, 20
_MARGIN, _LONG_PAUSE = 40, 150
_HORIZON = _LONGEST + 2 * _LONG_PAUSE


class SpeechChunk(NamedTuple):
    """Consecutive samples of a recording, of which the first is number `start`.

    Attributes:
        is_skipped: It holds no speech, and is not given to the recogniser.
        speech: The detector's probability of speech every 10 ms, or None without a detector.
    """

    samples: Samples
    start: int
    is_last: bool
    is_skipped: bool = False
    speech: Probabilities | None = None


def cut_at_pauses(
    blocks: Iterable[Samples], sample_rate: int, *, vad: bool, stride: int = 1
) -> Iterator[SpeechChunk]:
    """Chunks that hold every sample once, in order. There is always one, which may be empty.

    With `vad`, those without speech are marked as skipped. Without it, a recording of up to 30 s is
    one chunk, and a longer one is cut at its quietest places. Each chunk starts on a multiple of
    `stride`. Memory does not grow with the recording, and the blocks' sizes make no difference.
    """
    step = detector.samples_per_step(sample_rate)
    windows = (
        detector.score_windows(blocks, sample_rate)
        if vad
        else (
            (each.samples, np.ones(-(-len(each.samples) // step), np.float32))
            for each in cut_chunks(blocks, _SHORTEST * step)
        )
    )
    held, scores, start = np.zeros(0, np.float32), np.zeros(0, np.float32), 0
    while True:
        while len(scores) <= _HORIZON and (window := next(windows, None)):
            held, scores = np.concatenate([held, window[0]]), np.concatenate([scores, window[1]])
        count, is_skipped = _next_chunk(held[: _HORIZON * step], scores[:_HORIZON], step)
        is_last = count >= len(scores)
        size = len(held) if is_last else max(1, round(count * step / stride)) * stride
        is_last = size >= len(held)
        count = len(scores) if is_last else (start + size) // step - start // step
        yield SpeechChunk(held[:size], start, is_last, is_skipped, scores[:count] if vad else None)
        if is_last:
            return
        held, scores, start = held[size:], scores[count:], start + size


def _next_chunk(samples: Samples, scores: Probabilities, step: int) -> tuple[int, bool]:
    """The length of the chunk that these samples start with, and whether it is skipped."""
    regions = detector.join_runs(detector.find_speech(scores), _LONG_PAUSE)
    is_end = len(scores) < _HORIZON
    if not len(regions):
        return len(scores) if is_end else _LONGEST, True
    first, stop = regions[0].tolist()
    if first > 2 * _MARGIN:
        return first - _MARGIN, True
    if (stop := min(stop + _MARGIN, len(scores))) <= _LONGEST:
        return stop, False
    stop = min(_LONGEST_CUT, len(scores) - _SHORTEST_REST)
    within = samples[_SHORTEST * step : stop * step]
    return _SHORTEST + _quietest(within, step, scores[_SHORTEST:stop]), False


def find_pause(samples: Samples, sample_rate: int, speech: Probabilities | None = None) -> int:
    """The sample at which a stretch is best cut: the middle of its longest, quietest pause."""
    step = detector.samples_per_step(sample_rate)
    return step * _quietest(samples, step, speech)


def _quietest(samples: Samples, step: int, speech: Probabilities | None) -> int:
    if not (count := len(samples) // step):
        return 0
    levels = measure_levels(samples, step * detector.STEPS_PER_SECOND, step, count).ravel()
    cost = levels.clip(levels.max() - _RANGE_DECIBELS)
    if speech is not None:
        cost = cost + _SPEECH_DECIBELS * speech[:count]
    # What lies outside the stretch is unknown, and so counts as its loudest.
    cost -= cost.max()
    smoothed = (
        np.convolve(cost, np.hanning(2 * reach + 1) / reach)[reach:-reach] for reach in _REACHES
    )
    return int(np.sum(list(smoothed), axis=0).argmin())


Recognize = Callable[[list[Samples]], list[list[Hypothesis]]]
"""The network and the search: the hypotheses of each waveform, best first."""


def recognize_chunks(
    chunks: Sequence[SpeechChunk],
    recognize: Recognize,
    *,
    vocabulary: Vocabulary,
    sample_rate: int,
    stride: int,
) -> list[list[tuple[SpeechChunk, list[Hypothesis]]]]:
    """For each chunk, the parts of it that were recognised, in order, with their hypotheses.

    A hypothesis counts its frames, of `stride` samples, from the start of its part.
    """
    found = iter(recognize([chunk.samples for chunk in chunks if not chunk.is_skipped]))
    return [[] if chunk.is_skipped else [(chunk, next(found))] for chunk in chunks]
