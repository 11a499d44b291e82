"""Levels over time, and what follows from them: trimming, and finding silence."""

import numpy as np
from jaxtyping import Bool, Float32
from numpy.lib.stride_tricks import sliding_window_view

from sonant.audio.chunks import Samples
from sonant.errors import AudioError

_PART_SECONDS = 0.01
_FLOOR_DECIBELS = -140
# Silence is a level that stays within a narrow range for longer than any syllable.
_SILENCE_SECONDS = 3.0
_SILENCE_DECIBELS = 4.5
_SMOOTHING_SECONDS = 0.2
_BAND_EDGES_HZ = (100, 700, 1_500, 3_000, 6_000)
# Silence keeps this far from sound, since a model may put a token a little outside its word.
_MARGIN_SECONDS = 0.5
# Sound is this far above the quietest tenth of a recording, and this near its peak.
_ABOVE_NOISE_DECIBELS, _BELOW_PEAK_DECIBELS = 10, 35
# The quiet ends of words, such as a final "f", lie outside what counts as sound.
_BEFORE_SECONDS, _AFTER_SECONDS = 0.04, 0.08
_TARGET_RMS = 0.07  # -23 dB of full scale leaves room for peaks.


def measure_levels(
    samples: Samples, sample_rate: int, stride: int, num_frames: int, *, emphasize: bool = True
) -> Float32[np.ndarray, "frames parts"]:
    """Decibels in each 10 ms or so of each frame, with pre-emphasis so that consonants count."""
    parts = max(1, round(stride / sample_rate / _PART_SECONDS))
    signal = np.diff(samples, prepend=samples[:1]) if emphasize else samples
    energy = np.r_[0, np.cumsum(signal.astype(np.float64) ** 2)]
    edges = (np.arange(num_frames * parts + 1) * stride // parts).clip(max=len(samples))
    power = np.diff(energy[edges]) / np.diff(edges).clip(1)
    return _decibels(power).reshape(num_frames, parts).astype(np.float32)


def find_sound(samples: Samples, sample_rate: int) -> tuple[int, int] | None:
    """The samples at which the first sound of a clip starts and its last ends, if it has any."""
    stride = sample_rate // 100
    levels = measure_levels(samples, sample_rate, stride, len(samples) // stride).ravel()
    if not len(levels):
        return None
    least = max(
        np.quantile(levels, 0.1) + _ABOVE_NOISE_DECIBELS, levels.max() - _BELOW_PEAK_DECIBELS
    )
    sound = np.flatnonzero(levels > least)
    return (sound[0] * stride, (sound[-1] + 1) * stride) if len(sound) else None


def trim_and_normalize(samples: Samples, sample_rate: int) -> Samples:
    """Trim the silence at both ends, and normalise the rest to a fixed root mean square.

    Raises:
        AudioError: Nothing in it stands out from its noise.
    """
    if (sound := find_sound(samples, sample_rate)) is None:
        raise AudioError("It is silent.")
    start = max(0, sound[0] - round(_BEFORE_SECONDS * sample_rate))
    speech = samples[start : sound[1] + round(_AFTER_SECONDS * sample_rate)]
    speech = speech - speech.mean()
    return speech * (_TARGET_RMS / float(speech.std(dtype=np.float64)))


def find_silence(
    samples: Samples, sample_rate: int, stride: int, num_frames: int
) -> Bool[np.ndarray, " frames"]:
    """The frames of long, steady stretches: zeros, hiss or hum, however loud.

    Each band is judged alone, since speech under loud noise stands out of it in only one or two.
    """
    length, smoothing, margin = (
        max(1, round(seconds * sample_rate / stride))
        for seconds in (_SILENCE_SECONDS, _SMOOTHING_SECONDS, _MARGIN_SECONDS)
    )
    if num_frames < length + smoothing:
        return np.zeros(num_frames, bool)
    # The last frames repeat the last whole window, since any padding would put a click into a hum.
    starts = (np.arange(num_frames) * stride).clip(max=len(samples) - 2 * stride)
    frames = sliding_window_view(samples, 2 * stride)[starts]
    spectra = np.fft.rfft(frames * np.hanning(2 * stride)) / stride
    band = np.digitize(np.fft.rfftfreq(2 * stride, 1 / sample_rate), _BAND_EDGES_HZ)
    power = np.stack(
        [(np.abs(spectra[:, band == n]) ** 2).sum(axis=1) for n in range(1, len(_BAND_EDGES_HZ))]
    )
    levels = _decibels(sliding_window_view(power, smoothing, axis=1).mean(axis=2))
    ranges = np.ptp(sliding_window_view(levels, length, axis=1), axis=2)
    steady = (ranges < _SILENCE_DECIBELS).all(axis=0)
    busy = np.convolve(steady, np.ones(length + smoothing - 1)) == 0
    return np.convolve(busy, np.ones(2 * margin + 1), "same") == 0


def is_silent(samples: Samples, sample_rate: int) -> bool:
    """Whether a clip is steady throughout. One that is too short to tell is looped first."""
    stride = round(2 * _PART_SECONDS * sample_rate)
    looped = np.resize(samples, max(len(samples), round((_SILENCE_SECONDS + 1) * sample_rate)))
    return bool(find_silence(looped, sample_rate, stride, len(looped) // stride).all())


def _decibels(power: np.ndarray) -> np.ndarray:
    return 10 * np.log10(power + 10 ** (_FLOOR_DECIBELS / 10))
