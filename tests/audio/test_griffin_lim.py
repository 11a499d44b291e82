import numpy as np
import pytest
import torch

from sonant.audio.griffin_lim import griffin_lim

RATE = 16_000
TIME = np.arange(RATE // 2) / RATE
GLIDE = sum(np.sin(2 * np.pi * n * (150 * TIME + 60 * TIME**2)) / n for n in range(1, 9)) / 4


def magnitudes(samples):
    samples, window = torch.tensor(samples, dtype=torch.float32), torch.hann_window(800)
    spectra = torch.stft(samples, 800, 200, window=window, center=False, return_complex=True)
    return spectra.abs().T.numpy()


def test_the_waveform_has_the_magnitudes_that_pytorch_finds_in_the_original():
    wanted = magnitudes(GLIDE)
    phases = np.random.default_rng(0).uniform(0, 2 * np.pi, wanted.shape).astype(np.float32)

    def error(iterations):
        found = magnitudes(griffin_lim(wanted, phases, iterations))
        return np.linalg.norm((found - wanted)[3:-3]) / np.linalg.norm(wanted[3:-3])

    assert error(32) < 0.1 < 0.4 < error(0)


@pytest.mark.parametrize("frames", [1, 5])
def test_silence_stays_silent(frames):
    samples = griffin_lim(np.zeros((frames, 401)), np.zeros((frames, 401), np.float32), 4)
    np.testing.assert_array_equal(samples, np.zeros(200 * (frames + 3)))
