import os
import re
import socket
import warnings
import wave

import av
import numpy as np
import pytest
import soundfile
from numpy.testing import assert_array_equal

from sonant.audio import container, read_audio
from sonant.errors import AudioError, SonantWarning


def assert_refused(path, cause):
    with pytest.raises(AudioError, match=f"{re.escape(str(path))}.*{cause}"):
        read_audio(path, 16000)


def write_wav(path, num_samples, rate=16000, num_channels=1):
    with wave.open(str(path), "wb") as file:
        file.setparams((num_channels, 2, rate, 0, "NONE", ""))
        file.writeframes(bytes(2 * num_channels * num_samples))
    return path


def test_what_is_not_a_file_is_named(tmp_path):
    assert_refused(tmp_path / "missing.wav", "no such file")
    assert_refused(tmp_path, "is a folder")
    assert_refused(tmp_path / ("long" * 100), "cannot be read")
    os.mkfifo(tmp_path / "pipe.wav")
    assert_refused(tmp_path / "pipe.wav", "is a pipe")
    with pytest.raises(AudioError, match="not a valid file name"):
        read_audio("a\0.wav", 16000)


@pytest.mark.parametrize("suffix", [".wav", ".flac", ".mp3", ".m4a", ".ogg"])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"R", "cannot be decoded"),
        (b"<html>404 Not Found</html>\n" * 100, "cannot be decoded"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ],
    ids=["empty", "byte", "html", "lfs"],
)
def test_what_is_not_audio_is_named(tmp_path, suffix, content, cause):
    path = tmp_path / f"a{suffix}"
    path.write_bytes(content)
    assert_refused(path, cause)


def test_a_video_is_read_only_if_it_has_sound(tmp_path, sound):
    def write(path, samples=None):
        with av.open(path, "w") as file:
            video = file.add_stream("mpeg4", 10, width=16, height=16)
            if samples is not None:
                audio = file.add_stream("pcm_f32le", 16000, layout="mono")
                frame = av.AudioFrame.from_ndarray(samples[None], format="flt", layout="mono")
                frame.sample_rate, frame.pts = 16000, 0
                file.mux(audio.encode(frame))
            for _ in range(20):
                file.mux(video.encode(av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8))))
        return path

    assert_refused(write(tmp_path / "mute.mkv"), "no audio track")
    assert_array_equal(read_audio(write(tmp_path / "talk.mkv", sound(1)), 16000), sound(1))


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_samples_that_are_not_finite_are_refused(tmp_path, value):
    soundfile.write(tmp_path / "a.wav", [0.1, value, 0.1], 8000, "FLOAT")
    assert_refused(tmp_path / "a.wav", "NaN or infinite")


def test_big_endian_wav_is_refused_by_name(tmp_path, sound):
    soundfile.write(tmp_path / "a.wav", sound(1), 16000, endian="BIG")
    assert_refused(tmp_path / "a.wav", "RIFX")


def test_rates_and_channels_past_the_limits_are_refused(tmp_path):
    assert_refused(write_wav(tmp_path / "slow.wav", 100_000, rate=1), "sample rate of 1 Hz")
    assert_refused(write_wav(tmp_path / "fast.wav", 100, rate=10**8), "100000000 Hz")
    assert_refused(write_wav(tmp_path / "wide.wav", 100, num_channels=65), "65 channels")


@pytest.mark.parametrize("suffix", ["raw", "PCM", "ul", "al", "ulaw", "sw", "ub", "vox", "sln16"])
def test_a_file_with_no_header_is_refused_with_the_fix(tmp_path, sound, suffix):
    soundfile.write(tmp_path / f"a.{suffix}", sound(2), 16000, "PCM_16", format="RAW")
    assert_refused(tmp_path / f"a.{suffix}", "rate and encoding are unknown.*ffmpeg -f")


@pytest.mark.parametrize(
    "suffix",
    ["wav", "mp3", "aac", "ac3", "flac", "gsm", "amr", "dfpwm", "ts", "sbc", "aptx", "afc"],
)
@pytest.mark.parametrize("subtype", ["PCM_16", "ULAW"])
def test_raw_samples_under_another_name_are_refused(tmp_path, sound, suffix, subtype):
    soundfile.write(tmp_path / f"a.{suffix}", sound(20), 16000, subtype, format="RAW")
    assert_refused(tmp_path / f"a.{suffix}", "cannot be decoded.*raw samples")


