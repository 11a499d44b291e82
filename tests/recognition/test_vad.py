"""Speech detection. The fast tests have a stand-in for the model, to which any sound is speech."""

import json
import subprocess
import sys

import numpy as np
import pytest
import soundfile

import sonant
from sonant.errors import AudioError, ModelError
from sonant.recognition import vad
from sonant.recognition.vad import detect_speech, load_detector

BURSTS = [(1.0, 2.5), (9.0, 11.0), (21.5, 23.0)]


def bursts(times, seconds, rate=16_000):
    samples = np.zeros(round(seconds * rate), np.float32)
    for start, end in times:
        at = np.arange(round(start * rate), round(end * rate))
        samples[at] = 0.5 * np.sin(2 * np.pi * 300 * at / rate)
    return samples


def times_of(activity):
    return np.array([(region.start, region.end) for region in activity])


def rows_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.mark.parametrize(("rate", "gain"), [(16_000, 1), (8_000, 1e-6), (22_050, 1)])
def test_regions_have_their_true_times_at_any_rate_and_gain(rate, gain):
    found = detect_speech(gain * bursts(BURSTS, 23, rate), sample_rate=rate)
    np.testing.assert_allclose(times_of(found), [(0.9, 2.6), (8.9, 11.1), (21.4, 23)], atol=0.05)
    assert (found.audio, found.duration, found[-1].end, len(found)) == (None, 23, 23, 3)


@pytest.mark.parametrize("length", [0, 1, 159, 5_000, 240_001])
def test_silence_of_any_length_has_no_speech(length):
    windows = list(vad.score_windows([np.zeros(length, np.float32)], 16_000))
    assert sum(len(samples) for samples, _ in windows) == length
    assert np.concatenate([scores for _, scores in windows]).tolist() == [0] * -(-length // 160)


@pytest.mark.parametrize("length", [1, 200, 1_500])
def test_a_sound_shorter_than_the_models_first_frame_stays_within_its_clip(length):
    found = detect_speech(np.full(length, 0.1), sample_rate=16_000)
    assert all(0 <= region.start < region.end <= found.duration for region in found)


def test_speech_needs_one_sure_step_and_short_pauses_are_closed():
    runs = [(0.1, 5), (0.6, 20), (0.1, 50), (0.6, 10), (0.9, 1), (0.1, 9), (0.9, 5), (0.1, 50)]
    scores = np.concatenate([np.full(count, value) for value, count in [*runs, (0.9, 3)]])
    assert vad.find_regions(scores, 0.7, 0.5).tolist() == [[75, 100], [150, 153]]


def test_a_doubtful_sound_counts_only_near_certain_speech():
    scores = np.zeros(4_000)
    scores[100:300], scores[600:650], scores[3_000:3_050] = 0.99, 0.6, 0.6
    assert vad.find_speech(scores, 0 * scores).tolist() == [[90, 310], [590, 660]]


def test_a_long_sound_must_be_surer_than_a_short_one_unless_it_has_syllables():
    scores = np.zeros(1_000)
    scores[100:140], scores[300:500], scores[700:900] = 0.8, 0.8, 0.92
    assert vad.find_speech(scores, 0 * scores).tolist() == [[90, 150], [690, 910]]
    syllables = 4.5 * np.sin(2 * np.pi * 4 * np.arange(1_000) / 100)
    assert vad.find_speech(scores, syllables).tolist() == [[90, 150], [290, 510], [690, 910]]
    assert vad.find_speech(scores, 3 * syllables).tolist() == [[90, 150], [690, 910]]


def test_split_channels_are_merged_by_time_and_one_can_be_chosen(tmp_path):
    path = tmp_path / "call.wav"
    soundfile.write(path, np.c_[bursts([(3, 4)], 5), bursts([(1, 2)], 5)], 16_000)
    assert [region.channel for region in detect_speech(path, channels="split")] == [1, 0]
    chosen = detect_speech(path, channels=0)
    assert (chosen.channel, chosen[0].channel) == (0, None)
    np.testing.assert_allclose(times_of(chosen), [(2.9, 4.1)], atol=0.05)


def test_samples_that_are_not_numbers_are_refused():
    with pytest.raises(AudioError, match="NaN"):
        detect_speech(np.full(16_000, np.nan), sample_rate=16_000)


@pytest.mark.parametrize("content", [b"\x08\x07\x12", b"\x08\x07", b""])
def test_a_damaged_detector_is_downloaded_again_once(tmp_path, monkeypatch, content):
    (path := tmp_path / "model.onnx").write_bytes(content)
    calls = []
    monkeypatch.setattr(
        "sonant.weights.download.fetch_file", lambda *_, replace: (calls.append(replace), path)[1]
    )
    with pytest.raises(ModelError, match=f"{path} is damaged"):
        load_detector.__wrapped__()
    assert calls == [False, True]


def test_a_missing_detector_is_named_with_the_way_around_it():
    with pytest.raises(ModelError, match=r"speech detector is missing.*--no-vad.*offline"):
        load_detector.__wrapped__()


def test_a_faint_sound_beside_a_loud_one_is_scored_alone_and_hiss_is_not():
    samples = np.random.default_rng(0).normal(0, 1e-4, 8 * 16_000).astype(np.float32)
    samples[16_000:32_000] *= 3_000
    samples[64_000:80_000] *= 20
    regions = detect_speech(samples, sample_rate=16_000)
    assert any(each.start < 4.1 and each.end > 4.9 for each in regions)
    assert regions[0].start > 0.8


@pytest.mark.slow
def test_meetings_are_kept_and_everyday_sounds_are_not(data):
    missed = spoken = 0
    for row in rows_of(data / "meetings" / "clips.jsonl")[1::2]:
        found = times_of(detect_speech(data / "meetings" / row["audio"]))
        turns = np.array([(turn["start"], turn["end"]) for turn in row["turns"]])
        at = np.arange(0.005, row["duration"], 0.01)[:, None]
        is_spoken, is_found = (((t[:, 0] < at) & (at < t[:, 1])).any(1) for t in (turns, found))
        missed, spoken = missed + (is_spoken & ~is_found).sum(), spoken + is_spoken.sum()
    assert missed / spoken <= 0.12
    rows = rows_of(data / "nonspeech" / "clips.jsonl")[1::2]
    kept = [detect_speech(data / "nonspeech" / row["audio"]) for row in rows]
    seconds = sum(region.end - region.start for each in kept for region in each)
    assert seconds / sum(each.duration for each in kept) <= 0.15


@pytest.mark.slow
def test_no_language_and_no_single_digit_is_dropped(data):
    clips = [sonant.read_corpus(path)[0] for path in sorted((data / "languages").glob("*.jsonl"))]
    clips += sonant.read_corpus(data / "fsdd" / "test.jsonl")[::10]
    assert [clip.id for clip in clips if not detect_speech(clip.audio)] == []


@pytest.mark.slow
def test_the_command_needs_neither_jax_nor_the_network(data, monkeypatch):
    clip = data / "audio-formats" / "speech" / "reference.flac"
    expected = times_of(detect_speech(clip)).tolist()
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    command = [sys.executable, "-X", "importtime", "-m", "sonant", "vad", clip]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert [list(each.values()) for each in json.loads(done.stdout)["speech"]] == expected
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert imported & {"onnxruntime", "jax"} == {"onnxruntime"}
