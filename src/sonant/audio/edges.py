"""Varying how a recording begins and ends, as push-to-talk and noise gates do to live audio."""

import numpy as np
from jaxtyping import Float32

from sonant.audio.loudness import measure_levels

# Sound is this far above the quietest tenth of a recording, and this near its peak.
_ABOVE_NOISE_DECIBELS, _BELOW_PEAK_DECIBELS = 10, 35
_MOST_GATED_DECIBELS = 40


def vary_edges(
    samples: Float32[np.ndarray, " samples"],
    sample_rate: int,
    share: float,
    rng: np.random.Generator,
) -> Float32[np.ndarray, " samples"]:
    """With a chance of `share`, the quiet at each end is cut off or softened."""
    stride = sample_rate // 100
    levels = measure_levels(samples, sample_rate, stride, len(samples) // stride).ravel()
    if not len(levels):
        return samples
    least = max(
        np.quantile(levels, 0.1) + _ABOVE_NOISE_DECIBELS, levels.max() - _BELOW_PEAK_DECIBELS
    )
    if not len(sound := np.flatnonzero(levels > least)):
        return samples

    def varied(quiet: np.ndarray) -> np.ndarray:
        draw, decibels = rng.random(), rng.uniform(0, _MOST_GATED_DECIBELS)
        return (
            quiet
            if draw >= share
            else quiet[:0]
            if draw < share / 2
            else quiet * 0.1 ** (decibels / 20)
        )

    before, middle, after = np.split(samples, [sound[0] * stride, (sound[-1] + 1) * stride])
    return np.concatenate([varied(before), middle, varied(after)])