def test_raw_samples_that_start_like_a_game_format_are_refused(tmp_path, sound):
    pcm = (sound(2) * 32767).astype("<i2").tobytes()
    (tmp_path / "a.wav").write_bytes(b"\4\0\x3e\x80" + pcm)
    with av.open(tmp_path / "a.wav") as guessed:
        assert guessed.format.name == "ea_cdata"
    assert_refused(tmp_path / "a.wav", "does not tell its sample rate")


@pytest.mark.filterwarnings("error::sonant.errors.SonantWarning")
@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.adx", "adpcm_adx"),
        ("a.apm", "adpcm_ima_apm"),
        ("a.ast", "pcm_s16be_planar"),
        ("a.rso", "pcm_u8"),
        ("a.sbc", "sbc"),
        ("a.nut", "flac"),
    ],
)
def test_a_rare_format_that_states_its_rate_is_read(encode, burst, start_of, name, codec):
    samples = read_audio(encode(name, codec, burst(1, 32000), 32000, bit_rate=128_000), 16000)
    assert start_of(samples) == pytest.approx(0, abs=0.01)
    assert len(samples) == pytest.approx(16000, abs=600)


def test_a_suffix_that_fixes_rate_and_encoding_is_believed(tmp_path, encode, sound):
    soundfile.write(tmp_path / "a.sln", sound(1, 8000), 8000, "PCM_16", format="RAW")
    soundfile.write(tmp_path / "a.gsm", sound(1, 8000), 8000, "GSM610", format="RAW")
    write_wav(tmp_path / "headed.raw", 8000, rate=8000)
    for name in ("a.sln", "a.gsm"):
        assert np.corrcoef(read_audio(tmp_path / name, 8000), sound(1, 8000))[0, 1] > 0.9
    assert len(read_audio(encode("a.g722", "g722", sound(1)), 16000)) == 16000
    assert len(read_audio(tmp_path / "headed.raw", 8000)) == 8000


