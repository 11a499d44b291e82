"""Cutting a recording of any length at its pauses, into chunks that are recognised apart.

Lengths and places are in the detector's steps of 10 ms, unless they are called samples.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from sonant.audio.chunks import Samples, cut_chunks
from sonant.audio.loudness import measure_levels
from sonant.recognition.vad import (
    DOUBTFUL,
    STEPS_PER_SECOND,
    Probabilities,
    find_regions,
    samples_per_step,
    score_windows,
)

_LONGEST = 3_000
# A long pause always ends a chunk. A shorter one does too, since the speaker or the room may change
# there, but only once the chunk is long enough to tell its language by.
_LONG_PAUSE, _PAUSE, _ENOUGH = 200, 70, 400
# Speech with no such pause is cut at its best one, which is at least this far from either end.
_SHORTEST, _SHORTEST_REST = 1_000, 300
# Faint first and last sounds lie outside the detector's regions.
_MARGIN = 30
# A pause is judged by the levels this far to each side, so that it is both deep and long.
_REACHES = (10, 40)
# Levels further below the peak are all alike, and detected speech counts as this much louder.
_RANGE_DECIBELS, _SPEECH_DECIBELS = 60, 20
# How far ahead a cut is chosen from.
_HORIZON = _LONGEST + _SHORTEST_REST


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

    @property
    def stop(self) -> int:
        return self.start + len(self.samples)


def cut_at_pauses(
    blocks: Iterable[Samples], sample_rate: int, *, vad: bool
) -> Iterator[SpeechChunk]:
    """Chunks that hold every sample once, in order. There is always one, which may be empty.

    With `vad`, those without speech are marked as skipped. Without it, a recording of up to 30 s is
    one chunk, and a longer one is cut at its quietest places. Memory does not grow with the
    recording, and the blocks' sizes make no difference.
    """
    step = samples_per_step(sample_rate)
    windows = score_windows(blocks, sample_rate) if vad else _all_speech(blocks, step)
    held, scores, start = np.zeros(0, np.float32), np.zeros(0, np.float32), 0
    while True:
        while len(scores) <= _HORIZON and (window := next(windows, None)):
            held, scores = np.concatenate([held, window[0]]), np.concatenate([scores, window[1]])
        count, is_skipped = _next_chunk(held, scores[:_HORIZON], step=step)
        size = len(held) if count == len(scores) else count * step
        is_last = size >= len(held)
        speech = scores[:count] if vad else None
        # A view would keep all of `held` alive while the chunk waits for its batch.
        yield SpeechChunk(held[:size].copy(), start, is_last, is_skipped, speech)
        if is_last:
            return
        held, scores, start = held[size:], scores[count:], start + size


def _all_speech(blocks: Iterable[Samples], step: int) -> Iterator[tuple[Samples, Probabilities]]:
    for samples, _, _ in cut_chunks(blocks, _SHORTEST * step):
        yield samples, np.ones(-(-len(samples) // step), np.float32)


def _next_chunk(samples: Samples, scores: Probabilities, *, step: int) -> tuple[int, bool]:
    """The length of the chunk that these samples start with, and whether it is skipped."""
    starts, stops = find_possible_speech(scores).T
    if not len(starts) or starts[0] > 2 * _MARGIN:
        return min(int(starts[0]) - _MARGIN if len(starts) else len(scores), _LONGEST), True
    gaps = np.r_[starts[1:], len(scores) + _LONG_PAUSE] - stops
    last = np.argmax(gaps >= np.where(stops < _ENOUGH, _LONG_PAUSE, _PAUSE))
    stop = int(stops[last]) + _MARGIN
    stop = len(scores) if len(scores) - stop <= _MARGIN else stop
    if stop <= _LONGEST:
        return stop, False
    stop = min(stop, len(scores)) - _SHORTEST_REST
    within = samples[_SHORTEST * step : stop * step]
    return _SHORTEST + _quietest(within, step, scores[_SHORTEST:stop]), False


def find_possible_speech(probabilities: Probabilities) -> Int[np.ndarray, "regions 2"]:
    """The regions that a recogniser gets. They include doubtful ones, which it can still reject."""
    return find_regions(probabilities, *DOUBTFUL)


def find_pause(samples: Samples, sample_rate: int, speech: Probabilities | None = None) -> int:
    """The sample at which a stretch is best cut: the middle of its longest, quietest pause."""
    step = samples_per_step(sample_rate)
    return step * _quietest(samples, step, speech)


def _quietest(samples: Samples, step: int, speech: Probabilities | None) -> int:
    if not (count := len(samples) // step):
        return 0
    levels = measure_levels(samples, step * STEPS_PER_SECOND, step, count).ravel()
    cost = levels.clip(levels.max() - _RANGE_DECIBELS)
    if speech is not None:
        cost = cost + _SPEECH_DECIBELS * speech[:count]
    # What lies outside the stretch is unknown, and so counts as its loudest.
    cost -= cost.max()
    smoothed = (
        np.convolve(cost, np.hanning(2 * reach + 1) / reach)[reach:-reach] for reach in _REACHES
    )
    return int(np.sum(list(smoothed), axis=0).argmin())
