import io

import av
import numpy as np
import pytest
import scipy.signal
import soundfile

from sonant.audio.encoding import FORMATS, encode, to_flac, to_opus, to_wav


def sweep(sample_rate, seconds=3):
    times = np.arange(seconds * sample_rate) / sample_rate
    return (0.3 * scipy.signal.chirp(times, 150, seconds, 2_000)).astype(np.float32)


@pytest.mark.parametrize("sample_rate", [8_000, 16_000, 44_100])
def test_opus_is_small_and_keeps_time(sample_rate):
    encoded = to_opus(np.split(sweep(sample_rate), [0, 1, 160, 9_999]), sample_rate)
    assert len(encoded) < 3 * 3_000
    with av.open(io.BytesIO(encoded)) as container:
        decoded = np.concatenate([frame.to_ndarray()[0] for frame in container.decode()])
    expected = sweep(48_000)
    assert len(decoded) == pytest.approx(len(expected), abs=48)
    lag = scipy.signal.correlate(decoded, expected).argmax() - (len(expected) - 1)
    assert abs(lag) < 48


def test_opus_is_the_same_however_the_samples_are_cut():
    samples = sweep(16_000, seconds=1)
    assert to_opus(np.array_split(samples, 7), 16_000) == to_opus([samples], 16_000)


@pytest.mark.parametrize("sample_rate", [16_000, 22_050])
@pytest.mark.parametrize(
    ("name", "format", "max_lag_seconds"),
    # ADTS has no field for the encoder's delay of one frame.
    [("mp3", "mp3", 0.001), ("opus", "ogg", 0.001), ("aac", "aac", 0.05)],
)
def test_lossy_formats_keep_the_sound(name, format, max_lag_seconds, sample_rate):
    encoded, again = (encode(sweep(sample_rate), sample_rate, FORMATS[name]) for _ in range(2))
    assert len(encoded) < 3 * 9_000 and encoded == again
    with av.open(io.BytesIO(encoded)) as container:
        assert container.format.name == format
        frames = list(container.decode())
    decoded, rate = np.concatenate([frame.to_ndarray()[0] for frame in frames]), frames[0].rate
    expected = sweep(rate)
    lag = scipy.signal.correlate(decoded, expected).argmax() - (len(expected) - 1)
    assert 0 <= lag <= max_lag_seconds * rate
    assert np.corrcoef(decoded[lag : lag + len(expected)], expected)[0, 1] > 0.95


def test_pcm_is_resampled_and_has_no_header():
    decoded = np.frombuffer(encode(sweep(16_000), 16_000, FORMATS["pcm"]), "<i2") / 32768
    np.testing.assert_allclose(decoded[99:-99], sweep(24_000)[99:-99], atol=1e-3)


@pytest.mark.parametrize("encode", [to_flac, to_wav])
@pytest.mark.parametrize("num_samples", [1, 15, 22_051])
def test_lossless_formats_keep_16_bit_samples_exactly(encode, num_samples):
    pcm = np.random.default_rng(0).integers(-32768, 32768, num_samples, np.int16)
    file = io.BytesIO(encode(pcm / np.float32(32768), 22_050))
    with soundfile.SoundFile(file) as read:
        assert (read.subtype, read.samplerate, read.frames) == ("PCM_16", 22_050, num_samples)
        np.testing.assert_array_equal(read.read(dtype="int16"), pcm)


def test_loud_samples_are_clipped_and_do_not_wrap():
    file = io.BytesIO(to_flac(np.float32([1, 3, -1, -3]), 16_000))
    assert soundfile.read(file, dtype="int16")[0].tolist() == [32767, 32767, -32768, -32768]


def test_no_samples_give_a_header():
    assert to_flac(np.zeros(0, np.float32), 16_000).startswith(b"fLaC")
    assert b"OpusHead" in to_opus([], 16_000)