@pytest.mark.parametrize(("name", "codec"), [("a.wav", "pcm_s16le"), ("a.flac", "flac")])
def test_a_file_without_samples_warns(tmp_path, name, codec):
    with av.open(tmp_path / name, "w") as file:
        file.add_stream(codec, 8000, layout="mono")
        file.start_encoding()
    with pytest.warns(SonantWarning, match=f"{name} holds no samples"):
        samples = read_audio(tmp_path / name, 16000)
    assert (samples.shape, samples.dtype) == ((0,), np.float32)


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.wav", "pcm_s16le", {}),
        ("a.wav", "pcm_s16le", {"rf64": "always"}),
        ("a.aiff", "pcm_s16be", {}),
        ("a.au", "pcm_s16be", {}),
        ("a.flac", "flac", {}),
        ("a.mp3", "libmp3lame", {}),
        ("a.opus", "libopus", {}),
        ("a.webm", "libopus", {}),
        ("a.m4a", "aac", {"movflags": "faststart"}),
    ],
)
def test_a_truncated_file_warns_and_gives_what_it_has(encode, sound, name, codec, options):
    path = encode(name, codec, sound(4), **options)
    whole = read_audio(path, 16000)
    os.truncate(path, path.stat().st_size * 2 // 3)
    with pytest.warns(SonantWarning, match=f"{name} is truncated"):
        part = read_audio(path, 16000)
    assert 30000 < len(part) < 48000
    assert_array_equal(part[:28000], whole[:28000])


def test_a_truncated_sphere_file_warns(tmp_path, sound):
    soundfile.write(tmp_path / "a.sph", sound(2), 16000, format="NIST")
    os.truncate(tmp_path / "a.sph", 1024 + 32000)
    with pytest.warns(SonantWarning, match="truncated: it ends after 1.00 s"):
        assert len(read_audio(tmp_path / "a.sph", 16000)) == 16000


@pytest.mark.parametrize("size", [0, 0x7FFFF000, 0x7FFFFFFF, 0xFFFFFFFF])
def test_a_piped_wav_has_its_decoded_length(tmp_path, size):
    path = write_wav(tmp_path / "a.wav", 16000)
    content = bytearray(path.read_bytes())
    content[4:8] = content[40:44] = size.to_bytes(4, "little")
    path.write_bytes(content)
    assert len(read_audio(path, 16000)) == 16000


@pytest.mark.parametrize(("name", "codec"), [("a.flac", "flac"), ("a.opus", "libopus")])
def test_damage_in_the_middle_warns_and_moves_nothing(encode, sound, name, codec):
    path = encode(name, codec, sound(8))
    whole = read_audio(path, 16000)
    content = bytearray(path.read_bytes())
    content[len(content) // 2 : len(content) // 2 + 200] = bytes(200)
    path.write_bytes(content)
    with pytest.warns(SonantWarning, match=f"{name} is damaged"):
        samples = read_audio(path, 16000)
    assert len(samples) == len(whole)
    assert np.corrcoef(samples[-16000:], whole[-16000:])[0, 1] > 0.999


def test_a_window_after_a_long_damaged_stretch_is_in_its_place(encode, sound):
    path = encode("a.flac", "flac", sound(16))
    whole = read_audio(path, 16000)
    content = np.fromfile(path, np.uint8)
    content[len(content) * 5 // 16 : len(content) * 10 // 16] = 0
    content.tofile(path)
    with pytest.warns(SonantWarning, match="damaged"):
        window = read_audio(path, 16000, offset=9, duration=4)
    assert_array_equal(window[32000:], whole[11 * 16000 : 13 * 16000])


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.wav", "pcm_s16le"),
        ("a.flac", "flac"),
        ("a.mp3", "libmp3lame"),
        ("a.opus", "libopus"),
        ("a.m4a", "aac"),
        ("a.webm", "libopus"),
        ("a.ts", "mp2"),
    ],
)
def test_random_damage_gives_samples_or_an_audio_error(encode, sound, name, codec):
    path = encode(name, codec, sound(0.5))
    original = np.fromfile(path, np.uint8)
    rng = np.random.default_rng(0)
    for _ in range(int(os.environ.get("SONANT_FUZZ_ROUNDS", 40))):
        content = original[: rng.choice([len(original), rng.integers(1, len(original))])].copy()
        places = rng.integers(0, min(len(content), rng.choice([64, len(content)])), 4)
        content[places] = rng.integers(0, 256, 4)
        content.tofile(path)
        try:
            with warnings.catch_warnings(action="ignore", category=SonantWarning):
                assert np.isfinite(read_audio(path, 16000)).all()
        except AudioError as error:
            assert name in str(error)


@pytest.mark.parametrize(
    "name", ["concat:a.wav", "data:,a.wav", "file:a.wav", "-", "take %d.wav", "été?#.wav", "a.mp3"]
)
def test_a_name_is_only_a_name(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    write_wav(tmp_path / "a.wav", 100)
    assert_refused(name, "no such file")
    write_wav(tmp_path / name, 200)
    assert len(read_audio(name, 16000)) == 200


@pytest.mark.parametrize("is_recognised", [True, False])
def test_playlists_and_urls_lead_nowhere(tmp_path, monkeypatch, is_recognised):
    if not is_recognised:
        monkeypatch.setattr(container, "_REFUSED_SIGNATURES", {})
    write_wav(tmp_path / "a.wav", 16000)
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/a.wav"
        hls = "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{}\n#EXT-X-ENDLIST\n"
        playlists = {
            "local.m3u8": hls.format(tmp_path / "a.wav"),
            "remote.m3u8": hls.format(url),
            "list.wav": "ffconcat version 1.0\nfile a.wav\n",
        }
        for name, text in playlists.items():
            (tmp_path / name).write_text(text)
            assert_refused(tmp_path / name, "playlist" if is_recognised else "cannot be decoded")
        with pytest.raises(AudioError, match="no such file"):
            read_audio(url, 16000)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
