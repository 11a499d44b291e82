import struct
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose, assert_array_equal

from sonant.audio import convert_samples, read_audio
from sonant.errors import AudioError


@pytest.mark.parametrize(
    ("name", "subtype"),
    [
        ("a.flac", "PCM_16"),
        ("a.flac", "PCM_24"),
        ("a.wav", "PCM_U8"),
        ("a.wav", "PCM_16"),
        ("a.wav", "PCM_32"),
        ("a.wav", "FLOAT"),
        ("a.wav", "DOUBLE"),
        ("a.wav", "ULAW"),
        ("a.aiff", "PCM_S8"),
        ("a.caf", "PCM_16"),
        ("a.w64", "PCM_16"),
    ],
)
def test_lossless_samples_equal_soundfile(tmp_path, sound, name, subtype):
    soundfile.write(tmp_path / name, sound(5), 16000, subtype)
    samples = read_audio(tmp_path / name, 16000)
    assert samples.dtype == np.float32
    assert_array_equal(samples, soundfile.read(tmp_path / name, dtype="float32")[0])


@pytest.mark.parametrize("num_samples", [1, 399, 400, 65536, 65537])
def test_every_length_is_read_whole(tmp_path, sound, num_samples):
    expected = sound(5)[:num_samples]
    soundfile.write(tmp_path / "a.wav", expected, 16000, "FLOAT")
    assert_array_equal(read_audio(tmp_path / "a.wav", 16000), expected)


@pytest.mark.parametrize("rate", [8000, 22050, 44100, 48000, 192000])
def test_a_tone_is_the_same_at_every_file_rate(tmp_path, rate):
    def tone(rate):
        return 0.5 * np.sin(2 * np.pi * 440 * np.arange(2 * rate) / rate)

    soundfile.write(tmp_path / "a.wav", tone(rate), rate, "FLOAT")
    samples = read_audio(tmp_path / "a.wav", 16000)
    assert_allclose(samples[400:-400], tone(16000)[400:-400], atol=1e-4)
    assert_array_equal(samples, convert_samples(tone(rate), rate, 16000))


@pytest.mark.parametrize(
    ("name", "codec", "rate", "options"),
    [
        ("a.wav", "pcm_s16le", 16000, {}),
        ("a.wav", "pcm_s24le", 44100, {}),
        ("a.wav", "adpcm_ms", 8000, {}),
        ("a.aiff", "pcm_s16be", 22050, {}),
        ("a.au", "pcm_mulaw", 8000, {}),
        ("a.w64", "pcm_f32le", 11025, {}),
        ("a.flac", "flac", 16000, {}),
        ("a.flac", "flac", 44100, {}),
        ("a.mp3", "libmp3lame", 44100, {}),
        ("a.mp3", "libmp3lame", 8000, {}),
        ("a.mp3", "libmp3lame", 16000, {"write_xing": "0"}),
        ("a.m4a", "aac", 8000, {}),
        ("a.opus", "libopus", 8000, {}),
        ("a.mka", "flac", 22050, {}),
    ],
)
def test_a_window_equals_a_slice_of_the_whole(encode, sound, name, codec, rate, options):
    path = encode(name, codec, sound(10, rate), rate, **options)
    whole = read_audio(path, 16000)
    rng = np.random.default_rng(0)
    for offset, duration in [(0, 1), (4, 0), (8.5, None), (9.5, 60), *rng.uniform(0, 9, (4, 2))]:
        expected = whole[round(offset * 16000) :]
        if duration is not None:
            expected = expected[: round(duration * 16000)]
        window = read_audio(path, 16000, offset=offset, duration=duration)
        assert_allclose(window, expected, rtol=0, atol=0 if rate == 16000 else 2e-6)


def test_the_mp3_codec_delay_is_removed(encode, sound):
    original = sound(6)
    path = encode("a.mp3", "libmp3lame", original)
    assert len(read_audio(path, 16000)) == len(original)
    window = read_audio(path, 16000, offset=4.5, duration=1)
    assert np.correlate(original, window).argmax() == 4.5 * 16000


def test_duration_alone_does_not_crop(encode, sound):
    assert len(read_audio(encode("a.flac", "flac", sound(2)), 16000, duration=1)) == 32000


@pytest.mark.parametrize("offset", [2, 2.5, 60, 1e9])
@pytest.mark.parametrize(
    ("name", "codec"), [("a.wav", "pcm_s16le"), ("a.flac", "flac"), ("a.mp3", "libmp3lame")]
)
def test_an_offset_past_the_end_is_refused(encode, sound, name, codec, offset):
    with pytest.raises(AudioError, match=f"{name} ends before the offset"):
        read_audio(encode(name, codec, sound(2)), 16000, offset=offset, duration=1)


