"""Files that were concatenated, or split."""

import av
import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose, assert_array_equal

from sonant.audio import count_channels, headers, read_audio
from sonant.audio.reading import stated_seconds
from sonant.errors import AudioError, SonantWarning

pytestmark = pytest.mark.filterwarnings("error::sonant.errors.SonantWarning")


def join(first, second, between=b""):
    first.write_bytes(first.read_bytes() + between + second.read_bytes())
    return first


def id3v2(size):
    content = np.random.default_rng(0).bytes(size)
    return b"ID3\3\0\0" + bytes(size >> shift & 127 for shift in (21, 14, 7, 0)) + content


@pytest.mark.parametrize(
    ("suffix", "codec", "rates"),
    [
        ("aac", "aac", (44100, 22050)),
        ("aac", "aac", (16000, 48000)),
        ("ts", "aac", (48000, 32000)),
        ("mp3", "libmp3lame", (44100, 16000)),
        ("mp3", "libmp3lame", (22050, 44100)),
        ("opus", "libopus", (48000, 48000)),
        ("oga", "flac", (8000, 44100)),
        ("flac", "flac", (44100, 22050)),
        ("flac", "flac", (8000, 44100)),
        ("flac", "flac", (16000, 16000)),
    ],
)
def test_both_parts_are_read_whole_and_in_windows(encode, burst, start_of, suffix, codec, rates):
    sides = [burst(3, rates[1], seed) for seed in (1, 2)]
    path = join(
        encode(f"a.{suffix}", codec, burst(3, rates[0]), rates[0]),
        encode(f"b.{suffix}", codec, sides, rates[1], layout="stereo"),
    )
    assert count_channels(path) == 2
    for channel in (0, 1):
        whole = read_audio(path, 16000, channels=channel)
        assert start_of(whole) == pytest.approx(0, abs=0.07)
        second = start_of(whole, seed=1 + channel)
        assert 3 <= second < 3.25
        assert start_of(whole, seed=1 + channel, at=2.5) == pytest.approx(second, abs=1e-4)
    for offset in (2.5, 3.2, 5.7):
        window = read_audio(path, 16000, offset=offset, duration=1, channels=1)
        assert_allclose(window, whole[round(offset * 16000) :][:16000], atol=2e-6)
    with pytest.raises(AudioError, match=r"has no channel 2\. It has 2 channels"):
        read_audio(path, 16000, channels=2)


@pytest.mark.parametrize(("codec", "pid"), [("ac3", "300"), ("mp2", "256")])
def test_a_broadcast_that_turns_to_surround(encode, burst, start_of, codec, pid):
    film = [burst(1, seed=1 if channel == 2 else 9) for channel in range(6)]
    path = join(
        encode("a.ts", codec, [burst(1), burst(1)], 48000, layout="stereo"),
        encode("b.ts", "ac3", film, 48000, layout="5.1(side)", mpegts_start_pid=pid),
    )
    mixed, centre = read_audio(path, 16000), read_audio(path, 16000, channels=2)
    assert count_channels(path) == 6
    assert start_of(mixed, seed=1) - start_of(mixed) == pytest.approx(1, abs=0.04)
    assert start_of(centre, seed=1) == start_of(mixed, seed=1)
    assert not centre[:15000].any()


APE = b"APETAGEX\xd0\x07\0\0\x20\0\0\0" + bytes(7)


@pytest.mark.parametrize("options", [{}, {"write_xing": "0"}])
@pytest.mark.parametrize(
    "between",
    [b"", b"TAG" + bytes(125), id3v2(60_000), APE + b"\xa0" + bytes(8) + APE + b"\x80" + bytes(8)],
    ids=["plain", "id3v1", "cover", "ape"],
)
def test_tags_between_mp3_files_are_no_damage(encode, burst, start_of, between, options):
    first = encode("a.mp3", "libmp3lame", burst(3), 48000, **options)
    path = join(first, encode("b.mp3", "libmp3lame", burst(3, seed=1), 48000, **options), between)
    whole = read_audio(path, 16000)
    assert 3 <= start_of(whole, seed=1) < 3.1
    assert stated_seconds(path) is None
    assert_allclose(read_audio(path, 16000, offset=5.5), whole[88000:], atol=2e-6)


@pytest.mark.parametrize(
    ("suffix", "codec"), [("mp3", "libmp3lame"), ("opus", "libopus"), ("flac", "flac")]
)
def test_a_truncated_last_part_warns(encode, burst, suffix, codec):
    path = join(*(encode(f"{name}.{suffix}", codec, burst(3), 48000) for name in "ab"))
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 4 // 5])
    with pytest.warns(SonantWarning, match="is truncated: it ends after [34]"):
        read_audio(path, 16000)


@pytest.mark.parametrize("lengths", [(40, 40), (1, 40), (40, 1), (3,) * 16])
@pytest.mark.parametrize("between", [b"", b"TAG" + bytes(125), id3v2(900)], ids=["", "v1", "v2"])
def test_long_flac_files_are_joined_sample_for_sample(tmp_path, lengths, between):
    rng, path, files = np.random.default_rng(0), tmp_path / "a.flac", []
    parts = [rng.integers(-30000, 30000, 16000 * each, np.int16) for each in lengths]
    for part in parts:
        soundfile.write(path, part, 16000)
        files.append(path.read_bytes())
    path.write_bytes(between.join(files))
    assert_array_equal(read_audio(path, 16000), np.concatenate(parts) / 32768)
    assert stated_seconds(path) is None


def test_a_window_of_one_long_flac_file_needs_no_search_for_parts(encode, monkeypatch):
    noise = np.random.default_rng(0).uniform(-0.9, 0.9, 16000 * 60).astype(np.float32)
    path = encode("a.flac", "flac", noise)
    monkeypatch.delattr(headers, "_find")
    assert_allclose(read_audio(path, 16000, offset=59), noise[-16000:], atol=1e-4)


@pytest.mark.parametrize(("suffix", "codec"), [("opus", "libopus"), ("flac", "flac")])
def test_the_parts_of_a_split_recording_are_not_truncated(tmp_path, burst, suffix, codec):
    frame = av.AudioFrame.from_ndarray(burst(12)[None], "flt", "mono")
    frame.sample_rate, frame.pts = 48000, 0
    pattern, options = str(tmp_path / f"%d.{suffix}"), {"segment_time": "3.2"}
    with av.open(pattern, "w", format="segment", container_options=options) as container:
        stream = container.add_stream(codec, 48000, layout="mono")
        container.mux([*stream.encode(frame), *stream.encode(None)])
    for number, seconds in ((2, 3.2), (3, 2.4)):
        whole = read_audio(path := tmp_path / f"{number}.{suffix}", 48000)
        assert len(whole) / 48000 == pytest.approx(seconds, abs=0.1)
        assert_array_equal(read_audio(path, 48000, offset=2.25), whole[108_000:])
        path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
        with pytest.warns(SonantWarning, match="is truncated"):
            read_audio(path, 48000)


def test_ogg_from_another_encoder_is_truncated_between_pages_too(tmp_path, burst):
    soundfile.write(path := tmp_path / "a.ogg", burst(5), 48000)
    path.write_bytes(path.read_bytes().rpartition(b"OggS")[0])
    with pytest.warns(SonantWarning, match="is truncated"):
        read_audio(path, 16000)
