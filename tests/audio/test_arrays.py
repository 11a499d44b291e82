import collections

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal

from sonant.audio import convert_samples, resample
from sonant.errors import AudioError, UsageError


@pytest.mark.parametrize(
    ("convert", "tolerance"),
    [
        (lambda x: x, 0),
        (lambda x: x.astype(np.float64), 0),
        (lambda x: x.astype(np.float16), 1e-3),
        (lambda x: x.tolist(), 0),
        (lambda x: (x * 2**7).astype(np.int8), 1e-2),
        (lambda x: (x * 2**7 + 2**7).astype(np.uint8), 1e-2),
        (lambda x: (x * 2**15).astype(np.int16), 1e-4),
        (lambda x: (x * 2**15).astype(">i2"), 1e-4),
        (lambda x: (x * 2**15).astype(np.int32), 1e-4),
        (lambda x: (x * 2**15).astype(np.int16).tolist(), 1e-4),
        (lambda x: (x * 2**31).astype(np.int32), 1e-6),
        (lambda x: (x * 2**31).astype(np.int64), 1e-6),
    ],
)
def test_every_type_has_the_same_scale(sound, convert, tolerance):
    samples = convert_samples(convert(sound(0.1)), 16000, 16000)
    assert samples.dtype == np.float32
    assert_allclose(samples, sound(0.1), rtol=0, atol=tolerance)


@pytest.mark.parametrize(
    ("gains", "level"), [((1,), 1), ((1, 1), 1), ((1, -1), 1), ((0, 1), 0.5), ((1, -1, -1, 1), 1)]
)
def test_both_axis_orders_give_the_signal(sound, gains, level):
    channels = np.outer(gains, sound(0.1))
    for array in (channels, channels.T, channels[None]):
        assert_allclose(convert_samples(array, 16000, 16000), level * sound(0.1), atol=1e-6)


def test_the_array_of_the_caller_is_left_alone(sound):
    original = sound(0.1)
    assert not np.shares_memory(convert_samples(original, 16000, 16000), original)


@pytest.mark.parametrize("shape", [(0,), (0, 2), (2, 0), (1,), (1, 1)])
def test_tiny_arrays_give_tiny_results(shape):
    assert convert_samples(np.zeros(shape), 8000, 16000).shape == (2 * np.prod(shape),)


@pytest.mark.parametrize("rate", [None, 0, -16000, 16, 44.1, 10**9, np.nan, "16000", True])
def test_a_missing_or_absurd_rate_is_refused(rate):
    with pytest.raises(UsageError, match=r"sample_rate.*Hz"):
        convert_samples(np.zeros(100), rate, 16000)


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        ([0.0, np.nan], "NaN"),
        (np.array([[0.0, 0.0, 0.0], [0.0, np.inf, 0.0]]), "NaN"),
        ([0.0, 1e300], "infinity"),
        (np.zeros(10, complex), "integers or floats"),
        (np.zeros(10, bool), "integers or floats"),
        (b"\0\1\0\1", "frombuffer"),
        (None, "integers or floats"),
        ([0.0, [0.0]], "do not form an array"),
        ([[0.0, 0.0], [0.0]], "numpy.concatenate"),
        ([[0.0, 0.0, 0.0], [0.0, 0.0, 0.0]], "numpy.stack"),
        ((np.zeros(100), np.zeros(100)), "not one waveform"),
        (collections.deque([np.zeros(100), np.zeros(100)]), "not one waveform"),
        (0.5, "not a waveform"),
        (np.zeros((2, 2, 100)), "not a waveform"),
        (np.zeros((80, 300)), "more than 64 channels"),
    ],
)
def test_what_is_not_a_waveform_is_refused(array, cause):
    with pytest.raises(AudioError, match=cause):
        convert_samples(array, 16000, 16000)


@pytest.mark.parametrize("from_rate", [8000, 22050, 44100, 48000, 16000 * 0.9, 16000 * 1.1])
def test_resampling_agrees_with_scipy(from_rate):
    rng = np.random.default_rng(0)
    times = np.arange(round(from_rate)) / from_rate
    tones = np.sin(2 * np.pi * np.outer(times, rng.uniform(100, 3000, 20))).mean(axis=1)
    expected = signal.resample_poly(tones, 16000, round(from_rate))
    assert_allclose(resample(tones, from_rate, 16000)[400:-400], expected[400:-400], atol=2e-3)


def test_resampling_removes_what_would_alias():
    whistle = np.sin(2 * np.pi * 10000 * np.arange(48000) / 48000)
    assert np.abs(resample(whistle, 48000, 16000)[400:-400]).max() < 1e-4


def test_equal_rates_change_nothing(sound):
    assert_array_equal(resample(sound(0.1), np.int64(16000), 16000.0), sound(0.1))
