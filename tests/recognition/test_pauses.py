"""Cutting at pauses. To the stand-in detector, any sound is speech."""

import tracemalloc
from itertools import pairwise, repeat

import numpy as np
import pytest

from sonant.recognition.pauses import cut_at_pauses, find_pause

RATE = 16_000


def sounds(*seconds, rate=RATE):
    """Silence and noise in turn, of these lengths."""
    rng = np.random.default_rng(0)
    parts = [n % 2 * rng.uniform(-1, 1, round(each * rate)) for n, each in enumerate(seconds)]
    return np.concatenate(parts).astype(np.float32)


def kept(samples, *, vad=True):
    """The start and the end, in seconds, of each chunk that is not skipped."""
    chunks = [each for each in cut_at_pauses([samples], RATE, vad=vad) if not each.is_skipped]
    return np.array([(each.start, each.start + len(each.samples)) for each in chunks]) / RATE


@pytest.mark.parametrize("seed", range(12))
def test_chunks_hold_every_sample_once_whatever_the_blocks(seed):
    rng, vad = np.random.default_rng(seed), seed % 4 > 0
    rate = [16_000, 8_000, 22_050][seed % 3]
    lengths = rng.choice([0.05, 0.4, 1, 2.5, 6, 37], 1 + seed) * rng.uniform(0.8, 1, 1 + seed)
    samples = sounds(*lengths, rate=rate)
    blocks = np.split(samples, np.sort(rng.integers(len(samples), size=20)))
    chunks, whole = (list(cut_at_pauses(each, rate, vad=vad)) for each in (blocks, [samples]))
    assert [each[1:4] for each in chunks] == [each[1:4] for each in whole]
    np.testing.assert_array_equal(np.concatenate([each.samples for each in chunks]), samples)
    assert all(a.start + len(a.samples) == b.start for a, b in pairwise(chunks))
    assert [each.is_last for each in chunks] == [False] * (len(chunks) - 1) + [True]
    assert all(0 < len(each.samples) <= 30 * rate for each in chunks)
    assert not any(each.is_skipped and (each.samples.any() or not vad) for each in chunks)


@pytest.mark.parametrize("vad", [False, True])
def test_a_recording_with_no_samples_has_one_empty_chunk(vad):
    [chunk] = cut_at_pauses([], RATE, vad=vad)
    assert (len(chunk.samples), chunk.start, chunk.is_last) == (0, 0, True)


def test_without_detection_a_clip_of_up_to_30_s_is_whole_and_no_model_is_loaded(monkeypatch):
    monkeypatch.delattr("sonant.recognition.vad.load_detector")
    assert kept(sounds(9, 2, 12, 2, 5), vad=False).tolist() == [[0, 30]]


def test_without_detection_longer_audio_is_cut_in_its_longest_pauses():
    times = kept(sounds(0, 12, 0.1, 5, 0.5, 20, 0.3, 20), vad=False)
    np.testing.assert_allclose(times[:, 1], [17.35, 37.75, 57.9], atol=0.1)


def test_speech_keeps_a_margin_and_long_silence_is_skipped():
    np.testing.assert_allclose(
        kept(sounds(75, 2, 3, 1, 4)), [(74.7, 77.3), (79.7, 81.3)], atol=0.06
    )


def test_a_short_pause_cuts_a_recording_of_any_length_and_leaves_no_short_chunk():
    talk = 0, 2, 1, 5, 1, 5
    np.testing.assert_allclose(kept(sounds(*talk)), [(0, 8.3), (8.7, 14)], atol=0.06)
    np.testing.assert_allclose(kept(sounds(*talk, 30)), [(0, 8.3), (8.7, 14.3)], atol=0.06)


def test_a_pause_is_not_sought_at_the_edges_of_a_stretch():
    assert find_pause(sounds(0.1, 2, 0.2, 1, 0.1), RATE) / RATE == pytest.approx(2.2, abs=0.05)
    speech = np.r_[np.ones(100), np.zeros(40), np.ones(160)]
    assert find_pause(sounds(0, 3), RATE, speech) / RATE == pytest.approx(1.2, abs=0.1)


def test_memory_does_not_grow_with_the_recording():
    def peak(count):
        tracemalloc.start()
        for _ in cut_at_pauses(repeat(block, count), 2_000, vad=False):
            pass
        return tracemalloc.get_traced_memory()[1], tracemalloc.stop()

    block = sounds(1, 6, rate=2_000)
    assert peak(300)[0] < 1.2 * peak(30)[0]
