"""The pitch of speech, from the autocorrelation of its frames (Boersma, 1993)."""

import numpy as np
from jaxtyping import Float
from scipy import fft, ndimage

from sonant.audio.griffin_lim import hann

MIN_HZ, MAX_HZ = 55, 700

# Without a cost for each octave down, twice the period would score as well as the period.
_OCTAVE_COST = 0.06
_VOICED = 0.6
_QUIETEST = 1e-3  # Of the power of the loudest frame.
# A frame's pitch lies within this many octaves of its utterance's median.
_RANGE_OCTAVES = 0.8
# Below this lies hum. Above, the harmonics are too weak or unsteady to help.
_BAND_HZ = 45, 2_000
_UNVOICED_HZ = 120.0


def track_pitch(
    magnitudes: Float[np.ndarray, "frames bins"], sample_rate: int
) -> Float[np.ndarray, " frames"]:
    """Hertz, for the Hann-windowed frames of one utterance. Unvoiced ones are interpolated."""
    size = 2 * (magnitudes.shape[1] - 1)
    hertz = fft.rfftfreq(size, 1 / sample_rate)
    power = np.square(magnitudes) * ((_BAND_HZ[0] < hertz) & (hertz < _BAND_HZ[1]))
    correlation, of_window = fft.irfft(power), fft.irfft(np.abs(fft.rfft(hann(size))) ** 2)
    lags, energy = np.arange(sample_rate // MAX_HZ, sample_rate // MIN_HZ + 2), correlation[:, :1]
    strength = correlation[:, lags] / (energy + 1e-12) * (of_window[0] / of_window[lags])
    before, middle, after = strength[:, :-2], strength[:, 1:-1], strength[:, 2:]
    is_peak = (middle > before) & (middle >= after) & (middle > _VOICED)
    is_peak &= energy > _QUIETEST * energy.max(initial=0)
    # The top of the parabola through a peak and its neighbours.
    periods = lags[1:-1] + np.where(is_peak, after - before, 0) / np.maximum(
        2 * (2 * middle - before - after), 1e-12
    )
    octaves = np.log2(sample_rate / periods)
    scores = np.minimum(middle, 1) + _OCTAVE_COST * octaves

    def best(allowed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        voiced = np.flatnonzero(allowed.any(axis=1))
        return voiced, octaves[voiced, np.where(allowed, scores, -np.inf)[voiced].argmax(axis=1)]

    voiced, found = best(is_peak)
    if not len(voiced):
        return np.full(len(magnitudes), _UNVOICED_HZ)
    typical = np.quantile(found, 0.5, method="nearest")
    voiced, found = best(is_peak & (np.abs(octaves - typical) < _RANGE_OCTAVES))
    found = ndimage.median_filter(found, 3, mode="nearest")
    return np.exp2(np.interp(np.arange(len(magnitudes)), voiced, found))
