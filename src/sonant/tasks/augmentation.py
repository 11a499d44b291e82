"""Varying how a recording begins and ends, as push-to-talk and noise gates do to live audio."""

import numpy as np
from jaxtyping import Float32

from sonant.audio.loudness import find_sound

_MOST_GATED_DECIBELS = 40


def vary_edges(
    samples: Float32[np.ndarray, " samples"],
    sample_rate: int,
    share: float,
    rng: np.random.Generator,
) -> Float32[np.ndarray, " samples"]:
    """With a chance of `share`, the quiet at each end is cut off or softened."""
    if (sound := find_sound(samples, sample_rate)) is None:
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

    before, middle, after = np.split(samples, sound)
    return np.concatenate([varied(before), middle, varied(after)])
