import numpy as np
import pytest

from sonant.audio.loudness import trim_and_normalize
from sonant.errors import AudioError

RATE = 16_000
TIME = np.arange(RATE // 2) / RATE
GLIDE = sum(np.sin(2 * np.pi * n * (150 * TIME + 60 * TIME**2)) / n for n in range(1, 9)) / 4


@pytest.mark.parametrize(("gain", "before", "after"), [(0.02, 0.3, 2), (2, 1, 0.3)])
def test_neither_loudness_nor_silence_changes_the_trimmed_speech(gain, before, after):
    def trimmed(gain, *seconds):
        padded = np.pad(GLIDE, [round(each * RATE) for each in seconds]).astype(np.float32)
        return trim_and_normalize(gain * padded, RATE)

    np.testing.assert_allclose(trimmed(gain, before, after), trimmed(1, 0.5, 0.5), atol=1e-5)
    assert 0.5 < len(trimmed(gain, before, after)) / RATE < 0.65


@pytest.mark.parametrize("length", [0, 10, RATE])
@pytest.mark.parametrize("level", [0, 0.01])
def test_a_recording_of_nothing_is_refused(length, level):
    hiss = np.random.default_rng(0).normal(0, level, length).astype(np.float32)
    with pytest.raises(AudioError, match="silent"):
        trim_and_normalize(hiss, RATE)
