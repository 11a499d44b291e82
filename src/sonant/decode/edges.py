"""Where words begin and end, given where a CTC model emitted them.

A model emits a token as a short spike, so a word's spikes start late and end early. Between two
words in running speech, the edge is put near the middle of the gap. Beside a pause, the word is
followed until its sound has died away. The constants were fitted, for the default model, to the
Montreal Forced Aligner's times for 40 utterances of LibriSpeech.
"""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

# A longer gap between spikes may hold a pause.
_PAUSE_SECONDS = 0.19
_JOIN_SHIFT_SECONDS = -0.01
# A sound has died away once it is this near the level of the pause, or this far below the word.
_ABOVE_PAUSE_DECIBELS, _BELOW_WORD_DECIBELS = 6.0, 50.0
_NEARBY_SECONDS = 0.6


class _Side(NamedTuple):
    """An edge lies `base + share * sound` seconds outside its spike, for `sound` up to `most`."""

    base: float
    share: float
    most: float


_START, _END = _Side(0.04, 1.0, 0.2), _Side(0.07, 0.6, 0.3)


class Timeline(NamedTuple):
    """What turns frames into seconds.

    Attributes:
        levels: In decibels.
        offset: Is added to all times.
        lag_frames: How long after a sound a streaming model writes it.
    """

    frame_seconds: float
    duration: float
    levels: Float[np.ndarray, "frames parts"]
    offset: float = 0
    lag_frames: int = 0


def word_times(spans: Int[np.ndarray, "words 2"], timeline: Timeline) -> list[list[float]]:
    """A start and an end for each word's first and last frames: in order, and within the audio."""
    if not len(spans):
        return []
    firsts, stops = (spans.T - timeline.lag_frames).clip(0)
    starts, ends = np.stack([firsts, np.maximum(stops, firsts + 1)]) * timeline.frame_seconds
    # Gap n lies before word n, and the last one after them all.
    lefts, rights = np.r_[0, ends], np.r_[starts, timeline.duration]
    joins = (lefts + rights) / 2 + _JOIN_SHIFT_SECONDS
    times = np.stack([joins, joins], axis=1)
    is_pause = rights - lefts > _PAUSE_SECONDS
    is_pause[[0, -1]] = True
    levels, step = timeline.levels.ravel(), timeline.frame_seconds / timeline.levels.shape[1]
    for n in np.flatnonzero(is_pause).tolist():
        left, right = round(lefts[n] / step), round(rights[n] / step)
        end = lefts[n] + _reach(levels, left, right, step, _END)
        start = rights[n] - _reach(
            levels[::-1], len(levels) - right, len(levels) - left, step, _START
        )
        times[n] = (end + start) / 2 if end > start and 0 < n < len(spans) else (end, start)
    ordered = np.maximum.accumulate(times.ravel()[1:-1]).clip(0, timeline.duration)
    last = math.floor(round((timeline.offset + timeline.duration) * 1000, 6)) / 1000
    return (ordered + timeline.offset).round(3).clip(max=last).reshape(-1, 2).tolist()


def _reach(levels: np.ndarray, first: int, stop: int, step: float, side: _Side) -> float:
    """How far a word that is emitted up to level `first` reaches into the gap that follows."""
    first, nearby = max(first, 0), round(_NEARBY_SECONDS / step)
    word, gap = (
        levels[max(0, first - nearby // 2) : first],
        levels[first : min(stop, first + nearby)],
    )
    if len(gap) < 3 or not len(word):
        return side.base
    smooth = np.convolve(gap, np.ones(3) / 3, "valid")
    pause = np.sort(smooth)[len(smooth) // 5]
    is_quiet = smooth <= max(pause + _ABOVE_PAUSE_DECIBELS, word.max() - _BELOW_WORD_DECIBELS)
    return side.base + side.share * min(float(is_quiet.argmax()) * step, side.most)