@pytest.mark.parametrize(("offset", "duration"), [(-1, 1), (np.nan, 1), (np.inf, 1), (0, -1)])
def test_a_window_must_be_made_of_times(encode, sound, offset, duration):
    with pytest.raises(AudioError, match=r"a\.flac: .* is not a time"):
        read_audio(encode("a.flac", "flac", sound(1)), 16000, offset=offset, duration=duration)


@pytest.mark.parametrize("name", ["sought.wav", "decoded-from-the-start.caf"])
def test_a_window_does_not_hold_the_file_in_memory(tmp_path, name):
    path = tmp_path / name
    soundfile.write(path, np.zeros(300 * 16000, np.int16), 16000)
    tracemalloc.start()
    window = read_audio(path, 16000, offset=280, duration=1)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(window) == 16000
    assert peak_bytes < path.stat().st_size / 4


@pytest.mark.parametrize(
    ("gains", "level"),
    [((1, 1), 1), ((1, -1), 1), ((1, -0.5), 0.75), ((1, 0), 0.5), ((0, 1), 0.5), ((1, -1, 1), 1)],
)
def test_channels_never_cancel(tmp_path, sound, gains, level):
    signal = sound(6)
    soundfile.write(tmp_path / "a.wav", np.outer(signal, gains), 16000, "FLOAT")
    assert_allclose(read_audio(tmp_path / "a.wav", 16000), level * signal, atol=1e-6)
    window = read_audio(tmp_path / "a.wav", 16000, offset=5)
    assert_allclose(window, level * signal[80000:], atol=1e-6)


def test_both_sides_of_a_call_are_mixed_at_one_level(tmp_path, sound):
    call = np.zeros((32000, 2))
    call[:16000, 0], call[16000:, 1] = sound(1, seed=1), sound(1, seed=2)
    soundfile.write(tmp_path / "a.wav", call, 16000, "FLOAT")
    whole = read_audio(tmp_path / "a.wav", 16000)
    assert_allclose(whole, call.mean(axis=1))
    assert_array_equal(read_audio(tmp_path / "a.wav", 16000, offset=1), whole[16000:])


@pytest.mark.parametrize("num_channels", [2, 6, 8, 9, 64])
@pytest.mark.parametrize("name", ["a.wav", "a.ogg"])
def test_many_channels_are_averaged(tmp_path, name, num_channels):
    noise = np.random.default_rng(0).uniform(-0.3, 0.3, (4000, num_channels))
    soundfile.write(tmp_path / name, noise, 16000)
    expected = soundfile.read(tmp_path / name)[0].mean(axis=1)
    assert_allclose(read_audio(tmp_path / name, 16000)[:4000], expected, atol=1e-5)


def test_the_sound_of_a_stream_that_turns_to_stereo_goes_on(encode, sound):
    signal, plain = sound(1), {"write_xing": "0", "id3v2_version": "0"}
    mono = encode("mono.mp3", "libmp3lame", signal, **plain)
    stereo = encode("stereo.mp3", "libmp3lame", [signal, signal], layout="stereo", **plain)
    joined = mono.with_name("joined.mp3")
    joined.write_bytes(mono.read_bytes() + stereo.read_bytes())
    expected = np.concatenate([read_audio(mono, 16000), read_audio(stereo, 16000)])
    assert np.corrcoef(read_audio(joined, 16000), expected)[0, 1] > 0.99


def test_threads_read_the_same_samples(encode, sound):
    paths = [encode(f"{seed}.flac", "flac", sound(1, 8000, seed), 8000) for seed in range(4)] * 8
    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(lambda path: read_audio(path, 16000), paths))
    assert_array_equal(together, [read_audio(path, 16000) for path in paths])


def riff_chunk(name, content):
    return name + struct.pack("<I", len(content)) + content


def test_a_title_that_is_not_utf8_is_passed_over(tmp_path):
    shape = riff_chunk(b"fmt ", struct.pack("<HHIIHH", 1, 1, 16_000, 32_000, 2, 16))
    tags = riff_chunk(b"LIST", b"INFO" + riff_chunk(b"INAM", "Cafés\0".encode("cp1252")))
    samples = np.arange(1600, dtype="<i2")
    path = tmp_path / "tagged.wav"
    path.write_bytes(
        riff_chunk(b"RIFF", b"WAVE" + shape + tags + riff_chunk(b"data", samples.tobytes()))
    )
    assert_array_equal(read_audio(path, 16_000), samples / 32_768)
