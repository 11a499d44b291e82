"""Pitch, and the waveform that starts from it, on synthetic vowels whose pitch is known."""

import numpy as np
import pytest

from sonant.audio.griffin_lim import griffin_lim, stft
from sonant.audio.pitch import track_pitch
from sonant.audio.vocoder import roughen, sharpen, vocode


def vowel(low, rate=16_000, lowest_harmonic=1):
    """A second that glides up by a fifth: its frames' magnitudes, and their pitch."""
    hertz, size = np.linspace(low, 1.5 * low, rate), 4 * (rate // 80)
    angle = 2 * np.pi * np.cumsum(hertz) / rate
    harmonics = range(lowest_harmonic, int(rate / 3 / low))
    samples = sum(np.cos(n * angle) / (1 + abs(n * low - 500) / 300) for n in harmonics)
    samples += np.random.default_rng(0).normal(0, 0.05, rate)
    magnitudes = np.abs(stft(samples.astype(np.float32), size))
    return magnitudes, hertz[size // 2 :: size // 4][: len(magnitudes)]


@pytest.mark.parametrize("rate", [8_000, 22_050])
@pytest.mark.parametrize(("low", "lowest_harmonic"), [(70, 1), (110, 3), (200, 1), (380, 1)])
def test_the_pitch_is_found_even_without_its_fundamental(rate, low, lowest_harmonic):
    magnitudes, hertz = vowel(low, rate, lowest_harmonic)
    np.testing.assert_allclose(track_pitch(magnitudes, rate), hertz, rtol=0.02)


def test_noise_and_silence_get_the_pitch_of_their_neighbours():
    magnitudes, hertz = vowel(150)
    noise = np.random.default_rng(0).normal(size=4_000).astype(np.float32)
    magnitudes[20:30], magnitudes[40:50] = np.abs(stft(noise, 800))[:10], 0
    np.testing.assert_allclose(track_pitch(magnitudes, 16_000), hertz, rtol=0.02)


def test_from_pulses_the_harmonics_are_in_step_and_the_magnitudes_nearer():
    (wanted, _), rng = vowel(120), np.random.default_rng(0)
    phases = rng.uniform(0, 2 * np.pi, wanted.shape).astype(np.float32)
    pulses, plain = vocode(wanted, 16_000, rng), griffin_lim(wanted, phases, 8)

    def error(samples):
        return np.linalg.norm((np.abs(stft(samples, 800)) - wanted)[3:-3])

    assert error(pulses) < 0.5 * error(plain)
    assert np.mean(pulses**4) > 1.5 * np.mean(plain**4)


@pytest.mark.parametrize("frames", [1, 5])
def test_silence_stays_silent(frames):
    samples = vocode(np.zeros((frames, 401), np.float32), 16_000, np.random.default_rng(0))
    np.testing.assert_array_equal(samples, np.zeros(200 * (frames + 3)))


def test_roughening_keeps_the_low_harmonics_and_the_mean_level():
    rough = roughen(np.ones((200, 401), np.float32), 16_000, np.random.default_rng(0))
    assert (rough[:, :26] == 1).all()
    assert rough[:, 125:].std() > 0.3
    assert rough.mean() == pytest.approx(1, abs=0.01)


def test_sharpening_raises_peaks_and_leaves_what_is_flat():
    mels = np.full((30, 80), 2, np.float32)
    np.testing.assert_allclose(sharpen(mels), mels, atol=1e-6)
    mels[15, 40] = 3
    assert sharpen(mels)[15, 40] > 3.5
