"""Chunks, merge points and silence."""

import itertools
import tracemalloc

import numpy as np
import pytest
import soundfile

import sonant
from sonant.audio import read_audio, stream_audio
from sonant.audio.loudness import find_silence
from sonant.errors import AudioError
from sonant.recognition.long_audio import WHOLE_SECONDS, cut_long_audio, find_merge_point

RATE = 16_000
NOISE = np.random.default_rng(0).normal(0, 0.1, 130 * RATE).astype(np.float32)
BABBLE = NOISE * np.sin(np.arange(len(NOISE), dtype=np.float32) / 3_000) ** 2


@pytest.fixture(scope="module")
def model(small_wav2vec2):
    return sonant.load(small_wav2vec2)


@pytest.mark.parametrize("stride", [320, 441])
@pytest.mark.parametrize("count", [0, 640_000, 640_001, 832_000, 832_001, 2_000_000])
def test_chunks_do_not_depend_on_blocks_and_start_on_a_frame(stride, count):
    samples = np.arange(count, dtype=np.float32)
    chunks = list(cut_long_audio(np.array_split(samples, 37), RATE, stride))
    assert [chunk.is_last for chunk in chunks] == [False] * (len(chunks) - 1) + [True]
    assert chunks[-1].start + len(chunks[-1].samples) == count
    for chunk, whole in zip(chunks, cut_long_audio([samples], RATE, stride), strict=True):
        assert chunk.start % stride == 0 and len(chunk.samples) <= WHOLE_SECONDS * RATE
        np.testing.assert_array_equal(chunk.samples, samples[chunk.start :][: len(whole.samples)])


@pytest.mark.parametrize("lag", [-2, -1, 1, 2])
def test_a_double_letter_slid_across_a_merge_point_appears_once(lag):
    def emitted(start):
        hello = [1, 0, 2, 0, 3, 0, 0, 3, 0, 4, 4, 0, 0, 0, 5, 5, 0, 0]  # With no pause after it.
        path = np.resize(hello, 300)[start:][:200]
        return np.where(np.eye(6, dtype=bool)[path], -0.01, -9.0)

    for start in range(4, 22):
        before, after = emitted(start), emitted(start + lag)
        point = find_merge_point(before, after, blank=0)
        path = np.r_[before[:point], after[point:]].argmax(axis=1)
        text = "".join("_helo "[token] for token, _ in itertools.groupby(path)).replace("_", "")
        assert set(text.split()[1:-1]) == {"hello"}


def test_every_frame_is_there_once_and_the_same_sound_keeps_its_time(model):
    [log_probs] = model.log_probs([np.tile(BABBLE[: 16 * RATE], 8)], sample_rate=RATE)
    assert len(log_probs) == (128 * RATE - 325) // 320 + 1
    np.testing.assert_allclose(log_probs[800:1600], log_probs[4000:4800], atol=1e-4)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_stream_has_the_samples_of_the_whole_even_with_a_late_inverted_channel(tmp_path, sign):
    left = np.r_[np.zeros(65 * 8_000), NOISE[:8_000]]
    soundfile.write(tmp_path / "a.wav", np.c_[left, sign * left], 8_000)
    streamed = np.concatenate(list(stream_audio(tmp_path / "a.wav", RATE)))
    np.testing.assert_array_equal(streamed, read_audio(tmp_path / "a.wav", RATE))
    assert streamed[-RATE:].std() > 0.05


@pytest.mark.slow
def test_memory_does_not_grow_with_a_recording(model, tmp_path):
    def peak(minutes):
        soundfile.write(tmp_path / "a.flac", np.zeros(minutes * 60 * RATE, np.int16), RATE)
        tracemalloc.start()
        assert model.transcribe(tmp_path / "a.flac").duration == 60 * minutes
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert 1.2 * peak(4) > peak(9)


def test_a_file_that_fails_late_gives_its_error_and_spoils_no_other(model, tmp_path):
    soundfile.write(tmp_path / "good.wav", BABBLE[: 45 * RATE], RATE, "FLOAT")
    soundfile.write(tmp_path / "bad.wav", np.r_[BABBLE, np.nan], RATE, "FLOAT")
    stages = []
    paths = [tmp_path / name for name in ("good.wav", "bad.wav", "good.wav")]
    first, bad, last = model.transcribe_all(paths, progress=lambda *each: stages.append(each))
    assert isinstance(bad, AudioError)
    assert first.words and first == last == model.transcribe(paths[0])
    assert stages[-1] == ("Seconds of good.wav", 45, 45)


@pytest.mark.parametrize("quiet", [0 * NOISE, NOISE / 100, np.sin(np.arange(len(NOISE)) / 50)])
def test_long_silence_has_no_words_though_the_model_emits_some(model, quiet):
    samples = np.r_[BABBLE[: 2 * RATE], quiet[: 60 * RATE], BABBLE[: 2 * RATE]]
    [log_probs] = model.log_probs([samples], sample_rate=RATE)
    assert (log_probs[200:3000].argmax(axis=1) != model.vocabulary.blank).any()
    words = model.transcribe(samples, sample_rate=RATE).words
    assert words[0].start < 2 and words[-1].end > 62
    assert not [word for word in words if 3 < word.start < 61]


def test_speech_is_not_silence_however_quiet_or_noisy(data):
    speech = read_audio(data / "long" / "chapter.opus", RATE, offset=0, duration=60)
    for samples in (speech / 1_000, speech + NOISE[: len(speech)] * speech.std() / NOISE.std()):
        assert not find_silence(samples, RATE, 320, 2_999).any()
