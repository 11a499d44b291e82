"""How loud a recording is from moment to moment, and where nothing happens in it."""

import numpy as np
from jaxtyping import Bool, Float32
from numpy.lib.stride_tricks import sliding_window_view

_PART_SECONDS = 0.01
_FLOOR_DECIBELS = -140
# Silence is a level that stays within a narrow range for longer than any syllable or sung note.
_SILENCE_SECONDS = 3.0
_SILENCE_DECIBELS = 3.0
_SMOOTHING_SECONDS = 0.1
# A model may put a word's first or last token a little outside its sound.
_SPARED_SECONDS = 0.5


def measure_levels(
    samples: Float32[np.ndarray, " samples"], sample_rate: int, stride: int, num_frames: int
) -> Float32[np.ndarray, "frames parts"]:
    """Decibels in each 10 ms or so of each frame, with the treble raised as consonants need."""
    parts = max(1, round(stride / sample_rate / _PART_SECONDS))
    slopes = np.diff(samples, prepend=samples[:1]).astype(np.float64)
    energy = np.r_[0, np.cumsum(slopes**2)]
    edges = (np.arange(num_frames * parts + 1) * stride // parts).clip(max=len(samples))
    power = np.diff(energy[edges]) / np.diff(edges).clip(1)
    levels = 10 * np.log10(power + 10 ** (_FLOOR_DECIBELS / 10))
    return levels.reshape(num_frames, parts).astype(np.float32)


def find_silence(
    levels: Float32[np.ndarray, "frames parts"], frame_seconds: float
) -> Bool[np.ndarray, " frames"]:
    """The frames of long, steady stretches: zeros, hiss or hum, however loud."""
    length, smoothing, spared = (
        max(1, round(seconds / frame_seconds))
        for seconds in (_SILENCE_SECONDS, _SMOOTHING_SECONDS, _SPARED_SECONDS)
    )
    if len(levels) < length + smoothing:
        return np.zeros(len(levels), bool)
    smooth = sliding_window_view(levels.mean(axis=1), smoothing).mean(axis=1)
    steady = np.ptp(sliding_window_view(smooth, length), axis=1) < _SILENCE_DECIBELS
    busy = np.convolve(steady, np.ones(length + smoothing - 1)) == 0
    return np.convolve(busy, np.ones(2 * spared + 1), "same") == 0
