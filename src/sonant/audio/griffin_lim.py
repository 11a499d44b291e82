"""A waveform from the magnitudes of its frames, by fast Griffin-Lim (Perraudin et al., 2013)."""

import numpy as np
from jaxtyping import Complex64, Float, Float32
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft  # Its float32 forward transform is several times as fast as NumPy's.

OVERLAP = 4
"""The number of hops in a frame."""

_MOMENTUM = 0.99
_HANN_POWER = 1.5  # The sum of the squares of the Hann windows that overlap.


def hann(size: int) -> Float32[np.ndarray, " size"]:
    return np.hanning(size + 1)[:-1].astype(np.float32)


def stft(
    samples: Float32[np.ndarray, " samples"], size: int
) -> Complex64[np.ndarray, "frames bins"]:
    """The spectra of all the whole frames of that size."""
    return fft.rfft(sliding_window_view(samples, size)[:: size // OVERLAP] * hann(size))


def griffin_lim(
    magnitudes: Float[np.ndarray, "frames bins"],
    phases: Float32[np.ndarray, "frames bins"],
    iterations: int,
) -> Float32[np.ndarray, " samples"]:
    """The samples under all the frames, from the start of the first to the end of the last.

    It starts from `phases`, in radians.
    """
    magnitudes = magnitudes.astype(np.float32)
    window = hann(2 * (magnitudes.shape[1] - 1))
    spectra = magnitudes * np.exp(1j * phases)
    before, gain = np.zeros_like(spectra), np.empty_like(magnitudes)
    for _ in range(iterations):
        consistent = stft(_overlap_add(spectra, window), len(window))
        # In place, since fresh arrays of this size cost more than the transforms.
        spectra, before = before, consistent
        spectra *= -_MOMENTUM / (1 + _MOMENTUM)
        spectra += consistent
        np.maximum(np.abs(spectra, out=gain), 1e-12, out=gain)
        spectra *= np.divide(magnitudes, gain, out=gain)
    return _overlap_add(spectra, window)


def _overlap_add(spectra: Complex64[np.ndarray, "frames bins"], window: np.ndarray) -> np.ndarray:
    hops = fft.irfft(spectra).reshape(len(spectra), OVERLAP, -1)
    hops *= window.reshape(OVERLAP, -1) / _HANN_POWER
    samples = np.zeros((len(hops) + OVERLAP - 1, hops.shape[2]), np.float32)
    for number in range(OVERLAP):
        samples[number : number + len(hops)] += hops[:, number]
    return samples.ravel()
