"""Noise and reverberation, against their definitions."""

import numpy as np
import pytest

from sonant.tasks.augmentation import Augmentation, Sounds, add_noise, reverberate

SPEECH, NOISE = np.random.default_rng(0).normal(0, 0.1, (2, 4_000)).astype(np.float32)


def snr(noisy):
    return 10 * np.log10(np.square(SPEECH).sum() / np.square(noisy - SPEECH).sum())


def test_a_short_noise_is_repeated_from_its_start_at_the_ratio():
    noisy = add_noise(SPEECH, 50 * NOISE[:1_000], 5, start=300)
    assert snr(noisy) == pytest.approx(5, abs=1e-3)
    expected = np.tile(np.roll(NOISE[:1_000], -300), 4)
    assert np.corrcoef(noisy - SPEECH, expected)[0, 1] > 0.9999


def test_the_quiet_part_of_a_noise_is_not_blown_up_and_silence_adds_nothing():
    assert snr(add_noise(SPEECH, np.concatenate([NOISE / 1_000, NOISE]), 0)) > 50
    np.testing.assert_array_equal(add_noise(SPEECH, 0 * NOISE, 0), SPEECH)
    assert not add_noise(0 * SPEECH, NOISE, 0).any()


def test_reverberation_keeps_the_timing_and_the_power():
    impulse = np.zeros(500, np.float32)
    impulse[[200, 260]] = -0.2, 0.1
    expected = -SPEECH + 0.5 * np.pad(SPEECH, (60, 0))[:-60]
    expected *= np.linalg.norm(SPEECH) / np.linalg.norm(expected)
    np.testing.assert_allclose(reverberate(SPEECH, impulse), expected, atol=1e-5)


def test_a_draw_follows_from_the_seed_the_epoch_and_the_id():
    def noisy(seed, id, epoch, share=1):
        draw = Augmentation(Sounds(1, lambda _: NOISE, share), None, (5, 15), seed).draw(id, epoch)
        return draw and draw(SPEECH)

    keys = (0, "a", 0), (0, "a", 0), (1, "a", 0), (0, "b", 0), (0, "a", 1)
    assert len({noisy(*key).tobytes() for key in keys}) == 4
    ratios = [snr(x) for n in range(1_000) if (x := noisy(0, str(n), 0, share=0.3)) is not None]
    assert 250 < len(ratios) < 350
    assert 4.99 < min(ratios) < 5.2 and 14.8 < max(ratios) < 15.01
