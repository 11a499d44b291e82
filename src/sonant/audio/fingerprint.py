"""An acoustic fingerprint of a clip, which finds its duplicates in any encoding."""

import numpy as np
from jaxtyping import Float32
from numpy.lib.stride_tricks import sliding_window_view

FRAMES_PER_SECOND = 50
# Within the band of a telephone, which every codec keeps.
_BAND_EDGES_HZ = np.geomspace(250, 3_400, 13)
# Corpora are often stored with speed-perturbed copies. The bands are moved by each of these.
SPEEDS = (1.0, 0.9, 1.1)
_TIMES = 24
_RANGE_DECIBELS = 35
SIZE = _TIMES * (len(_BAND_EDGES_HZ) - 1)


def band_powers(
    samples: Float32[np.ndarray, " samples"], sample_rate: int
) -> Float32[np.ndarray, "frames speeds bands"]:
    """The power in each band, in a frame for each 20 ms that has begun."""
    stride = sample_rate // FRAMES_PER_SECOND
    count = -(-len(samples) // stride)
    padded = np.pad(samples.astype(np.float64), (stride, (count + 2) * stride - len(samples)))
    frames = sliding_window_view(padded, 3 * stride)[::stride][:count]
    power = np.abs(np.fft.rfft(frames * np.hanning(3 * stride))) ** 2
    # A frequency that lies on an edge is shared between the two bands.
    edges = np.outer(SPEEDS, _BAND_EDGES_HZ) * 3 * stride / sample_rate
    below = (edges[..., None] + 0.5 - np.arange(power.shape[1])).clip(0, 1)
    powers = np.tensordot(power, np.diff(below, axis=1), (1, 2))
    return powers.clip(max=1e30).astype(np.float32)


def fingerprint(
    powers: Float32[np.ndarray, "frames speeds bands"],
) -> Float32[np.ndarray, "speeds size"]:
    """A unit vector for each speed, or zeros for silence.

    If two clips are duplicates, a vector of one has a dot product near 1 with the other's first.
    """
    return np.stack([_at_one_speed(each) for each in powers.swapaxes(0, 1)])


def _at_one_speed(powers: Float32[np.ndarray, "frames bands"]) -> Float32[np.ndarray, " size"]:
    """The spectrogram, sampled around the clip's centre of energy.

    So neither gain nor a codec's delay and padding change it. The mean of each band and of each
    time is removed: that leaves what differs even between two readings of a word by one speaker.
    """
    weights = powers.sum(axis=1, dtype=np.float64) ** 0.25
    if np.count_nonzero(weights) < 2:
        return np.zeros(SIZE, np.float32)
    weights = (weights - 0.15 * weights.max()).clip(0)
    frames = np.arange(len(powers))
    centre = np.average(frames, weights=weights)
    spread = max(np.sqrt(np.average((frames - centre) ** 2, weights=weights)), 1)
    times, step = np.linspace(centre - 2 * spread, centre + 2 * spread, _TIMES, retstep=True)
    windows = (1 - np.abs(frames - times[:, None]) / max(step, 1)).clip(0)
    levels = np.log1p(powers / powers.max() * 10 ** (_RANGE_DECIBELS / 10))
    patch = windows @ levels
    patch -= patch.mean(axis=0)
    patch -= patch.mean(axis=1, keepdims=True)
    return (patch / (np.linalg.norm(patch) or 1)).ravel().astype(np.float32)
