"""The clicked word is what sounds. The player's own clock is no evidence of that."""

import av
import numpy as np
import pytest
from playwright.sync_api import expect

import sonant
from sonant.records import Word

pytestmark = pytest.mark.xdist_group("serve")

RATE = 16_000
# Each "word" is a tone of its own pitch, at this share of the file.
TONES = {700: 0.27, 1_300: 0.58, 1_900: 0.93}
TONE_SECONDS = 0.4


def write_tones(path, codec, seconds):
    """Noise comes and goes between the tones, so that a variable bitrate varies."""
    rate = 44_100
    time = np.arange(seconds * rate) / rate
    samples = np.random.default_rng(0).normal(0, 0.05, len(time)) * (time % 23 < 7)
    for pitch, share in TONES.items():
        inside = (time >= share * seconds) & (time < share * seconds + TONE_SECONDS)
        samples[inside] = 0.5 * np.sin(2 * np.pi * pitch * time[inside])
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, rate, layout="mono")
        if codec == "libmp3lame":
            stream.options = {"flags": "+qscale", "global_quality": "472", "compression_level": "9"}
        else:
            stream.bit_rate = 64_000
        frame = av.AudioFrame.from_ndarray(samples[None].astype("f4"), "flt", "mono")
        frame.rate, frame.pts = rate, 0
        container.mux(stream.encode(frame) + stream.encode(None))


def tone_times(samples, pitch):
    """The starts of the 10 ms frames that hold the tone."""
    frames = samples[: len(samples) // 160 * 160].reshape(-1, 160)
    amplitudes = np.abs(frames @ np.exp(2j * np.pi * pitch * np.arange(160) / RATE)) / 80
    return np.flatnonzero(amplitudes > 0.25) / 100


@pytest.mark.parametrize(
    ("name", "codec", "seconds"),
    [("vbr.mp3", "libmp3lame", 180), ("a.aiff", "pcm_s16be", 10), ("a.wma", "wmav2", 10)],
)
def test_the_clicked_word_is_what_sounds(client, user, recognise, tmp_path, name, codec, seconds):
    write_tones(path := tmp_path / name, codec, seconds)
    if codec == "libmp3lame":
        with av.open(path) as container:
            sizes = [packet.size for packet in container.demux() if packet.size]
        assert max(sizes) > 2 * min(sizes)
    samples = sonant.read_audio(path, RATE)
    starts = {pitch: float(tone_times(samples, pitch)[0]) for pitch in TONES}
    words = [Word(str(pitch), at, at + TONE_SECONDS, 1) for pitch, at in starts.items()]
    recognise(*([word] for word in words), duration=seconds)
    user.open(client)
    user.choose(path)
    user.wait_until_playable()
    for index in (2, 0, 1):
        sound = user.sound_of(user.words.nth(index).click)
        lengths = [len(tone_times(sound, pitch)) / 100 for pitch in TONES]
        assert lengths == pytest.approx(TONE_SECONDS * np.eye(3)[index], abs=0.03)


def test_the_keyboard_plays_a_word(client, page, user, recognise, write_wav):
    recognise([Word("one", 0.1, 0.3, 1), Word("two", 1.5, 1.7, 1)], duration=30)
    user.open(client)
    user.choose(write_wav(30))
    user.wait_until_playable()
    user.words.first.press("ArrowRight")
    user.sound_of(lambda: page.keyboard.press("Enter"))
    first, last = user.card.locator("audio").evaluate("a => [a.played.start(0), a.played.end(0)]")
    assert first == pytest.approx(1.42, abs=0.01) and 1.7 <= last < 29


def test_the_highlight_stays_in_view(client, page, user, recognise, write_wav):
    phrases = ([Word(f"word{n}.", n / 4, n / 4 + 0.2, 1)] for n in range(100))
    recognise(*phrases, duration=30)
    page.set_viewport_size({"width": 360, "height": 640})
    user.open(client)
    user.choose(write_wav(30))
    user.wait_until_playable()
    expect(user.words.nth(40)).not_to_be_in_viewport()
    user.card.locator("audio").evaluate("audio => ((audio.currentTime = 10), audio.play())")
    expect(page.locator(".playing")).to_be_in_viewport(ratio=0.9, timeout=5_000)
    expect(user.words.first).not_to_be_in_viewport()
