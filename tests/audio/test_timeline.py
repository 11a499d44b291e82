"""Times are those that a player shows. Any warning that a test does not expect fails it."""

import os
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sonant.audio import read_audio, stream_audio
from sonant.audio.reading import stated_seconds
from sonant.errors import SonantWarning

pytestmark = pytest.mark.filterwarnings("error::sonant.errors.SonantWarning")
VIDEOS = [("mkv", "libopus"), ("mp4", "aac"), ("ts", "aac"), ("flv", "aac"), ("mpg", "mp2")]


def gap(at, seconds):
    return lambda time: time + seconds * (time >= at)


def near(seconds):
    return pytest.approx(seconds, abs=0.025)


@pytest.mark.parametrize("delay", [0.2, 12])
@pytest.mark.parametrize(("suffix", "codec"), VIDEOS)
def test_sound_that_starts_after_the_picture(mux, burst, start_of, suffix, codec, delay):
    track = {"codec": codec, "samples": burst(1), "stamp": lambda time: time + delay}
    path = mux(f"a.{suffix}", track, video_seconds=delay + 2)
    whole = read_audio(path, 16000)
    assert start_of(whole) == near(delay)
    window = read_audio(path, 16000, offset=delay, duration=0.5)
    assert_allclose(window, whole[round(delay * 16000) :][:8000], atol=2e-6)
    assert (stated_seconds(path) or delay + 1) == near(delay + 1)


@pytest.mark.parametrize("start", [1234, 2**33 / 90_000 - 1.5])
def test_a_broadcast_clock_starts_anywhere_and_wraps(mux, burst, start_of, start):
    track = {"codec": "mp2", "samples": burst(2), "stamp": lambda time: time + 1}
    samples = read_audio(mux("a.ts", track, video_seconds=3, start=start), 16000)
    assert [start_of(samples), start_of(samples, at=1.5)] == [near(1), near(1)]


@pytest.mark.parametrize("seconds", [0.12, 45])
@pytest.mark.parametrize(
    ("suffix", "codec"),
    [("webm", "libopus"), ("m4a", "aac"), ("ts", "mp2"), ("flv", "aac"), ("opus", "libopus")],
)
def test_a_gap_is_silence_and_no_damage(mux, burst, start_of, suffix, codec, seconds):
    path = mux(f"a.{suffix}", {"codec": codec, "samples": burst(3), "stamp": gap(1.5, seconds)})
    whole = read_audio(path, 16000)
    assert [start_of(whole), start_of(whole, at=2.5)] == [near(0), near(seconds)]
    window = read_audio(path, 16000, offset=seconds + 2)
    assert_allclose(window, whole[round((seconds + 2) * 16000) :], atol=2e-6)


def test_a_long_gap_takes_no_memory(mux, burst):
    path = mux("a.webm", {"codec": "libopus", "samples": burst(2), "stamp": gap(1, 900)})
    tracemalloc.start()
    count = sum(map(len, stream_audio(path, 48000)))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count / 48000 == near(902)
    assert peak_bytes < 20_000_000


def test_days_of_silence_are_not_believed(mux, burst):
    path = mux("a.webm", {"codec": "libopus", "samples": burst(2), "stamp": gap(1, 200_000)})
    with pytest.warns(SonantWarning, match="timestamps jump too far"):
        assert len(read_audio(path, 16000)) == 32000


def test_jitter_neither_adds_nor_drops_a_sample(mux, burst):
    rng = np.random.default_rng(0)

    def stamp(time):  # A packet that is held up makes the next few late too.
        return max(time + rng.uniform(0, 0.015), 1.2 + time / 10 if 1 < time < 1.33 else 0)

    steady = mux("a.webm", {"codec": "libopus", "samples": burst(3)})
    live = mux("b.webm", {"codec": "libopus", "samples": burst(3), "stamp": stamp}, live="1")
    assert_array_equal(read_audio(live, 48000), read_audio(steady, 48000))


def test_one_damaged_timestamp_moves_nothing(mux, burst):
    path = mux("a.flv", {"codec": "aac", "samples": burst(2)})
    expected, content = read_audio(path, 16000), bytearray(path.read_bytes())
    position = 13
    for _ in range(40):
        position += 15 + int.from_bytes(content[position + 1 : position + 4])
    content[position + 4] = 2  # The high byte of that tag's milliseconds.
    path.write_bytes(content)
    assert_array_equal(read_audio(path, 16000), expected)


def test_sound_that_overlaps_is_dropped_to_keep_time(mux, burst, start_of):
    def stamp(time):
        return time if time < 1 else max(1 + (time - 1) / 10, time - 0.5)

    path = mux("a.webm", {"codec": "libopus", "samples": burst(6), "stamp": stamp})
    assert start_of(read_audio(path, 16000), at=5) == pytest.approx(-0.5, abs=0.05)


def test_timestamps_that_always_lag_cost_no_sound(mux, burst):
    path = mux("a.webm", {"codec": "libopus", "samples": burst(3), "stamp": lambda time: time / 2})
    assert len(read_audio(path, 16000)) == 48000


@pytest.mark.parametrize("start", [0, 2, 30_000])
@pytest.mark.parametrize(("video_seconds", "expected"), [(0, 1), (3, 3.5)])
def test_joined_broadcasts_follow_on(mux, burst, start_of, start, video_seconds, expected):
    if start == 2 and not video_seconds:  # With no picture, a short step forward is a gap.
        expected = 1.5
    path = mux("a.ts", {"codec": "mp2", "samples": burst(1)}, video_seconds=video_seconds, start=1)
    late = {"codec": "mp2", "samples": burst(1, seed=1), "stamp": lambda time: time + 0.5}
    other = mux("b.ts", late, video_seconds=video_seconds, start=start)
    path.write_bytes(path.read_bytes() + other.read_bytes())
    assert start_of(read_audio(path, 16000), seed=1) == near(expected)


def test_a_broadcast_recorded_from_mid_frame_is_not_damaged(mux, burst):
    path = mux("a.ts", {"codec": "ac3", "samples": burst(3)})
    path.write_bytes(path.read_bytes()[188 * 40 + 77 :])
    assert len(read_audio(path, 16000)) > 32000


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [("a.mkv", "libopus", {}), ("a.mp4", "aac", {"movflags": "faststart"})],
)
def test_a_truncated_video_with_late_sound_warns(mux, burst, name, codec, options):
    track = {"codec": codec, "samples": burst(3), "stamp": lambda time: time + 2}
    path = mux(name, track, video_seconds=5, **options)
    os.truncate(path, path.stat().st_size * 3 // 4)
    with pytest.warns(SonantWarning, match="is truncated: it ends after [34]"):
        read_audio(path, 16000)
