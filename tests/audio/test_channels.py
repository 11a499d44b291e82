import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose, assert_array_equal

from sonant.audio import parse_channels, read_audio, read_utterance, stream_utterance
from sonant.errors import AudioError, UsageError
from sonant.records import Utterance


@pytest.fixture
def talk(burst):
    """Make 2 s of a sound that comes and goes, as syllables do."""
    return lambda seed=0: burst(2, 16000, seed) * (np.arange(32000) % 5000 < 2000)


def correlation(path, wanted):
    return np.corrcoef(read_audio(path, 16000)[: len(wanted)], wanted)[0, 1]


def test_chosen_channels_are_read_alone(tmp_path, talk):
    channels, path = np.stack([talk(seed) for seed in range(3)]), tmp_path / "a.wav"
    soundfile.write(path, channels.T, 16000, "FLOAT")
    assert_array_equal(read_audio(path, 16000, channels=1), channels[1])
    part = Utterance("a", path, offset=1, duration=0.5, channel=(2, 0))
    expected = channels[[0, 2], 16000:24000].mean(axis=0)
    assert_allclose(read_utterance(part, 16000), expected)
    assert_allclose(np.concatenate(list(stream_utterance(part, 16000))), expected)
    with pytest.raises(AudioError, match=r"a.wav has no channel 3. It has 3 channels, numbered 0"):
        read_audio(path, 16000, channels=3)


def test_a_choice_of_channels_is_parsed_or_refused():
    values = ["MIX", " Split ", "1", 0, np.int64(2)]
    assert [parse_channels(each) for each in values] == ["mix", "split", 1, 0, 2]
    for value in ("left", "", -1, 1.0, True):
        with pytest.raises(UsageError, match="--channels"):
            parse_channels(value)
    for value in ("split", [], [0, -1]):
        with pytest.raises(UsageError, match="channels="):
            read_audio("a.wav", 16000, channels=value)


@pytest.mark.parametrize(
    ("name", "codec", "layout", "count"),
    [
        ("a.wav", "pcm_s16le", "5.1", 6),
        ("a.wav", "pcm_s16le", "3.0", 3),
        ("a.m4a", "aac", "5.1", 6),
        ("a.opus", "libopus", "7.1", 8),
        ("a.flac", "flac", "7.1", 8),
        ("a.mka", "pcm_s16le", "5.1", 6),
    ],
)
def test_dialogue_is_not_drowned_by_the_other_channels(
    encode, burst, talk, name, codec, layout, count
):
    channels = [talk() / 2 if n == 2 else burst(2, 16000, seed=n + 1) for n in range(count)]
    assert np.corrcoef(np.mean(channels, axis=0), talk())[0, 1] < 0.3
    assert correlation(encode(name, codec, channels, layout=layout), talk()) > 0.8


@pytest.mark.parametrize("hiss", [0, 0.03])
@pytest.mark.parametrize("channel", [0, 3, 5])
def test_speech_beside_an_empty_centre_is_kept(encode, burst, talk, channel, hiss):
    channels = np.zeros((6, 32000), np.float32)
    channels[channel], channels[2] = talk(), 3 * hiss * burst(2, 16000, seed=1)
    path = encode("a.wav", "pcm_s16le", channels, layout="5.1")
    assert correlation(path, talk()) > 0.95
    assert read_audio(path, 16000).std() > talk().std() / 3


@pytest.fixture
def speech():
    """Make 2 s of vowels, fricatives and pauses."""

    def make(pitch):
        times, noise = np.arange(32000) / 16000, np.random.default_rng(pitch).normal(0, 0.03, 32001)
        vowel = sum(np.sin(2 * np.pi * pitch * n * times) for n in range(2, 7)) / 20
        phase = times % 0.35
        return np.select([phase < 0.15, phase < 0.22], [vowel, np.diff(noise)]).astype(np.float32)

    return make


def gain(samples, part, start=0):
    return samples[start:][: len(part)] @ part / (part @ part)


@pytest.mark.parametrize(
    ("name", "codec", "layout", "count", "other"),
    [
        ("a.wav", "pcm_s16le", "4.0", 4, 0),
        ("a.wav", "pcm_s16le", "5.1", 6, 3),
        ("a.wav", "pcm_s16le", "7.1", 8, 7),
        ("a.flac", "flac", "4.0", 4, 3),
        ("a.m4a", "aac", "4.0", 4, 0),
    ],
)
@pytest.mark.parametrize("leak", [0, 0.1])
def test_microphones_labelled_as_surround_keep_every_speaker(
    encode, speech, name, codec, layout, count, other, leak
):
    channels = np.random.default_rng(0).normal(0, 1e-3, (count, 64000)).astype(np.float32)
    channels[[other, 2], :32000] += np.outer([1, leak], speech(130))
    channels[[other, 2], 32000:] += np.outer([leak, 1], speech(210))
    samples = read_audio(encode(name, codec, channels, layout=layout), 16000)
    assert gain(samples, speech(130)) == pytest.approx(0.55, abs=0.1)
    assert gain(samples, speech(210), 32000) == pytest.approx(0.55, abs=0.1)


@pytest.mark.parametrize("under_dialogue", [0, 0.3, 1])
def test_music_in_the_pauses_of_a_film_stays_low(encode, speech, under_dialogue):
    times = np.arange(96000) / 16000
    notes = np.random.default_rng(0).choice([262, 330, 392, 523], 24).repeat(4000)
    music = 0.2 * np.sin(2 * np.pi * notes * times) * np.exp(-6 * (times % 0.25))
    music[32000:64000] *= under_dialogue
    channels = np.zeros((6, 96000), np.float32)
    channels[[0, 1, 4]], channels[2, 32000:64000] = music, speech(130)
    samples = read_audio(encode("a.wav", "pcm_s16le", channels, layout="5.1"), 16000)
    assert_allclose(samples, channels[2] + 0.15 * music, atol=1e-4)


@pytest.mark.parametrize("hum", [0, 0.2])
def test_a_film_in_flac_is_known_by_its_lfe(tmp_path, talk, hum):
    channels = np.stack([talk(seed) for seed in range(6)])
    channels[3] = hum * np.sin(np.arange(32000) / 50)
    soundfile.write(tmp_path / "a.flac", channels.T, 16000)
    assert correlation(tmp_path / "a.flac", channels[2]) > 0.95


@pytest.mark.parametrize("count", [3, 5, 6, 8])
@pytest.mark.parametrize("name", ["a.wav", "a.flac"])
def test_microphones_are_not_taken_for_surround_sound(tmp_path, talk, name, count):
    soundfile.write(tmp_path / name, np.stack([talk(n) for n in range(count)]).T, 16000)
    expected = soundfile.read(tmp_path / name)[0].mean(axis=1)
    assert_allclose(read_audio(tmp_path / name, 16000)[:32000], expected, atol=1e-5)
