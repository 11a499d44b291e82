"""From predicted spectra to a waveform with less buzz than Griffin-Lim alone gives.

A network under an L1 loss predicts averages, which are smoother than any real spectrum, and
Griffin-Lim from random phases leaves the harmonics out of step. Each function mends one of these.
"""

import numpy as np
from jaxtyping import Float, Float32
from scipy import fft
from scipy.ndimage import gaussian_filter1d

from sonant.audio.chunks import Samples
from sonant.audio.griffin_lim import OVERLAP, griffin_lim, stft
from sonant.audio.pitch import track_pitch

Magnitudes = Float[np.ndarray, "frames bins"]

_ITERATIONS = 8
_BREATH = 0.1  # The noise among the pulses, which gives the gaps between harmonics their phases.
# Detail that is narrower than the formants is raised by this share, and fast changes by this.
_FREQUENCY_GAIN, _TIME_GAIN = 0.3, 0.4
_BLUR_SHARE_OF_BANDS, _BLUR_FRAMES = 0.1, 2
# Over this range of hertz, the fluctuation of noise fades in, up to this share.
_NOISY_HZ, _NOISY_SHARE = (500, 2_500), 0.7


def sharpen(mels: Float32[np.ndarray, "frames mels"]) -> Float32[np.ndarray, "frames mels"]:
    """A post-filter for log mels. It makes speech louder too."""
    blurred = gaussian_filter1d(mels, _BLUR_SHARE_OF_BANDS * mels.shape[1], axis=1)
    mels = mels + _FREQUENCY_GAIN * (mels - blurred)
    return mels + _TIME_GAIN * (mels - gaussian_filter1d(mels, _BLUR_FRAMES, axis=0))


def roughen(magnitudes: Magnitudes, sample_rate: int, rng: np.random.Generator) -> Magnitudes:
    """Make the high bands fluctuate as noise does. Held steady, they buzz at the frame rate."""
    size, length = _sizes(magnitudes)
    noise = np.abs(stft(rng.standard_normal(length, np.float32), size))
    shares = np.interp(fft.rfftfreq(size, 1 / sample_rate), _NOISY_HZ, (0, _NOISY_SHARE))
    return magnitudes * (1 + shares.astype(np.float32) * (noise / noise.mean() - 1))


def vocode(magnitudes: Magnitudes, sample_rate: int, rng: np.random.Generator) -> Samples:
    """A few iterations of Griffin-Lim, from the phases of a pulse train at the frames' pitch."""
    size, length = _sizes(magnitudes)
    centres = np.arange(len(magnitudes)) * (size // OVERLAP) + size // 2
    hertz = np.interp(np.arange(length), centres, track_pitch(magnitudes, sample_rate))
    # The sum of the cosines of all the harmonics, in closed form.
    angle, count = np.pi * (np.cumsum(hertz / sample_rate) % 1) + 1e-9, sample_rate // (2 * hertz)
    pulses = (np.sin((2 * count + 1) * angle) / np.sin(angle) - 1) / np.sqrt(2 * count)
    excitation = pulses.astype(np.float32) + _BREATH * rng.standard_normal(length, np.float32)
    return griffin_lim(magnitudes, np.angle(stft(excitation, size)), _ITERATIONS)


def _sizes(magnitudes: Magnitudes) -> tuple[int, int]:
    """The samples in a frame, and under all the frames."""
    size = 2 * (magnitudes.shape[1] - 1)
    return size, (len(magnitudes) + OVERLAP - 1) * (size // OVERLAP)
